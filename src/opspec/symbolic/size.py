"""Symbolic sizes: integer polynomials over run-time sizes, unknowns, floors and extremes.

Arithmetic keeps one normal form, so equal sizes are usually equal as values, and a size that
has no variable left is a plain `int`.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from math import gcd
from typing import Any, Self, TypeAlias, final

from opspec.base.diagnostics import error

LARGEST = 2**63 - 1
_MAX_TERMS = 2000
_MAX_DEGREE = 64
_MAX_DEPTH = 50
_MAX_KEY = 100_000


class Atom(str):
    """A factor of a term. Its text is its identity, so hashing and sorting run at C speed."""

    low: int
    high: int
    depth = 0

    @property
    def leaves(self) -> frozenset[Atom]:
        return frozenset((self,))

    @property
    def size(self) -> Size:
        size = Size({(self,): 1})
        size.interval, size._leaves = (self.low, self.high), self.leaves
        return size


class Symbol(Atom):
    """A run-time size divided by `step`, which is known to divide it.

    One that depends on data has a `home`, which stands for the graph whose call gives it.
    """

    name: str
    step: int
    home: str

    def __new__(cls, name: str, step: int = 1, low: int = 1, home: str = "") -> Self:
        key = f"{name}/{step}" if low and not home else f"{name}/{step}/{low}/{home}"
        self = super().__new__(cls, key)
        self.name, self.step, self.home = name, step, home
        self.low, self.high = low, LARGEST // step
        return self


class Unknown(Atom):
    """A size that the solver has yet to find."""

    label: str

    def __new__(cls, key: str, label: str, low: int = 1, high: int = LARGEST) -> Self:
        self = super().__new__(cls, f"?{key}")
        self.label, self.low, self.high = label, low, high
        return self


class Applied(Atom):
    """A function of sizes that is no polynomial. `rebuild` applies it to other operands."""

    kind: str
    operands: tuple[Any, ...]  # sizes, after a condition if the kind is `pick`
    rebuild: Callable[..., Dim]
    _leaves: frozenset[Atom]

    def __new__(
        cls,
        kind: str,
        rebuild: Callable[..., Dim],
        operands: tuple[object, ...],
        interval: tuple[int, int],
    ) -> Self:
        self = super().__new__(cls, f"{kind}{operands!r}")
        self.kind, self.rebuild, self.operands = kind, rebuild, operands
        self.low, self.high = interval
        self._leaves = frozenset().union(*map(leaves, operands))
        inner = [atom for size in operands if type(size) is Size for atom in size.atoms()]
        self.depth = 1 + max((atom.depth for atom in inner), default=0)
        if self.depth > _MAX_DEPTH or len(self) > _MAX_KEY:
            raise _too_complex()
        return self

    @property
    def leaves(self) -> frozenset[Atom]:
        return self._leaves


Monomial: TypeAlias = tuple[Atom, ...]
Terms: TypeAlias = dict[Monomial, int]


@final
class Size:
    """A polynomial with at least one variable. `==` compares form; see `condition` for value."""

    __slots__ = ("_hash", "_leaves", "interval", "terms")

    def __init__(self, terms: Terms) -> None:
        self.terms = terms
        self._hash = 0
        self.interval: tuple[int, int] | None = None
        self._leaves: frozenset[Atom] | None = None

    @property
    def leaves(self) -> frozenset[Atom]:
        if self._leaves is None:
            self._leaves = frozenset(
                [leaf for monomial in self.terms for atom in monomial for leaf in atom.leaves]
            )
        return self._leaves

    @property
    def atom(self) -> Atom | None:
        """The atom that this size is, if it is nothing more."""
        if len(self.terms) == 1:
            ((monomial, coefficient),) = self.terms.items()
            if coefficient == 1 and len(monomial) == 1:
                return monomial[0]
        return None

    def atoms(self) -> list[Atom]:
        return [atom for monomial in self.terms for atom in monomial]

    def substitute(self, values: Mapping[Atom, Dim]) -> Dim:
        if values.keys().isdisjoint(self.leaves):
            return self
        if (atom := self.atom) and atom in values:
            return values[atom]
        total: Dim = 0
        for monomial, coefficient in self.terms.items():
            product: Dim = coefficient
            for atom in monomial:
                if type(atom) is Applied:
                    product *= atom.rebuild(*[substitute(part, values) for part in atom.operands])
                else:
                    value = values.get(atom)
                    product *= atom.size if value is None else value
            total += product
        return total

    def __hash__(self) -> int:
        if not self._hash:
            self._hash = hash(frozenset(self.terms.items()))
        return self._hash

    def __eq__(self, other: object) -> bool:
        return type(other) is Size and self.terms == other.terms

    def __repr__(self) -> str:
        return "+".join(f"{n}*{'*'.join(monomial)}" for monomial, n in sorted(self.terms.items()))

    def __add__(self, other: Dim) -> Dim:
        if type(other) is Size:
            added = other.terms
        elif isinstance(other, int):
            if not other:
                return self
            added = {(): other}
        else:
            return NotImplemented
        terms = self.terms.copy()
        for monomial, coefficient in added.items():
            if total := terms.get(monomial, 0) + coefficient:
                terms[monomial] = total
            else:
                del terms[monomial]
        return from_terms(terms)

    __radd__ = __add__

    def __neg__(self) -> Size:
        return Size({monomial: -coefficient for monomial, coefficient in self.terms.items()})

    def __sub__(self, other: Dim) -> Dim:
        return self + -other

    def __rsub__(self, other: Dim) -> Dim:
        return -self + other

    def __mul__(self, other: Dim) -> Dim:
        if isinstance(other, int):
            if other == 1:
                return self
            if not other:
                return 0
            scaled = Size({key: n * other for key, n in self.terms.items()})
            scaled._leaves = self._leaves
            if self.interval and other > 0:
                scaled.interval = self.interval[0] * other, self.interval[1] * other
            return scaled
        if type(other) is not Size:
            return NotImplemented
        if len(self.terms) * len(other.terms) > 10 * _MAX_TERMS:
            raise _too_complex()
        terms: Terms = {}
        for left, a in self.terms.items():
            for right, b in other.terms.items():
                monomial = tuple(sorted(left + right))
                if len(monomial) > _MAX_DEGREE:
                    raise _too_complex()
                terms[monomial] = terms.get(monomial, 0) + a * b
        return from_terms({monomial: n for monomial, n in terms.items() if n})

    __rmul__ = __mul__

    def __pow__(self, exponent: int) -> Dim:
        if exponent < 0:
            raise ValueError("a size that is not yet known has no negative power")
        result: Dim = 1
        for _ in range(exponent):
            result *= self
        return result

    def __floordiv__(self, other: Dim) -> Dim:
        return floor_divide(self, other) if isinstance(other, int | Size) else NotImplemented

    def __rfloordiv__(self, other: Dim) -> Dim:
        return floor_divide(other, self)

    def __mod__(self, other: Dim) -> Dim:
        return self - other * (self // other)

    def __rmod__(self, other: Dim) -> Dim:
        return other - self * (other // self)


Dim: TypeAlias = int | Size
Shape: TypeAlias = tuple[Dim, ...]


def from_terms(terms: Terms) -> Dim:
    if len(terms) > _MAX_TERMS:
        raise _too_complex()
    if len(terms) > 1 or (terms and () not in terms):
        return Size(terms)
    return terms.get((), 0)


def terms_of(size: Dim) -> Terms:
    return size.terms if isinstance(size, Size) else {(): size} if size else {}


_NONE: frozenset[Atom] = frozenset()


def leaves(value: object) -> frozenset[Atom]:
    """The symbols and unknowns in a size, a condition or a tuple of them."""
    if not isinstance(value, tuple):
        return getattr(value, "leaves", _NONE)
    found = _NONE
    for item in value:
        if type(item) is Size:
            found |= item.leaves
        elif type(item) is not int and type(item) is not str:
            found |= leaves(item)
    return found


def unknowns(value: object) -> list[Unknown]:
    found = [leaf for leaf in leaves(value) if isinstance(leaf, Unknown)]
    found.sort()
    return found


def from_data(value: object) -> list[Symbol]:
    """The sizes in a value that depend on data."""
    return sorted(leaf for leaf in leaves(value) if type(leaf) is Symbol and leaf.home)


def may_be_zero(size: Dim) -> bool:
    """Whether an axis may be empty. One such as `H - 2` has a condition that rules this out."""
    if type(size) is not Size:
        return not size
    return bounds(size)[0] < 1 and any(type(s) is Symbol and not s.low for s in size.leaves)


def has_unknown(types: Iterable[tuple[Shape, object]]) -> bool:
    """Whether any of these (shape, dtype) pairs holds an unknown."""
    for shape, _ in types:
        for size in shape[::-1]:  # the batch comes first, and is seldom the one
            for leaf in size.leaves if type(size) is Size else ():
                if type(leaf) is not Symbol:
                    return True
    return False


def substitute(value: object, values: Mapping[Atom, Dim]) -> Any:
    """Replace leaves in a size, a condition or a tuple of them. Other values pass through."""
    if not isinstance(value, tuple):
        return value.substitute(values) if hasattr(value, "substitute") else value
    items = list(value)
    for index, item in enumerate(items):
        if type(item) is Size:
            items[index] = item.substitute(values)
        elif type(item) is not int and type(item) is not str:
            items[index] = substitute(item, values)
    return type(value)(items)


def bounds(size: Dim) -> tuple[int, int]:
    """An interval that holds every value of `size`."""
    if not isinstance(size, Size):
        return size, size
    if size.interval:
        return size.interval
    low = high = 0
    for monomial, coefficient in size.terms.items():
        least = most = coefficient
        for atom in monomial:
            corners = (least * atom.low, least * atom.high, most * atom.low, most * atom.high)
            least, most = min(corners), max(corners)
        low += least
        high += most
    size.interval = low, high
    return low, high


def floor_divide(top: Dim, bottom: Dim) -> Dim:
    if isinstance(bottom, Size):
        exact = quotient(top, bottom)
        return _floor(top, bottom) if exact is None else exact
    if not isinstance(top, Size):
        return top // bottom
    if bottom == 1:
        return top
    if bottom < 0:
        return floor_divide(-top, -bottom)
    whole: Terms = {}
    rest: Terms = {}
    for monomial, coefficient in top.terms.items():
        if coefficient % bottom == 0:
            whole[monomial] = coefficient // bottom
        elif monomial:
            rest[monomial] = coefficient
    carried, offset = divmod(top.terms.get((), 0), bottom)
    whole.pop((), None)
    outside = from_terms(whole) + carried
    if not rest:
        return outside
    common = gcd(bottom, *rest.values())
    inside = Size({monomial: n // common for monomial, n in rest.items()}) + offset // common
    bottom //= common
    for monomial, coefficient in terms_of(inside).items():
        # (a // m + b) // n == (a + m * b) // (m * n), which keeps chains of strides flat.
        if coefficient == 1 and (inner := constant_floor(monomial)):
            numerator, divisor = inner
            merged = numerator + divisor * (inside - monomial[0].size)
            return outside + floor_divide(merged, divisor * bottom)
    return outside + _floor(inside, bottom)


def constant_floor(monomial: Monomial) -> tuple[Dim, int] | None:
    """The operands of a monomial that is one floor with a constant divisor."""
    if len(monomial) == 1 and type(atom := monomial[0]) is Applied and atom.kind == "floor":
        numerator, divisor = atom.operands
        if isinstance(divisor, int):
            return numerator, divisor
    return None


def quotient(top: Dim, bottom: Size) -> Dim | None:
    """`top / bottom` if the polynomials divide without remainder."""

    def order(monomial: Monomial) -> tuple[int, Monomial]:
        return len(monomial), monomial[::-1]

    lead = max(bottom.terms, key=order)
    result: Dim = 0
    while terms := terms_of(top):
        monomial = max(terms, key=order)
        factors = list(monomial)
        for atom in lead:
            if atom not in factors:
                return None
            factors.remove(atom)
        coefficient, remainder = divmod(terms[monomial], bottom.terms[lead])
        if remainder:
            return None
        part = from_terms({tuple(factors): coefficient})
        result += part
        top -= part * bottom
    return result


def linear_in(size: Size, unknown: Atom) -> tuple[Dim, Dim] | None:
    """`(a, b)` if `size == a * unknown + b` and neither mentions the unknown."""
    factor: Terms = {}
    rest: Terms = {}
    for monomial, coefficient in size.terms.items():
        part = rest
        if unknown in monomial:
            place = monomial.index(unknown)
            part, monomial = factor, monomial[:place] + monomial[place + 1 :]
        for atom in monomial:
            if atom == unknown or (type(atom) is Applied and unknown in atom.leaves):
                return None
        part[monomial] = coefficient
    return from_terms(factor), from_terms(rest)


def maximum(a: Dim, b: Dim) -> Dim:
    return _extreme(a, b, max, maximum)


def minimum(a: Dim, b: Dim) -> Dim:
    return _extreme(a, b, min, minimum)


def _extreme(
    a: Dim, b: Dim, choose: Callable[[int, int], int], rebuild: Callable[[Dim, Dim], Dim]
) -> Dim:
    low, high = bounds(a - b)
    if low >= 0 or high <= 0:
        return a if (low >= 0) == (choose is max) else b
    (low_a, high_a), (low_b, high_b) = bounds(a), bounds(b)
    interval = choose(low_a, low_b), choose(high_a, high_b)
    return Applied(choose.__name__, rebuild, tuple(sorted((a, b), key=repr)), interval).size


def _floor(top: Dim, bottom: Dim) -> Dim:
    (low, high), (least, most) = bounds(top), bounds(bottom)
    least, most = max(least, 1), max(most, 1)  # a divisor is positive wherever the size exists
    interval = min(low // least, low // most), max(high // least, high // most)
    if interval[0] == interval[1]:
        return interval[0]
    return Applied("floor", floor_divide, (top, bottom), interval).size


def _too_complex() -> Exception:
    return error("E_LIMIT", "the formula of a size grew too large", None, "fix some of the sizes")
