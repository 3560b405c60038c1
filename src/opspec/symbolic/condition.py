"""Comparisons of sizes. Each gives `True`, `False`, or a condition that is still open."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from math import gcd
from typing import TypeAlias

from attrs import frozen

from opspec.symbolic.size import (
    Applied,
    Atom,
    Dim,
    Size,
    bounds,
    constant_floor,
    from_terms,
    leaves,
    quotient,
    substitute,
    terms_of,
)


@frozen
class Comparison:
    """`size == 0`, `size != 0` or `size >= 0`."""

    sign: str
    size: Size

    @property
    def leaves(self) -> frozenset[Atom]:
        return self.size.leaves

    def substitute(self, values: Mapping[Atom, Dim]) -> Truth:
        size = self.size.substitute(values)
        if size is self.size:
            return self
        if self.sign == ">=":
            return at_least(size, 0)
        return equal(size, 0) if self.sign == "==" else negate(equal(size, 0))


@frozen
class Junction:
    """Conditions joined by `and` or by `or`."""

    word: str
    parts: tuple[Condition, ...]

    @property
    def leaves(self) -> frozenset[Atom]:
        return leaves(self.parts)

    def substitute(self, values: Mapping[Atom, Dim]) -> Truth:
        return _join(self.word, (part.substitute(values) for part in self.parts))


Condition: TypeAlias = Comparison | Junction
Truth: TypeAlias = bool | Condition


def equal(a: object, b: object) -> Truth:
    if a == b:
        return True
    if not (type(a) is Size or type(b) is Size):
        return False
    if not (isinstance(a, int | Size) and isinstance(b, int | Size)):
        own, other = (a, b) if type(a) is Size else (b, a)
        return type(other) is float and other.is_integer() and equal(own, int(other))
    size = a - b
    if not isinstance(size, Size):
        return False
    low, high = bounds(size)
    if low > 0 or high < 0:
        return False
    if () not in size.terms:
        # A factor that cannot be zero says nothing: B * n == B * 8 is n == 8.
        for atom in next(iter(size.terms)):
            if atom.low > 0 and (reduced := quotient(size, atom.size)) is not None:
                return equal(reduced, 0)
    common = gcd(*[n for monomial, n in size.terms.items() if monomial])
    if size.terms.get((), 0) % common:
        return False
    if size.terms[min(monomial for monomial in size.terms if monomial)] < 0:
        common = -common
    if common != 1:
        size = Size({monomial: n // common for monomial, n in size.terms.items()})
    return Comparison("==", size)


def at_least(a: Dim, b: Dim) -> Truth:
    if type(a) is not Size and type(b) is not Size:
        return a >= b
    if type(b) is int and bounds(a)[0] >= b:
        return True
    size = a - b
    low, high = bounds(size)
    if low >= 0 or high < 0:
        return low >= 0
    assert isinstance(size, Size)  # the bounds of a number would have decided it
    return Comparison(">=", size)


def above(a: Dim, b: Dim) -> Truth:
    return at_least(a, b + 1) if type(a) is Size or type(b) is Size else a > b


def negate(truth: Truth) -> Truth:
    if isinstance(truth, bool):
        return not truth
    if isinstance(truth, Junction):
        return _join("or" if truth.word == "and" else "and", map(negate, truth.parts))
    if truth.sign == ">=":
        return above(0, truth.size)
    return Comparison("!=" if truth.sign == "==" else "==", truth.size)


def all_of(truths: Iterable[Truth]) -> Truth:
    return _join("and", truths)


def any_of(truths: Iterable[Truth]) -> Truth:
    return _join("or", truths)


def conjuncts(truth: Truth) -> tuple[Truth, ...]:
    return truth.parts if isinstance(truth, Junction) and truth.word == "and" else (truth,)


def pick(truth: Truth, then: Dim, otherwise: Dim) -> Dim:
    """`then if truth else otherwise`, for a condition that may be open."""
    if isinstance(truth, bool) or then == otherwise:
        return then if truth else otherwise
    ends = (*bounds(then), *bounds(otherwise))
    return Applied("pick", pick, (truth, then, otherwise), (min(ends), max(ends))).size


def as_remainder(condition: Condition) -> tuple[Dim, int, int] | None:
    """`(a, m, r)` if the condition compares `a % m` with `r`."""
    if isinstance(condition, Junction) or condition.sign == ">=":
        return None
    for monomial, coefficient in condition.size.terms.items():
        if (floor := constant_floor(monomial)) and abs(coefficient) == floor[1]:
            size = condition.size if coefficient < 0 else -condition.size
            remainder = floor[0] - floor[1] * monomial[0].size - size
            if isinstance(remainder, int) and 0 <= remainder < floor[1]:
                offset = terms_of(floor[0]).get((), 0)
                return floor[0] - offset, floor[1], (remainder - offset) % floor[1]
    return None


def as_range(condition: Condition) -> tuple[Atom, int, int] | None:
    """`(leaf, low, high)` if the condition holds just where one leaf is in that range."""
    if isinstance(condition, Junction) or condition.sign == "!=" or len(condition.leaves) != 1:
        return None
    (leaf,) = condition.leaves
    rising = rises(condition.size)
    size = condition.size if rising else -condition.size
    if not (rising or rises(size)):
        return None

    def first_reaching(target: int) -> int:
        # Doubling first keeps the search short: real sizes are far below the largest.
        low, stride = leaf.low, 1
        while low + stride <= leaf.high and substitute(size, {leaf: low + stride}) < target:
            low, stride = low + stride, stride * 2
        high = min(low + stride, leaf.high + 1)
        while low < high:
            middle = (low + high) // 2
            short = substitute(size, {leaf: middle}) < target
            low, high = (middle + 1, high) if short else (low, middle)
        return low

    exact = condition.sign == "=="
    return (
        leaf,
        first_reaching(0) if exact or rising else leaf.low,
        first_reaching(1) - 1 if exact or not rising else leaf.high,
    )


def sides(size: Size) -> tuple[Dim, Dim]:
    """`(a, b)` with `size == a - b` and no negative coefficient in either."""
    left = from_terms({monomial: n for monomial, n in size.terms.items() if n > 0})
    return left, left - size


def rises(size: Dim) -> bool:
    """Whether `size` never falls as its leaves grow."""
    if not isinstance(size, Size):
        return True
    for monomial, coefficient in size.terms.items():
        for atom in monomial:
            if coefficient < 0 or (len(monomial) > 1 and atom.low < 0):
                return False
            if type(atom) is Applied:
                falling = atom.kind == "floor" and not isinstance(atom.operands[1], int)
                if falling or atom.kind == "pick" or not all(map(rises, atom.operands)):
                    return False
    return True


def _join(word: str, truths: Iterable[Truth]) -> Truth:
    decisive = word == "or"
    parts: list[Condition] = []
    for truth in truths:
        if isinstance(truth, bool):
            if truth is decisive:
                return decisive
        else:
            parts += truth.parts if isinstance(truth, Junction) and truth.word == word else [truth]
    if len(parts) > 1:
        parts = list(dict.fromkeys(parts))
    return Junction(word, tuple(parts)) if len(parts) > 1 else parts[0] if parts else not decisive
