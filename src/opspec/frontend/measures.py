"""Numbers that depend on shapes, such as `H // 2` and `skip.shape[2]`: computed once those are."""

from __future__ import annotations

import ast
import operator
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from attrs import evolve, frozen

from opspec.base.diagnostics import counted
from opspec.frontend.constants import FUNCTIONS, Constants
from opspec.frontend.values import LimitError, TextError, whole
from opspec.spec.format.arguments import brief
from opspec.symbolic import functions
from opspec.symbolic.scope import Scope
from opspec.symbolic.show import show
from opspec.symbolic.size import Dim, Shape, Size

_MOST_PARTS = 200
_MOST_POWER = 8
OF_NUMBERS = ("min", "max", "abs", "int", "float", "round", "ceil", "floor", "sqrt")
_OF_SIZES: dict[object, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    "min": functions.FUNCTIONS["min"],
    "max": functions.FUNCTIONS["max"],
    **dict.fromkeys(("int", "round", "ceil", "floor"), functions.FUNCTIONS["int"]),
}


@frozen(eq=False, repr=False)
class Measured:
    written: ast.AST | str

    @property
    def text(self) -> str:
        return self.written if isinstance(self.written, str) else ast.unparse(self.written)[:80]

    def __repr__(self) -> str:
        return self.text


@frozen(eq=False, repr=False)
class Axes(Measured):
    """One axis of a tensor, or a run of them. `rank` is how many the text takes it to have."""

    tensor: int
    index: int | slice
    rank: int | None = None

    @property
    def is_run(self) -> bool:
        return isinstance(self.index, slice)


@frozen(eq=False, repr=False)
class SpecValue(Measured):
    """A size of a spec whose body unfolds in place, from the `call` of that index.

    `tensor` is the call's first input. `index` picks from a pack.
    """

    call: int
    name: str
    tensor: int
    is_run: bool
    index: int | slice | None = None


@frozen(eq=False, repr=False)
class Formula(Measured):
    """`operation` is an operator, or the name of a function of constants."""

    written: ast.AST
    operation: ast.operator | str
    operands: tuple[object, ...]
    parts: int


class Known(NamedTuple):
    """What the solver has found so far."""

    shapes: Mapping[int, Shape]
    value_of: Callable[[SpecValue], Any]


class OpenSizeError(Exception):
    """A formula needs numbers, and met `sizes`, which are not."""

    def __init__(self, formula: Measured, sizes: tuple[object, ...]) -> None:
        self.formula, self.sizes = formula, sizes


def is_run(value: object) -> bool:
    return isinstance(value, Axes | SpecValue) and value.is_run


def formula(node: ast.AST, operation: ast.operator | str, *operands: object) -> Formula:
    for operand in operands:
        if is_run(operand) or not isinstance(operand, int | float | Measured):
            message = f"cannot compute this from {' and '.join(map(brief, operands))}"
            raise TextError("E_ARGUMENT", node, message, "use one axis at a time")
    parts = 1 + sum(each.parts if isinstance(each, Formula) else 1 for each in operands)
    if parts > _MOST_PARTS:
        raise LimitError(node, f"a formula in shapes has more than {_MOST_PARTS} parts")
    return Formula(node, operation, operands, parts)


def subscript(node: ast.AST, shape: Measured, index: object) -> object:
    """An axis of `x.shape`, or several: as a list, where their number does not need the rank."""
    if isinstance(shape, SpecValue) and shape.index is None and isinstance(index, int | slice):
        return evolve(shape, written=node, is_run=isinstance(index, slice), index=index)
    if not (isinstance(shape, Axes) and shape.index == slice(None)):
        raise too_early(node, shape)
    if type(index) is int:
        return Axes(node, shape.tensor, index)
    ends = (index.start, index.stop) if isinstance(index, slice) and index.step is None else ("",)
    if not all(end is None or type(end) is int for end in ends):
        raise TextError("E_ARGUMENT", node, "a shape takes a whole number, or a slice with no step")
    assert isinstance(index, slice)
    start, stop = index.start or 0, index.stop
    if (start < 0 and stop is None) or (stop is not None and (start < 0) == (stop < 0)):
        axes = range(start, stop or 0)[:65]
        return tuple([Axes(node, shape.tensor, axis) for axis in axes])
    return Axes(node, shape.tensor, index)


def unpacked(run: Axes, count: int) -> tuple[Axes, ...]:
    """The axes of a run that is assigned to `count` names, which tells the rank."""
    assert isinstance(run.index, slice)
    start, stop = run.index.start or 0, run.index.stop or 0
    rank = start + count - stop if start >= 0 else stop - start - count
    first = start if start >= 0 else rank + start
    return tuple([Axes(run.written, run.tensor, first + n, rank) for n in range(count)])


def too_early(node: ast.AST, value: object) -> TextError:
    message = f"`{measures_in(value)[0]}` is a size, and loops and conditions come before sizes"
    return TextError("E_CONSTRAINT", node, message, "use a constant here")


def measures_in(value: object) -> list[Measured]:
    if isinstance(value, tuple | dict):
        items = value.values() if isinstance(value, dict) else value
        return [found for item in items for found in measures_in(item)]
    return [value] if isinstance(value, Measured) else []


def measured_tensors(value: object) -> tuple[int, ...]:
    tensors: list[int] = []
    for found in measures_in(value):
        if isinstance(found, Formula):
            tensors += measured_tensors(found.operands)
        elif isinstance(found, Axes | SpecValue):
            tensors.append(found.tensor)
    return tuple(dict.fromkeys(tensors))


def computed(value: object, known: Known, scope: Scope) -> object:
    """`value`, with what is known put in. May raise `ValueError` or `OpenSizeError`."""
    if isinstance(value, dict):
        return {key: computed(item, known, scope) for key, item in value.items()}
    if isinstance(value, tuple):
        items: list[object] = []
        for item in value:
            found = computed(item, known, scope)
            items.extend(
                found if isinstance(item, Measured) and isinstance(found, tuple) else [found]
            )
        return tuple(items)
    if isinstance(value, Axes):
        return _read(value, known.shapes[value.tensor])
    if isinstance(value, SpecValue):
        return _picked(value, known.value_of(value))
    return _formula(value, known, scope) if isinstance(value, Formula) else value


def _picked(wanted: SpecValue, value: Any) -> object:
    try:
        return value if wanted.index is None else value[wanted.index]
    except (TypeError, IndexError):
        raise ValueError(
            f"there is no `{wanted}`, since `{wanted.name}` is {show(value)}"
        ) from None


def _read(axes: Axes, shape: Shape) -> Dim | Shape:
    if axes.rank not in (None, len(shape)):
        mistake = f"`{axes}` is unpacked as if the tensor had {axes.rank} axes, but"
    elif isinstance(axes.index, int) and not -len(shape) <= axes.index < len(shape):
        mistake = f"there is no `{axes}`, since"
    else:
        return shape[axes.index]
    raise ValueError(f"{mistake} {show(shape)} has {counted(len(shape), 'axis', 'axes')}")


def _formula(formula: Formula, known: Known, scope: Scope) -> object:
    operation, (first, *_) = formula.operation, formula.operands
    is_quotient = isinstance(first, Formula) and isinstance(first.operation, ast.Div)
    if operation in ("ceil", "floor", "int") and is_quotient:
        assert isinstance(first, Formula)
        top, bottom = [whole(computed(each, known, scope)) for each in first.operands]
        if isinstance(top, Size) and type(bottom) is int and bottom > 0:
            return (top + (bottom - 1 if operation == "ceil" else 0)) // bottom
    values = [computed(each, known, scope) for each in formula.operands]
    try:
        if Size in map(type, values):
            return _of_sizes(formula, list(map(whole, values)), scope)
        if isinstance(operation, str):
            return Constants().apply(formula.written, FUNCTIONS[operation], *values)
        return Constants().arithmetic(formula.written, operation, *values)
    except (TextError, LimitError, TypeError, ZeroDivisionError) as caught:
        raise ValueError(f"in `{formula}`: {caught}") from None


def _of_sizes(formula: Formula, values: list[Any], scope: Scope) -> object:
    operation = formula.operation
    kind = operation if isinstance(operation, str) else type(operation)
    if float not in map(type, values):
        if kind is ast.Div:
            return scope.divide(values[0], values[1], "{0} must divide {1}")
        if kind is ast.Pow and type(values[1]) is int and 0 <= values[1] <= _MOST_POWER:
            return values[0] ** values[1]
        if kind in _OF_SIZES:
            return _OF_SIZES[kind](*values)
    raise OpenSizeError(formula, tuple(values))
