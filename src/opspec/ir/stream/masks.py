"""Works out what masks hide, by the `[stream.pairs]` tables of the ops that make them."""

from __future__ import annotations

import ast
import operator
from collections.abc import Callable, Mapping
from functools import reduce
from math import inf
from typing import NamedTuple, TypeAlias

from opspec.ir.stream.bounds import HIDDEN, Bounds
from opspec.ir.stream.stages import Flat, Stage
from opspec.spec.format.model.stream import COLUMN, IS_FLOAT, ROW, UNKNOWN
from opspec.symbolic.expression import Expression

# For the name of a stored table, the bounds of its values above the diagonal and on it.
Stored: TypeAlias = frozenset[tuple[str, Bounds, Bounds]]
_ROW = Bounds(0, 0, 1)
_OPERATORS: dict[type, Callable[..., Bounds]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.USub: operator.neg,
    ast.Not: operator.invert,
    ast.And: operator.and_,
    ast.Or: operator.or_,
    ast.LtE: Bounds.at_most,
    ast.GtE: lambda a, b: b.at_most(a),
    ast.Gt: lambda a, b: ~a.at_most(b),
    ast.Lt: lambda a, b: ~b.at_most(a),
    ast.Eq: lambda a, b: a.at_most(b) & b.at_most(a),
    ast.NotEq: lambda a, b: ~(a.at_most(b) & b.at_most(a)),
}


class _Known(NamedTuple):
    """Of a table, for the cells in question on its last two axes. Of any other tensor, for all.

    With one time axis, the tensor's own position stands for the row's.
    """

    bounds: Bounds
    is_table: bool = False


class Masks:
    """Give it each call in order. `time_axes` has those of a tensor that came before."""

    def __init__(self, flat: Flat, stored: Stored, time_axes: Callable[[int], list[int]]) -> None:
        later = {name: bounds for name, bounds, _ in stored}
        diagonal = {name: bounds for name, _, bounds in stored}
        self._later = _Cells(flat, time_axes, Bounds(1, inf), later)
        self._diagonal = _Cells(flat, time_axes, Bounds(0, 0), diagonal)

    def follow(self, stage: Stage) -> None:
        self._later.follow(stage)
        self._diagonal.follow(stage)

    def hide_later(self, stage: Stage, condition: Expression) -> bool:
        """Whether the call's tables hide each position's later ones, as `condition` has it."""
        for _, tensor in stage.given:
            if self._later.from_end(tensor)[1:] and self._later.from_end(tensor) != [-2, -1]:
                return False
            later, own = self._later.known.get(tensor), self._diagonal.known.get(tensor)
            # A row of equal finite scores is shared out over all positions.
            if later and own and later.bounds.high > -inf and own.bounds.high <= HIDDEN:
                return False
        return self._later.value(stage, condition, True).truth().low == 1


class _Cells:
    """Bounds for the cells whose column is `gap` after their row."""

    def __init__(
        self,
        flat: Flat,
        time_axes: Callable[[int], list[int]],
        gap: Bounds,
        stored: Mapping[str, Bounds],
    ) -> None:
        self._types, self._time_axes, self._gap, self._stored = flat.types, time_axes, gap, stored
        self.known: dict[int, _Known] = {}

    def follow(self, stage: Stage) -> None:
        stream, tensor = stage.instance.op.spec.stream, stage.outputs[0]
        shape, dtype = self._types[tensor]
        if stream and stream.order:
            found = self._moved(stage, stream.order, bool(stream.factors))
        elif stream and (formula := stream.pairs.value):
            has_pairs = self.from_end(tensor) == [-2, -1]
            is_table = has_pairs or COLUMN in formula.names or bool(self._stored_in(stage))
            is_table |= any(self.known[t].is_table for _, t in stage.given if t in self.known)
            bounds = self.value(stage, formula, is_table)
            if not (is_table or len(self._time_axes(tensor)) == 1):
                bounds = bounds.in_any_row()
            found = _Known(bounds.as_dtype(dtype, is_table), is_table)
        else:
            return
        # An axis of 1 may be stretched, and then holds for other cells too.
        if found and not (found.is_table and (len(shape) < 2 or 1 in shape[-2:])):
            self.known[tensor] = found

    def _stored_in(self, stage: Stage) -> dict[str, Bounds]:
        keys = {name: f"{stage.path}.{name}" for name in stage.instance.weights}
        return {name: self._stored[key] for name, key in keys.items() if key in self._stored}

    def from_end(self, tensor: int) -> list[int]:
        return [axis - len(self._types[tensor][0]) for axis in self._time_axes(tensor)]

    def _moved(self, stage: Stage, order: Expression, is_split: bool) -> _Known | None:
        before, after = stage.given[0][1], stage.outputs[0]
        if not (found := self.known.get(before)) or not (found.is_table or found.bounds.slope):
            return found
        old, new = self._types[before][0], self._types[after][0]
        if not found.is_table:
            lengths = [[self._types[t][0][n] for n in self._time_axes(t)] for t in (before, after)]
            return found if lengths[0] == lengths[1] else None
        stays = not is_split and list(stage.evaluate(order))[-2:] == [len(old) - 2, len(old) - 1]
        return found if stays and old[-2:] == new[-2:] else None

    def _input(self, tensor: int, is_table: bool) -> Bounds:
        unknown = _Known(Bounds().as_dtype(self._types[tensor][1]))
        bounds, is_own_table = self.known.get(tensor, unknown)
        if is_own_table or not (is_table and bounds.slope) or self.from_end(tensor) == [-2]:
            return bounds
        is_columns = self.from_end(tensor) == [-1]
        return bounds + self._gap * Bounds.of(bounds.slope) if is_columns else bounds.in_any_row()

    def value(self, stage: Stage, formula: Expression, is_table: bool) -> Bounds:
        tables = [self._types[t][1] for _, t in stage.given if self._time_axes(t)[1:]]
        names = dict.fromkeys(stage.instance.weights, Bounds()) | self._stored_in(stage)
        names[IS_FLOAT] = Bounds.of(all("float" in dtype for dtype in tables))
        names |= {port: self._input(tensor, is_table) for port, tensor in stage.given}
        names |= {ROW: _ROW, COLUMN: _ROW + self._gap, UNKNOWN: Bounds()}
        return in_cell(stage, formula, names)


def in_cell(stage: Stage, formula: Expression, names: Mapping[str, Bounds]) -> Bounds:
    """The bounds of a formula of `[stream.pairs]`. What is not of `names` is read as in others."""

    def value(tree: ast.expr) -> Bounds:
        match tree:
            case ast.Name(name) if name in names:
                return names[name]
            case ast.IfExp(test, then, otherwise):
                holds = value(test).truth()
                ways = [then] * int(holds.high) + [otherwise] * (1 - int(holds.low))
                return reduce(Bounds.either, map(value, ways))
            case ast.BoolOp(word, parts):
                return reduce(_OPERATORS[type(word)], map(value, parts))
            case ast.UnaryOp(unary, part):
                return _OPERATORS[type(unary)](value(part))
            case ast.BinOp(left, sign, right) | ast.Compare(left, [sign], [right]) if (
                type(sign) in _OPERATORS
            ):
                return _OPERATORS[type(sign)](value(left), value(right))
        return Bounds.of(stage.evaluate(Expression.of(tree)))

    return value(formula.tree)
