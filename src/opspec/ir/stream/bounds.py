"""Interval arithmetic, for what is known of a value in a table of pairs of positions."""

from __future__ import annotations

from math import inf, isnan

from attrs import frozen

# A score so low gets no share in a softmax. Scores themselves are taken to be small beside it.
HIDDEN = -1e4


@frozen
class Bounds:
    """`slope` times the row's position, and then from `low` to `high` more. False is 0.

    What `is_mask` is a table of hiding scores, which still hides when any score is added.
    """

    low: float = -inf
    high: float = inf
    slope: float = 0
    is_mask: bool = False

    @staticmethod
    def of(value: object) -> Bounds:
        if value in ("inf", "-inf"):
            value = float(str(value))
        is_number = isinstance(value, int | float) and not isnan(value)
        return Bounds(value, value) if is_number else Bounds()  # type: ignore[arg-type]

    @property
    def is_one_value(self) -> bool:
        return self.low == self.high and not self.slope

    def in_any_row(self) -> Bounds:
        return Bounds(-inf if self.slope < 0 else self.low, inf if self.slope > 0 else self.high)

    def __add__(self, other: Bounds) -> Bounds:
        low, high = self.low + other.low, self.high + other.high
        if not high < inf:
            high = min([inf, *(side.high for side in (self, other) if side.is_mask)])
        return Bounds(-inf if isnan(low) else low, high, self.slope + other.slope)

    def __neg__(self) -> Bounds:
        return Bounds(-self.high, -self.low, -self.slope)

    def __sub__(self, other: Bounds) -> Bounds:
        return self + -other

    def __mul__(self, other: Bounds) -> Bounds:
        if Bounds(1, 1) in (self, other):
            return self if other == Bounds(1, 1) else other
        if self.is_one_value and not other.is_one_value:
            return other * self
        if not (other.is_one_value and abs(other.low) < inf):
            self, other = self.in_any_row(), other.in_any_row()
        ends = [a and b and a * b for a in (self.low, self.high) for b in (other.low, other.high)]
        return Bounds(min(ends), max(ends), self.slope and self.slope * other.low)

    def at_most(self, other: Bounds) -> Bounds:
        if self.is_one_value and other.is_one_value:
            return Bounds.of(self.low <= other.low)
        gap = Bounds(self.low, self.high, self.slope - other.slope).in_any_row()
        return Bounds(gap.high <= other.low, gap.low <= other.high)

    def truth(self) -> Bounds:
        own = self.in_any_row()
        return Bounds(own.low > 0 or own.high < 0, not own.low == own.high == 0)

    def __invert__(self) -> Bounds:
        return Bounds(1, 1) - self.truth()

    def __and__(self, other: Bounds) -> Bounds:
        return self.truth() * other.truth()

    def __or__(self, other: Bounds) -> Bounds:
        return ~(~self & ~other)

    def either(self, other: Bounds) -> Bounds:
        if self.slope != other.slope:
            self, other = self.in_any_row(), other.in_any_row()
        return Bounds(min(self.low, other.low), max(self.high, other.high), self.slope)

    def as_dtype(self, dtype: str, is_table: bool = False) -> Bounds:
        """Floats round, so two positions may become equal; integers drop fractions, and wrap."""
        if dtype == "bool":
            return self.truth()
        if "float" in dtype:
            own = self.in_any_row()
            is_mask = is_table and own.high <= HIDDEN
            return Bounds(_rounded(own.low, -inf), _rounded(own.high, inf), 0, is_mask)
        parts = [n for n in (self.low, self.high, self.slope) if abs(n) < inf]
        is_whole = all(n == int(n) and abs(n) < 2**31 for n in parts) and self.low < inf
        return self if dtype in ("int64", "int32") and is_whole and self.high > -inf else Bounds()


def _rounded(bound: float, outward: float) -> float:
    """Every dtype holds the small whole numbers, and of a hiding score only the size matters."""
    if bound <= HIDDEN:
        return bound if outward > 0 or bound == -inf else -inf
    if abs(bound) <= 256 and bound == int(bound):
        return bound
    return 0 if bound * outward < 0 else outward
