"""Evaluates an op: from its arguments and input shapes to its output shapes and its needs."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import lru_cache

from opspec.base.diagnostics import Error, error
from opspec.spec.evaluate.actions import compile_action, rule_for
from opspec.spec.evaluate.empty import refuse_empty, require_values
from opspec.spec.evaluate.evaluation import NOTHING_GIVEN, Evaluation
from opspec.spec.evaluate.stretching import stretched
from opspec.spec.op import FORMULA_ERRORS, Op
from opspec.symbolic.condition import at_least
from opspec.symbolic.expression import Expression
from opspec.symbolic.pack import Pack, RankError
from opspec.symbolic.size import LARGEST, Dim, Shape, may_be_zero


class OpEvaluator:
    """An op's scheduled actions, each compiled to a function."""

    def __init__(self, op: Op) -> None:
        self.op = op
        self.actions = [compile_action(op, action) for action in op.schedule.actions]
        self.late = [compile_action(op, action) for action in op.schedule.late]
        self.shape_rule = rule_for(op, str(op.spec.shape), frozenset())
        inputs = op.spec.shape.inputs
        self._single = inputs[0].name if len(inputs) == 1 and not inputs[0].variadic else None
        self._no_inputs = dict.fromkeys([port.name for port in inputs])
        self._variadic = next((port.name for port in inputs if port.variadic), None)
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

    def evaluate(
        self,
        args: tuple[object, ...],
        ports: tuple[str, ...],
        shapes: Sequence[Shape],
        owner: int = 0,
        given: Mapping[str, object] = NOTHING_GIVEN,
        extension: int | None = None,
    ) -> Evaluation:
        """Run the op's relations. Where they cannot finish, the result has no `outputs`."""
        op = self.op
        ev = Evaluation(op.name, owner, given, extension)
        env = ev.env
        env.update(zip(op.names, args, strict=True))
        try:
            if op.spec.stretch and shapes.count(shapes[0]) < len(shapes):
                ev.scope.rule = self.shape_rule
                shapes = stretched(ev.scope, op, ports, shapes)
            if self._single:
                env[self._single] = Pack(shapes[0])
            else:
                env.update(self._no_inputs)
                env.update(zip(ports, map(Pack, shapes), strict=True))
                if self._variadic in ports:
                    env[ports[-1]] = Pack(map(Pack, shapes[ports.index(ports[-1]) :]))
            has_empty = False
            for shape in shapes:
                for size in shape:
                    if (not size or type(size) is not int) and may_be_zero(size):
                        has_empty = True
                        ev.has_zero |= not size
            for action in self.actions:
                action(ev, env)
            names = op.output_ports(args)
            if len(names) == 1:
                ev.outputs = [self._output(ev, names[0], names, 0)]
            else:
                ev.outputs = [self._output(ev, name, names, i) for i, name in enumerate(names)]
            if has_empty and not ev.broken:
                ev.scope.rule = self.shape_rule
                require_values(ev, op, ports, shapes)
        except RankError as caught:
            ev.rank_error = str(caught)
        except FORMULA_ERRORS as caught:
            if isinstance(caught, ZeroDivisionError) and not ev.broken:
                refuse_empty(ev, ports, shapes)
            if not ev.broken:  # after a broken guard, the formulas behind it may fail
                raise _spec_error(self.op, ev.scope.rule.text, caught) from None
        return ev

    def with_late_values(self, values: Mapping[str, object]) -> Mapping[str, object]:
        """`values`, with the `[let]` entries that shapes do not depend on."""
        if not self.late:
            return values
        ev = Evaluation(self.op.name, 0, NOTHING_GIVEN, None)
        env = {**values, **ev.env}
        try:
            for action in self.late:
                action(ev, env)
        except (*FORMULA_ERRORS, RankError) as caught:
            raise _spec_error(self.op, ev.scope.rule.text, caught) from None
        return env

    def _output(self, ev: Evaluation, port: str, ports: tuple[str, ...], index: int) -> Shape:
        env, scope = ev.env, ev.scope
        shape: list[Dim] = []
        for kind, name, formula, rule in self._outputs[port]:
            if name and rule is None and kind != "item":  # copied from an input, so already a size
                shape.extend(env[name] if kind == "pack" else (env[name],))
                continue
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
                    fits = at_least(size, 1) is True or at_least(size, ev.least(size))
                elif (fits := (0 if ev.has_zero else 1) <= size <= LARGEST) is True:
                    continue
                if not ev.broken:
                    scope.require(fits, f"axis {axis} of `{port}` would have the size {{0}}", size)
        return tuple(shape)


@lru_cache(maxsize=4096)
def evaluator_of(op: Op) -> OpEvaluator:
    return OpEvaluator(op)


@contextmanager
def computing(op: Op, formula: Expression) -> Iterator[None]:
    """Lay whatever goes wrong in one of an op's formulas at its spec."""
    try:
        yield
    except (*FORMULA_ERRORS, RankError) as caught:
        raise _spec_error(op, str(formula), caught) from None


def _spec_error(op: Op, formula: str, cause: Exception) -> Error:
    formula = formula or str(op.spec.shape)
    message = f"{op.spec.path.name}: cannot compute `{formula}`: {cause}"
    help_text = "fix the formula, or add a relation that rules these values out"
    return error("E_SPEC", message, op.spec.find(formula.partition(" when ")[0]), help_text)
