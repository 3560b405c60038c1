"""Packs: runs of axes on which arithmetic acts element by element."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable
from itertools import repeat
from typing import Any, TypeVar

Result = TypeVar("Result")
_Operator = Callable[["Pack", object], "Pack"]


class RankError(Exception):
    """Shapes cannot be compared at all, because their numbers of axes differ."""


def beside(pack: tuple[object, ...], other: object) -> Iterable[Any]:
    """What goes with each element of a pack: an element of another pack, or one value for all."""
    if not isinstance(other, tuple):
        return repeat(other)
    if len(other) != len(pack):
        fewer, more = sorted([len(pack), len(other)])
        raise RankError(f"runs of {fewer} and {more} axes cannot be paired")
    return other


def each(function: Callable[..., Result], *values: object) -> Result | Pack:
    """Apply `function` to plain values, or element by element if any is a pack."""
    for value in values:
        if isinstance(value, tuple):
            return Pack(map(function, *[beside(value, other) for other in values]))
    return function(*values)


def _lift(function: Callable[[object, object], object]) -> tuple[_Operator, _Operator]:
    def forward(pack: Pack, other: object) -> Pack:
        return Pack(map(function, pack, beside(pack, other)))

    def reflected(pack: Pack, other: object) -> Pack:
        return Pack(map(function, repeat(other), pack))

    return forward, reflected


class Pack(tuple[Any, ...]):
    __slots__ = ()

    __add__, __radd__ = _lift(operator.add)
    __sub__, __rsub__ = _lift(operator.sub)
    __mul__, __rmul__ = _lift(operator.mul)
    __floordiv__, __rfloordiv__ = _lift(operator.floordiv)
    __mod__, __rmod__ = _lift(operator.mod)
    __pow__, __rpow__ = _lift(operator.pow)

    def __neg__(self) -> Pack:
        return Pack([-item for item in self])


def subscript(pack: tuple[object, ...], index: int | slice | tuple[int, ...]) -> object:
    """One element, a slice, or the elements at a pack of positions."""
    try:
        if isinstance(index, tuple):
            return Pack([pack[position] for position in index])
        found = pack[index]
    except IndexError:
        raise RankError(f"a run of {len(pack)} axes has none at position {index}") from None
    return Pack(found) if isinstance(found, tuple) else found
