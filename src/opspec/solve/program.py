"""Evaluates an op: from its arguments and input shapes to its output shapes and its needs."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from opspec.diagnostics import error
from opspec.expr.condition import at_least
from opspec.expr.pack import Mismatch, Pack
from opspec.expr.size import LARGEST, Shape
from opspec.solve.actions import compile_action, rule_for
from opspec.solve.evaluation import NOTHING_GIVEN, Evaluation
from opspec.spec.op import Op

if TYPE_CHECKING:
    from opspec.solve.step import Step

SPEC_FAULTS = (TypeError, ValueError, ArithmeticError, LookupError, NameError, AttributeError)
_MAX_CACHED = 4096


class Program:
    """An op's compiled actions, and the steps that have been worked out with them."""

    def __init__(self, op: Op) -> None:
        self.op = op
        self.actions = [compile_action(op, action) for action in op.schedule.actions]
        self.late = [compile_action(op, action) for action in op.schedule.late]
        self.steps: dict[Any, Step] = {}
        inputs = op.spec.shape.inputs
        self._single = inputs[0].name if len(inputs) == 1 and not inputs[0].variadic else None
        copied = {name for port in inputs for name in port.variables}
        self._outputs = {
            port.name: [
                (
                    axis.kind,
                    axis.value.name,
                    axis.value,
                    None if axis.value.name in copied else rule_for(op, "", axis.value.names),
                )
                for axis in port.axes or ()
            ]
            for port in op.spec.shape.outputs
        }

    @staticmethod
    def of(op: Op) -> Program:
        if op.compiled is None:
            op.compiled = Program(op)
        program: Program = op.compiled
        return program

    def remember(self, key: Any, step: Step) -> None:
        if len(self.steps) >= _MAX_CACHED:
            self.steps = {}
        self.steps[key] = step

    def evaluate(
        self,
        args: tuple[Any, ...],
        ports: tuple[str, ...],
        shapes: Sequence[Shape],
        owner: int = 0,
        given: Mapping[str, Any] = NOTHING_GIVEN,
        extension: int | None = None,
    ) -> Evaluation:
        """Run the op's relations. Where they cannot finish, the result has no `outputs`."""
        op = self.op
        ev = Evaluation(op.name, owner, given, extension)
        env = ev.env
        env.update(zip(op.names, args, strict=True))
        if self._single:
            env[self._single] = Pack(shapes[0])
        else:
            for port in op.spec.shape.inputs:
                own = [Pack(s) for s, name in zip(shapes, ports, strict=True) if name == port.name]
                env[port.name] = (Pack(own) if port.variadic else own[0]) if own else None
        try:
            for action in self.actions:
                action(ev, env)
            names = op.output_ports(args)
            ev.outputs = [self._output(ev, name, names, i) for i, name in enumerate(names)]
        except Mismatch as problem:
            ev.mismatch = str(problem)
        except SPEC_FAULTS as problem:
            if not ev.broken:  # after a broken guard, the formulas behind it may fail
                raise self.fault(ev.scope.rule.text, problem) from None
        return ev

    def name_the_rest(self, ev: Evaluation) -> None:
        """Compute the `[let]` entries that shapes do not depend on."""
        try:
            for action in self.late:
                action(ev, ev.env)
        except (*SPEC_FAULTS, Mismatch) as problem:
            raise self.fault(ev.scope.rule.text, problem) from None

    def fault(self, formula: str, problem: Exception) -> Exception:
        spec = self.op.spec
        formula = formula or str(spec.shape)
        message = f"{spec.path.name}: cannot compute `{formula}`: {problem}"
        help_text = "fix the formula, or add a relation that rules these values out"
        return error("E_SPEC", message, spec.find(formula.partition(" when ")[0]), help_text)

    def _output(self, ev: Evaluation, port: str, ports: tuple[str, ...], index: int) -> Shape:
        env, scope = ev.env, ev.scope
        shape: list[Any] = []
        for kind, name, formula, rule in self._outputs[port]:
            start = len(shape)
            if rule:
                scope.rule = rule
            value = env[name] if name else eval(formula.code, env)
            if kind == "pack":
                shape.extend(value)
            else:
                shape.append(value[index - ports.index(port)] if kind == "item" else value)
            for axis in range(start, len(shape)) if rule else ():
                size = shape[axis]
                if type(size) is not int:
                    if not hasattr(size, "terms"):
                        raise TypeError(f"axis {axis} of `{port}` is {size!r}, not a whole number")
                    fits = at_least(size, 1)
                elif (fits := 1 <= size <= LARGEST) is True:
                    continue
                if not ev.broken:
                    scope.require(fits, f"axis {axis} of `{port}` would have the size {{0}}", size)
        return tuple(shape)
