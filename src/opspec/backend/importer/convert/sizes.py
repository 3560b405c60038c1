"""Writes torch's symbolic sizes, and its conditions on them, in the contract's names."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from fractions import Fraction
from typing import Any

import sympy
from attrs import frozen

from opspec.backend.importer.capture.examples import Sizes, evaluated
from opspec.backend.importer.program import Formula
from opspec.backend.importer.rules.proposal import SYMBOLIC, DeclinedError, Worked

_SUM, _PRODUCT, _ATOM = range(3)  # how tightly a text holds together
_DIVISIONS = {"FloorDiv": "//", "CleanDiv": "//", "Mod": "%", "PythonMod": "%"}
_ROUNDED_DOWN = ("FloorToInt", "TruncToInt")
_MOST_DENOMINATOR = 4096


@frozen
class Condition:
    """`left` and `right` are formulas or numbers, as text."""

    left: str
    sign: str
    right: str

    def __str__(self) -> str:
        return f"{self.left} {self.sign} {self.right}"

    def holds(self, sizes: Sizes) -> bool:
        try:
            return bool(evaluated(str(self), sizes))
        except ZeroDivisionError:
            return False


class SizeWriter:
    """`axes` has the contract's text for the symbol on each axis of an input."""

    def __init__(self, axes: Mapping[Any, str]) -> None:
        self._axes = axes

    def size(self, value: Any) -> int | float | Formula:
        """Raises `DeclinedError` for one that networks cannot compute."""
        if not isinstance(value, SYMBOLIC):
            return value.formula if isinstance(value, Worked) else value
        formula = value.node.expr
        if formula.is_number:
            return int(formula) if formula.is_integer else float(formula)
        if not formula.is_integer:
            formula, divisor = self._fraction(formula)
            if divisor != 1:
                raise DeclinedError("it takes a fraction of a run-time size")
        return Formula(self._text(formula)[0])

    def conditions(self, guard: Any, sizes: Sizes) -> Iterator[Condition]:
        """Comparisons that hold at `sizes`, and together imply one of torch's guards."""
        kind = type(guard).__name__
        if kind == "And":
            for part in guard.args:
                yield from self.conditions(part, sizes)
        elif kind == "Or":
            options = [list(self.conditions(part, sizes)) for part in guard.args]
            yield from next((o for o in options if all(c.holds(sizes) for c in o)), ())
        elif guard.is_Relational:
            (left, under), (right, over) = map(self._fraction, guard.args)
            yield Condition(self._text(left * over)[0], guard.rel_op, self._text(right * under)[0])
        elif guard.free_symbols:
            raise DeclinedError(f"`{guard}` is no comparison")

    def _text(self, formula: Any) -> tuple[str, int]:
        kind, parts = type(formula).__name__, formula.args
        if formula.is_Integer:
            return str(formula), _ATOM if formula >= 0 else _SUM
        if formula.is_Symbol:
            if formula not in self._axes:
                raise DeclinedError("it takes a number that depends on a tensor's values")
            return self._axes[formula], _ATOM if self._axes[formula].isidentifier() else _SUM
        if formula.is_Add:
            terms = sorted(parts, key=lambda t: (t.could_extract_minus_sign(), t.is_number))
            text = self._text(terms[0])[0]
            for term in terms[1:]:
                is_taken = term.could_extract_minus_sign()
                text += (
                    f" - {self._in(-term, _PRODUCT)}"
                    if is_taken
                    else f" + {self._in(term, _PRODUCT)}"
                )
            return text, _SUM
        if formula.is_Mul:
            if formula.could_extract_minus_sign():
                return f"0 - {self._in(-formula, _PRODUCT)}", _SUM
            return " * ".join(self._in(part, _ATOM) for part in parts), _PRODUCT
        if kind in ("Pow", "PowByNatural") and parts[1].is_Integer and parts[1] > 0:
            return " * ".join([self._in(parts[0], _ATOM)] * int(parts[1])), _PRODUCT
        if kind in _DIVISIONS:
            return self._divided(parts[0], _DIVISIONS[kind], parts[1])
        if kind in ("Max", "Min"):
            return f"{kind.lower()}({', '.join(self._text(part)[0] for part in parts)})", _ATOM
        if kind in (*_ROUNDED_DOWN, "CeilToInt"):
            top, bottom = self._fraction(parts[0])
            return self._divided(top if kind in _ROUNDED_DOWN else top + bottom - 1, "//", bottom)
        raise DeclinedError("it computes from a run-time size what whole numbers cannot")

    def _in(self, formula: Any, level: int) -> str:
        text, own = self._text(formula)
        return text if own >= level else f"({text})"

    def _divided(self, top: Any, sign: str, bottom: Any) -> tuple[str, int]:
        if bottom == 1 and sign == "//":
            return self._text(top)
        return f"{self._in(top, _PRODUCT)} {sign} {self._in(bottom, _ATOM)}", _PRODUCT

    def _fraction(self, formula: Any) -> tuple[Any, Any]:
        """A float's formula as two whole ones."""
        kind, one = type(formula).__name__, sympy.S.One
        if formula.is_integer:
            return formula, one
        if formula.is_number:
            share = Fraction(float(formula)).limit_denominator(_MOST_DENOMINATOR)
            if float(share) == float(formula):
                return share.numerator * one, share.denominator * one
        parts = [self._fraction(part) for part in formula.args]
        if kind == "ToFloat":
            return parts[0]
        if kind in ("IntTrueDiv", "FloatTrueDiv"):
            return parts[0][0] * parts[1][1], parts[0][1] * parts[1][0]
        if formula.is_Mul or formula.is_Add:
            top, bottom = parts[0]
            for other, under in parts[1:]:
                top = top * other if formula.is_Mul else top * under + other * bottom
                bottom = bottom * under
            return top, bottom
        raise DeclinedError("it computes from a run-time size what whole numbers cannot")
