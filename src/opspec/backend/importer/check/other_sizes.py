"""Compares at other sizes, and finds which of the capture's assumptions the network must state.

Most of torch's guards are about how memory is laid out, and change no value. Some are the
module's own choices, such as `if length > window`. Running both where a guard fails tells which.
"""

from __future__ import annotations

import itertools
import math
import re
from collections.abc import Callable, Iterator, Mapping
from functools import cached_property

from opspec.backend.importer.capture.examples import Sizes
from opspec.backend.importer.check.comparison import Comparison
from opspec.backend.importer.check.other_values import variations
from opspec.backend.importer.convert.sizes import Condition
from opspec.backend.importer.places import is_users, span_in_trace
from opspec.backend.model.block import Network
from opspec.symbolic.show import compiled, predicate
from opspec.symbolic.size import Symbol

_NEAR = 70  # how far each way to look for sizes at which a guard fails
_GRID = 20_000  # how many combinations to look at
_AFFORDABLE = 1e9  # multiply-adds, or this many times the example's:
_TIMES_THE_EXAMPLE = 3
_PER_VALUE = 100
_UNREACHABLE = 2**31 - 1  # a guard with such a number is about how a kernel counts
_REFUSED = "the original refuses such sizes"
# The functions in which torch asks only to choose a layout or a kernel.
_ABOUT_MEMORY = re.compile(r"in \w*(contig|stride|format|channels_last|dense|conv|view|fold)\w*$")


class MismatchError(Exception):
    """The two differ at sizes that no guard rules out."""


class OtherSizes:
    """`captured` has the sizes of the capture, and `guards` what it assumed, and where.

    `is_same_at` captures again, at sizes that are too large to run, and compares the calls.
    """

    def __init__(
        self,
        comparison: Comparison,
        model: Network,
        captured: Sizes,
        guards: Mapping[Condition, str],
        is_same_at: Callable[[Sizes], bool],
    ) -> None:
        self._is_same_at = is_same_at
        self._comparison, self._model, self._captured = comparison, model, dict(captured)
        # Torch takes every run-time size to be 2 or more, and records no guard for it.
        self._guards = {Condition(name, ">=", "2"): "" for name in captured} | dict(guards)
        self._symbols = [Symbol(name) for name in captured]
        self._holds = predicate([r.condition for r in model.plan.requirements], self._symbols)
        self._verdicts: dict[tuple[int, ...], str | None] = {}
        self._needed: list[Condition] = []

    def conditions(self) -> list[Condition]:
        """Raises `MismatchError`."""
        by_origin = sorted(self._guards, key=lambda guard: not self._is_chosen(guard))
        for guard in by_origin:
            if max(_numbers_in(guard), default=0) < _UNREACHABLE and self._matters(guard):
                self._needed.append(guard)
        sizes = self._ordinary()
        if not self._verdicts:  # a module that keeps state in Python shows it on its second run
            self._verdict(sizes)
        self._verdicts.pop(tuple(sizes.values()), None)
        if not self._accepts(sizes) or self._verdict(sizes) == _REFUSED:
            sizes = self._captured  # the other values and weights must still be seen
        if (how := self._verdict(sizes)) not in (None, _REFUSED):
            values = ", ".join(f"{name} = {size}" for name, size in sizes.items())
            raise MismatchError(f"{f'where {values}' if sizes else 'on other values'}, {how}")
        return self._needed

    def _is_chosen(self, guard: Condition) -> bool:
        """Whether the module's own code asked."""
        span = span_in_trace(self._guards[guard])
        return span is not None and is_users(span.file)

    def _matters(self, guard: Condition) -> bool:
        may_matter = self._is_chosen(guard) or not _ABOUT_MEMORY.search(self._guards[guard])
        wanted = 3 if may_matter else 1
        tried = [dict(zip(self._captured, key, strict=True)) for key in self._verdicts]
        seen = [sizes for sizes in tried if not guard.holds(sizes) and self._accepts(sizes)]
        if len(seen) < wanted and all(self._cost(sizes) <= self._budget for sizes in seen):
            failing = sorted(self._where_it_fails(guard), key=self._cost)
            cheap = [sizes for sizes in failing if self._cost(sizes) <= self._budget]
            if failing and not cheap:
                # Not the very first: on the border, torch may take the size for a constant.
                sizes = failing[min(3, len(failing) - 1)]
                if may_matter and self._is_same_at(sizes):
                    self._verdicts[tuple(sizes.values())] = None
                    return False
                return may_matter
            seen += [cheap[min(place, len(cheap) - 1)] for place in (0, 1, 7)[:wanted] if cheap]
        return any(self._differs(guard, sizes) for sizes in seen)

    def _differs(self, guard: Condition, sizes: Sizes) -> bool:
        """The original may refuse only the other sizes, as when they cut a length off."""
        if self._verdict(sizes) == _REFUSED:
            nearer = self._captured | {name: sizes[name] for name in self._names_in(guard)}
            sizes = nearer if self._accepts(nearer) else sizes
        return bool(self._verdict(sizes))

    def _names_in(self, guard: Condition) -> list[str]:
        return [name for name in self._captured if re.search(rf"\b{name}\b", str(guard))]

    def _where_it_fails(self, guard: Condition) -> Iterator[dict[str, int]]:
        """With the sizes in it changed, and the others as small as they may be."""
        numbers = _numbers_in(guard)
        names = self._names_in(guard)
        base = self._smallest | {name: self._captured[name] for name in names}
        for moved in [[name] for name in names] + ([names] if names[1:] else []):
            size = self._captured[moved[0]]
            near = {*range(size - _NEAR, size + _NEAR), *range(_NEAR), *self._captured.values()}
            far = {
                n * times + more
                for n in (*numbers, size)
                for times in (1, 2)
                for more in (-1, 0, 1, 7)
            }
            far |= {size * 2**power for power in range(12)}
            for value in sorted(value for value in near | far if value > 0):
                sizes = base | dict.fromkeys(moved, value)
                if not guard.holds(sizes) and self._accepts(sizes):
                    yield sizes
        if names[1:] and self._is_chosen(guard):  # as for `H * W == 196`
            side = range(2, round(_GRID ** (1 / len(names))))
            for values in itertools.product(side, repeat=len(names)):
                sizes = base | dict(zip(names, values, strict=True))
                if not guard.holds(sizes) and self._accepts(sizes):
                    yield sizes

    @cached_property
    def _smallest(self) -> dict[str, int]:
        """Small sizes at which every guard holds, and which differ from each other."""
        sizes = dict(self._captured)
        for name, size in self._captured.items():
            options = (sizes | {name: n} for n in range(2, size) if n not in sizes.values())
            fitting = (
                o for o in options if self._accepts(o) and all(g.holds(o) for g in self._guards)
            )
            sizes = next(fitting, sizes)
        return sizes

    def _ordinary(self) -> dict[str, int]:
        """Sizes that are all above the smallest ones, or else as many of them as can be."""
        sizes = dict(self._smallest)
        for name, size in reversed(self._smallest.items()):
            taken = {self._captured[name], *sizes.values()}
            options = (sizes | {name: n} for n in range(size, size + 4 * _NEAR) if n not in taken)
            sizes = next((option for option in options if self._accepts(option)), sizes)
        return sizes

    def _accepts(self, sizes: Sizes) -> bool:
        is_allowed = self._holds(*sizes.values()) and all(c.holds(sizes) for c in self._needed)
        return bool(is_allowed) and self._comparison.example.shapes_at(sizes) is not None

    def _verdict(self, sizes: Sizes) -> str | None:
        """How the two differ there, if they do. The original may refuse values that we made up."""
        key = tuple(sizes.values())
        if key not in self._verdicts:
            comparison = self._comparison
            for inputs in variations(comparison.example.at(sizes)):
                try:
                    expected = comparison.original(inputs)
                except Exception:
                    continue
                self._verdicts[key] = comparison.differs(self._model, inputs, expected)
                break
            else:
                self._verdicts[key] = _REFUSED
        return self._verdicts[key]

    def _cost(self, sizes: Sizes) -> float:
        return float(self._work(*sizes.values()))

    @cached_property
    def _work(self) -> Callable[..., int]:
        plan = self._model.plan
        shapes = [
            shape for graph in {n.graph for n in plan.walk()} for shape, _ in graph.types.values()
        ]
        moved = _PER_VALUE * sum(map(math.prod, shapes))
        return compiled(plan.at_most((plan.macs_formula or 0) + moved), self._symbols)

    @cached_property
    def _budget(self) -> float:
        return max(_AFFORDABLE, _TIMES_THE_EXAMPLE * self._cost(self._captured))


def _numbers_in(guard: Condition) -> list[int]:
    return [int(number) for number in re.findall(r"\b\d+", str(guard))]
