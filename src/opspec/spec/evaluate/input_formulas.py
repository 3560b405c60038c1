"""An op's run-time sizes as formulas in the shapes of its own inputs, for its `forward`."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from opspec.spec.evaluate.evaluation import Evaluation
from opspec.spec.evaluate.evaluator import evaluator_of
from opspec.spec.op import Op
from opspec.symbolic.pack import each
from opspec.symbolic.size import (
    Applied,
    Atom,
    Dim,
    Shape,
    Size,
    Symbol,
    constant_floor,
    leaves,
    may_be_zero,
    quotient,
    substitute,
    terms_of,
    unknowns,
)
from opspec.symbolic.system import System


class InputFormulas(NamedTuple):
    """`outer` has the sizes that the inputs do not tell, by the symbols that stand for them."""

    values: dict[str, object]
    outer: dict[Symbol, Size]


def _standing_for(size: Size, name: str) -> Symbol:
    return Symbol(name, low=0 if may_be_zero(size) else 1)


class ShapeReader:
    """Writes sizes over symbols for the axes of some tensors, such as `x.shape[1]`."""

    def __init__(self) -> None:
        self.axes: dict[Dim, Size] = {}
        self._leaves: dict[Atom, Dim] = {}

    def add(self, tensor: str, shape: Shape) -> None:
        for axis, size in enumerate(shape):
            if isinstance(size, Size) and size not in self.axes:
                self.axes[size] = symbol = _standing_for(size, f"{tensor}.shape[{axis}]").size
                leaf, *others = size.leaves
                factor, offset = size.terms.get((leaf,), 0), size.terms.get((), 0)
                if factor and not others and size == factor * leaf.size + offset:
                    self._leaves.setdefault(leaf, (symbol - offset) // factor)

    def read(self, size: Dim) -> Dim | None:
        if size in self.axes:
            return self.axes[size]
        if (multiple := self._in_proportion(size)) is not None:
            return multiple
        if leaves(size) <= self._leaves.keys():
            found: Dim = substitute(size, self._leaves)
            return found
        total: Dim = 0
        for monomial, coefficient in terms_of(size).items():
            factors = [factor for atom in monomial if (factor := self._atom(atom)) is not None]
            if len(factors) < len(monomial):
                return None
            total += math.prod(factors, start=coefficient)
        return total

    def _in_proportion(self, size: Dim) -> Dim | None:
        """To an axis such as `2 * T - 3`. A way through `T` would not hold for a chunk of it."""
        for whole, axis in self.axes.items():
            if isinstance(whole, Size) and isinstance(size, Size) and whole.terms.get(()):
                if isinstance(parts := quotient(whole, size), int):
                    return axis // parts
                ratio = quotient(size, whole)
                if ratio is not None and (times := self.read(ratio)) is not None:
                    return axis * times
        return None

    def _atom(self, atom: Atom) -> Dim | None:
        if type(atom) is not Applied:
            return self._leaves.get(atom)
        for size, axis in self.axes.items():
            for monomial in terms_of(size):
                if len(monomial) == 1 and isinstance(offset := size - monomial[0].size, int):
                    found = _in_terms_of(atom, monomial[0], axis - offset)
                    if found is not None:
                        return found
        if atom.kind == "pick":
            return None
        operands = [self.read(operand) for operand in atom.operands]
        return None if None in operands else atom.rebuild(*operands)


def _in_terms_of(atom: Atom, other: Atom, value: Dim) -> Dim | None:
    """`atom`, given the `value` of `other`. Sizes fold `(H // 2) // 2` into `H // 4`."""
    if atom == other:
        return value
    outer, inner = constant_floor((atom,)), constant_floor((other,))
    if not (outer and inner) or outer[1] % inner[1]:
        return None
    shift = outer[0] - inner[0]
    if not isinstance(shift, int) or shift % inner[1]:
        return None
    return (value + shift // inner[1]) // (outer[1] // inner[1])


def input_formulas(
    op: Op,
    args: tuple[object, ...],
    ports: tuple[str, ...],
    shapes: Sequence[Shape],
    inferred: Mapping[str, object],
) -> InputFormulas:
    """The op's names, over symbols for its inputs' axes and for the `outer` sizes."""
    reader = ShapeReader()
    for position, (port, shape) in enumerate(zip(ports, shapes, strict=True)):
        is_variadic = op.spec.shape.inputs[-1].variadic and port == ports[-1]
        reader.add(f"{port}[{position - ports.index(port)}]" if is_variadic else port, shape)
    system, maker = System[None](), Evaluation(op.name, 0, {}, None)
    outer: dict[Size, Symbol] = {}
    sought: dict[Atom, Size] = {}

    def passed(size: Size) -> Size:
        return outer.setdefault(size, _standing_for(size, f"size{len(outer)}")).size

    def argument(value: object) -> object:
        if isinstance(value, tuple):
            return type(value)(map(argument, value))
        if not isinstance(value, Size):
            return value
        return found if (found := reader.read(value)) is not None else passed(value)

    def inferred_size(size: Dim) -> Dim:
        """The op's relations may yet tell it, as they do the one open size of a reshape."""
        if (found := reader.read(size)) is not None:
            return found
        assert isinstance(size, Size)
        (unknown,) = unknowns(maker.unknown("size", len(sought)))
        system.declare(unknown, False)
        sought[unknown] = size
        return unknown.size

    evaluator, own_args = evaluator_of(op), tuple(map(argument, args))
    given = {name: each(inferred_size, value) for name, value in inferred.items()}
    renamed = [tuple([reader.axes.get(size, size) for size in shape]) for shape in shapes]
    ev = evaluator.evaluate(own_args, ports, renamed, given=given)
    for need in ev.scope.needs:
        system.add(need, None)
    rest: dict[Atom, Dim] = {
        u: passed(size) for u, size in sought.items() if u not in system.values
    }
    values = evaluator.with_late_values(ev.env)
    return InputFormulas(
        {name: substitute(system.resolve(value), rest) for name, value in values.items()},
        {symbol: size for size, symbol in outer.items()},
    )
