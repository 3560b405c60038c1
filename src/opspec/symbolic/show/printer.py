"""Prints sizes and conditions, and compiles what it prints."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import lru_cache
from math import gcd, lcm, prod
from typing import Any

from opspec.symbolic.condition import (
    Comparison,
    Condition,
    Junction,
    all_of,
    as_remainder,
    sides,
)
from opspec.symbolic.show.factor import Product, factored
from opspec.symbolic.size import Applied, Atom, Dim, Monomial, Size, Symbol, Unknown


class _Printer:
    """Prints leaves by their names; with `code`, as the Python expressions given there."""

    def __init__(self, code: Mapping[str, str] | None = None) -> None:
        self.code = code
        self._sizes: dict[Size, str] = {}  # each spelling of a size prints those inside it again

    def value(self, value: object) -> str:
        if isinstance(value, Size):
            return self.size(value)
        if isinstance(value, Comparison):
            return self.comparison(value)
        if isinstance(value, Junction):
            parts = [(self.value(part), isinstance(part, Junction)) for part in value.parts]
            return f" {value.word} ".join(f"({text})" if nested else text for text, nested in parts)
        if isinstance(value, tuple):
            items = [self.value(item) for item in value]
            if self.code is None:
                return f"[{', '.join(items)}]"
            return f"({''.join(f'{item}, ' for item in items)})"
        return repr(value)

    def comparison(self, condition: Comparison) -> str:
        if remainder := as_remainder(condition):
            size, modulus, rest = remainder
            return f"{self.operand(size)} % {modulus} {condition.sign} {rest}"
        left, right = sides(condition.size)
        sign = condition.sign
        if isinstance(left, int):
            left, right, sign = right, left, "<=" if sign == ">=" else sign
        return f"{self.value(left)} {sign} {self.value(right)}"

    def size(self, size: Size) -> str:
        """For people, as a product unless that is longer."""
        if self.code is not None or len(size.terms) == 1:
            return self.sum(size)
        if size not in self._sizes:
            product = factored(size)
            spellings = [self.product(product)] if product else []
            self._sizes[size] = min([*spellings, self.sum(size)], key=len)
        return self._sizes[size]

    def product(self, product: Product) -> str:
        steps = [_step(factor) for factor in product.factors]
        coefficient, left = _share(abs(product.coefficient), steps)
        parts = [str(coefficient)] if coefficient != 1 else []
        for factor, step, kept in zip(product.factors, steps, left, strict=True):
            text = self.sum(Size({key: n * (step // kept) for key, n in factor.terms.items()}))
            parts.append(f"({text})" if " " in text else text)
        text = " * ".join(parts)
        text = text if product.coefficient > 0 else f"-({text})"
        sign = "+" if product.offset > 0 else "-"
        return f"{text} {sign} {abs(product.offset)}" if product.offset else text

    def sum(self, size: Size) -> str:
        text = ""
        order = sorted(size.terms.items(), key=lambda t: (t[1] < 0, -len(t[0]), t[0]))
        for monomial, coefficient in order:
            term = self.term(monomial, abs(coefficient))
            if text:
                text += f" {'+' if coefficient > 0 else '-'} {term}"
            else:
                text = term if coefficient > 0 else f"-({term})"
        return text

    def term(self, monomial: Monomial, coefficient: int) -> str:
        coefficient, steps = _share(coefficient, _steps(monomial))
        factors = [self.atom(atom, step) for atom, step in zip(monomial, steps, strict=True)]
        if coefficient != 1 or not factors:
            factors.insert(0, (str(coefficient), False))
        alone = len(factors) == 1
        return " * ".join(f"({text})" if loose and not alone else text for text, loose in factors)

    def atom(self, atom: Atom, step: int) -> tuple[str, bool]:
        """The text of a factor, and whether a product must bracket it."""
        if isinstance(atom, Symbol):
            name = atom.name if self.code is None else self.code[atom.name]
            divide = "/" if self.code is None else "//"
            return (name, False) if step == 1 else (f"{name} {divide} {step}", True)
        if isinstance(atom, Unknown):
            return atom.label if self.code is None else self.code[atom], False
        assert isinstance(atom, Applied)
        if atom.kind == "floor":
            return " // ".join(map(self.operand, atom.operands)), True
        parts = [self.value(operand) for operand in atom.operands]
        if atom.kind == "pick":
            return f"({parts[1]} if {parts[0]} else {parts[2]})", False
        return f"{atom.kind}({', '.join(parts)})", False

    def operand(self, size: Dim) -> str:
        text = self.value(size)
        return f"({text})" if " " in text else text


def _steps(monomial: Monomial) -> list[int]:
    return [atom.step if isinstance(atom, Symbol) else 1 for atom in monomial]


def _step(size: Size) -> int:
    """The least multiple of `size` that prints with no `/`."""
    return lcm(*[prod(_share(abs(n), _steps(monomial))[1]) for monomial, n in size.terms.items()])


def _share(coefficient: int, steps: list[int]) -> tuple[int, list[int]]:
    """Cancel a coefficient against the symbols' steps, evenly: `(H / 8) * (W / 8)`."""
    steps = list(steps)
    while shared := [i for i, step in enumerate(steps) if gcd(step, coefficient) > 1]:
        index = max(shared, key=steps.__getitem__)
        common = gcd(steps[index], coefficient)
        factor = next((n for n in range(2, min(common, 100)) if common % n == 0), common)
        steps[index] //= factor
        coefficient //= factor
    return coefficient, steps


def show(value: object) -> str:
    """A size, a condition, a shape or a constant as people read it."""
    return _Printer().value(value)


def as_python(value: object, code: Mapping[str, str]) -> str:
    """Python source for a value. `code` maps symbols' names, and unknowns, to expressions."""
    return _Printer(code).value(value)


def compiled(value: object, variables: Sequence[Atom]) -> Callable[..., Any]:
    """A fast function for a size or a condition, from the values of `variables` in order.

    It gives `False` where the formula would divide by zero.
    """
    code = {
        atom.name if isinstance(atom, Symbol) else atom: (
            f"({atom.step} * v{index})" if isinstance(atom, Symbol) else f"v{index}"
        )
        for index, atom in enumerate(variables)
    }
    names = ", ".join(f"v{index}" for index in range(len(variables)))
    # The source holds only integers, operators and the names made above.
    source = f"def f({names}):\n try: return {as_python(value, code)}\n except Zero: return False"
    made: dict[str, Any] = {"Zero": ZeroDivisionError}
    exec(source, made)
    function: Callable[..., object] = made["f"]
    return function


def predicate(conditions: Iterable[Condition], variables: Sequence[Atom]) -> Callable[..., bool]:
    """A fast test of whether values of `variables`, given in order, meet the conditions."""
    return compiled(all_of(conditions), variables)


_formula = lru_cache(maxsize=1024)(show)  # the same few sizes are in nearly every shape


def plain(value: object) -> Any:
    """A value as users get it: tuples are plain, and a run-time size is its formula."""
    if isinstance(value, tuple):
        return tuple([item if type(item) is int else plain(item) for item in value])
    return _formula(value) if isinstance(value, Size) else value
