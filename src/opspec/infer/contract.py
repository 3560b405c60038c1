"""A contract's ports as sizes: run-time symbols, numbers, and unknowns for `?`."""

from __future__ import annotations

import ast
from collections.abc import Mapping

from attrs import define, field, frozen

from opspec.base.diagnostics import Diagnostic, Error, Span
from opspec.base.dtypes import BYTES, dtype_advice, dtype_name, in_plan
from opspec.base.lazy import lazy
from opspec.frontend.source import Source
from opspec.spec.op import FORMULA_ERRORS
from opspec.symbolic.expression import environment
from opspec.symbolic.pack import RankError
from opspec.symbolic.pattern import Axis, Port, Signature
from opspec.symbolic.scope import Need, Rule, Scope
from opspec.symbolic.size import LARGEST, Dim, Shape, Size, Symbol, Unknown

_ARITHMETIC = (ast.Add, ast.Sub, ast.Mult, ast.Div, ast.FloorDiv)
_FORMULA = (ast.Name, ast.Load, ast.Constant, ast.BinOp, *_ARITHMETIC)
CONTRACT = Rule("")


@define(eq=False)
class End:
    """An input or an output of a graph. What the contract leaves out is `None`."""

    name: str
    shape: Shape | None
    dtype: str | None
    span: Span | None = None
    needs: list[Need] = field(factory=list)


class Hole(Unknown):
    """A `?`, or a name that only the outputs use."""

    port: str
    axis: int
    is_input: bool


def hole(end: End, axis: int, is_input: bool, name: str = "", low: int = 1) -> Size:
    label = name or f"{end.name}.shape[{axis}]"
    unknown = Hole(
        f"{'in' if is_input else 'out'} {end.name} {axis} {name} {low}",
        label if is_input or name else "?",
        low,
    )
    unknown.port, unknown.axis, unknown.is_input = end.name, axis, is_input
    return unknown.size


def run_time_names(signature: Signature) -> list[str]:
    return list(dict.fromkeys(name for port in signature.inputs for name in port.variables))


@frozen(slots=False, eq=False)
class Contract:
    """`fixed` gives values to run-time sizes."""

    signature: Signature
    source: Source
    compute: str
    fixed: Mapping[str, int]
    may_be_zero: frozenset[str] = frozenset()

    @lazy
    def names(self) -> list[str]:
        return [name for name in run_time_names(self.signature) if name not in self.fixed]

    def ends(self, steps: Mapping[str, int]) -> tuple[list[End], list[End]]:
        """The inputs and outputs, where each run-time size is a multiple of its step."""
        scope = Scope()
        scope.rule = CONTRACT
        env = environment(scope) | dict(self.fixed)
        for name in self.names:
            step = steps.get(name, 1)
            env[name] = step * Symbol(name, step, 0 if name in self.may_be_zero else 1).size
        inputs = [self._end(port, True, scope, env) for port in self.signature.inputs]
        low = 0 if any(0 in (end.shape or ()) for end in inputs) else 1
        return inputs, [self._end(port, False, scope, env, low) for port in self.signature.outputs]

    def _end(
        self, port: Port, is_input: bool, scope: Scope, env: dict[str, object], low: int = 1
    ) -> End:
        """`low` is the least value of its holes."""
        dtype = port.dtype and in_plan(dtype_name(port.dtype), self.compute)
        end = End(port.name, None, dtype, self.source.contract_span(port.extent))
        if dtype and dtype not in BYTES:
            helps = dtype_advice(dtype, BYTES)
            raise _refuse(end, f"`{dtype}` is not a dtype", *helps, code="E_DTYPE")
        if port.name in self.names:
            raise _refuse(end, f"`{port.name}` names both a tensor and a size")
        if port.variadic or (port.optional and not is_input):
            raise _refuse(end, "only a spec has variadic ports, and optional outputs")
        later = self.signature.inputs[self.signature.inputs.index(port) :] if port.optional else ()
        if (later and later == self.signature.inputs) or not all(each.optional for each in later):
            raise _refuse(end, "optional inputs come last, after at least one that is not")
        if port.axes is None:
            if is_input:
                example = f"as in `{port.name}[B, 3, 32, 32]`, with `?` for a size to infer"
                raise _refuse(end, f"the input `{port.name}` needs a shape", example)
            return end
        for position, axis in enumerate(port.axes):
            if axis.value.name and axis.value.name not in env and axis.kind == "size":
                env[axis.value.name] = hole(end, position, False, axis.value.name, low)
        end.shape = tuple(
            [
                hole(end, position, is_input, low=low)
                if axis.kind == "hole"
                else axis_size(end, axis, env)
                for position, axis in enumerate(port.axes)
            ]
        )
        end.needs, scope.needs = scope.needs, []
        return end


def axis_size(end: End, axis: Axis, env: dict[str, object]) -> Dim:
    tree = axis.value.tree
    if axis.kind != "size":
        raise _refuse(end, f"a contract lists every axis, so it cannot have `{axis}`")
    size: object
    if isinstance(tree, ast.Constant):
        size = tree.value
    elif isinstance(tree, ast.Name):
        size = env[tree.id]
    else:
        nodes = list(ast.walk(tree))
        numbers = [node.value for node in nodes if isinstance(node, ast.Constant)]
        if not all(isinstance(n, _FORMULA) for n in nodes) or any(
            type(n) is not int for n in numbers
        ):
            raise _refuse(
                end, f"`{axis}` is not a size: a formula has names, whole numbers and + - * / //"
            )
        if name := min(axis.value.names - env.keys(), default=None):
            raise _refuse(end, f"`{name}` must stand alone on an axis before `{axis}` can use it")
        try:
            size = axis.value.evaluate(env)
        except (*FORMULA_ERRORS, RankError) as caught:
            raise _refuse(end, f"cannot compute `{axis}`: {caught}") from None
    if not isinstance(size, int | Size) or any(name[0] == "_" for name in axis.value.names):
        raise _refuse(end, f"`{axis}` cannot name a size", "write `?` for a size to infer")
    # A 0 that is written as such is meant. One that a formula or a constant gives is a mistake.
    if isinstance(size, int) and not 1 <= size <= LARGEST and str(axis) != "0":
        code = "E_LIMIT" if size > LARGEST else "E_CONSTRAINT"
        raise _refuse(end, f"a size must be from 1 to {LARGEST}", code=code)
    return size


def _refuse(end: End, message: str, *helps: str, code: str = "E_SYNTAX") -> Error:
    return Error(Diagnostic(code, f"in the contract: {message}", end.span, helps=helps))
