"""Writes a small polynomial as a product, such as the sizes that flattening an image gives."""

from __future__ import annotations

from collections.abc import Iterator
from math import gcd, isqrt
from typing import NamedTuple

from opspec.symbolic.size import Atom, Dim, Size, quotient

_MAX_TERMS = 32


class Product(NamedTuple):
    """`coefficient * factors[0] * ... + offset`. Each factor is one atom, or a sum."""

    coefficient: int
    factors: list[Size]
    offset: int


def factored(size: Size) -> Product | None:
    """`size` as a product with a sum in it, if one is found. Not every factor is."""
    if not 1 < len(size.terms) <= _MAX_TERMS:
        return None
    whole = _product(size, 0)
    if len(whole.factors) == 1:
        for offset in dict.fromkeys(_offsets(size)):
            shifted = size - offset
            if isinstance(shifted, Size) and len((found := _product(shifted, offset)).factors) > 1:
                return found
    return whole if len(whole.factors) > 1 or abs(whole.coefficient) > 1 else None


def _product(size: Size, offset: int) -> Product:
    factors: list[Size] = []
    rest: Dim = size
    while isinstance(rest, Size):
        factor, rest = next(
            (candidate, other)
            for candidate in _candidates(rest)
            if (other := quotient(rest, candidate)) is not None
        )
        factors.append(factor)
    factors.sort(key=lambda factor: (sorted(factor.leaves), len(factor.terms)))
    if rest < 0:  # `10 - H` reads better than a minus sign before the product
        place = min(range(len(factors)), key=lambda index: min(factors[index].terms.values()))
        if min(factors[place].terms.values()) < 0:
            factors[place], rest = -factors[place], -rest
    return Product(rest, factors, offset)


def _candidates(size: Size) -> Iterator[Size]:
    """What may divide `size`, the simplest first. The last one does."""
    atoms = sorted(set(size.atoms()))
    yield from (atom.size for atom in atoms if all(atom in monomial for monomial in size.terms))
    for atom in atoms:
        powers = _leading_part(size, atom)
        degree = max(powers)
        if degree > 1:
            yield _linear_factor(atom, powers)
        if degree and len(powers) > 1:
            yield _primitive(Size({(atom,) * power: n for power, n in powers.items()}))
    yield _primitive(size)


def _leading_part(size: Size, atom: Atom) -> dict[int, int]:
    """By the power of `atom`, the coefficients of the terms with the most of the other atoms.

    A factor in `atom` alone divides this polynomial too.
    """
    parts: dict[tuple[Atom, ...], dict[int, int]] = {}
    for monomial, coefficient in size.terms.items():
        others = tuple([other for other in monomial if other != atom])
        parts.setdefault(others, {})[len(monomial) - len(others)] = coefficient
    return parts[max(parts, key=lambda others: (len(others), others))]


def _linear_factor(atom: Atom, powers: dict[int, int]) -> Size:
    """A factor, if the polynomial is a quadratic that has one, or a power of one."""
    degree = max(powers)
    a, b, c = [powers.get(degree - lower, 0) for lower in range(3)]
    root = isqrt(max(b * b - 4 * a * c, 0)) if degree == 2 else 0
    return _primitive(Size({key: n for key, n in {(atom,): degree * a, (): b + root}.items() if n}))


def _offsets(size: Size) -> Iterator[int]:
    """Constants that may have been added to a product, as a class token is to a grid."""
    constant = size.terms.get((), 0)
    for atom in sorted(set(size.atoms())):
        powers = _leading_part(size, atom)
        alone = size.terms.get((atom,), 0)
        if powers.get(1) and alone * powers.get(0, 0) % powers[1] == 0:
            yield constant - alone * powers.get(0, 0) // powers[1]


def _primitive(size: Size) -> Size:
    """Without the number that its terms share, and with its longest term positive."""
    first = max(size.terms, key=lambda monomial: (len(monomial), monomial))
    common = gcd(*size.terms.values()) * (1 if size.terms[first] > 0 else -1)
    return Size({monomial: n // common for monomial, n in size.terms.items()})
