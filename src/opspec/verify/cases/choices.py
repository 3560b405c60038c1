"""Named random choices, and the values that an argument is drawn from."""

from __future__ import annotations

import random
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache
from typing import Any, TypeVar

from opspec.ir.graph import Instance
from opspec.spec.format.arguments import ArgumentError, choices, limits
from opspec.spec.format.model.arguments import AXIS_TYPES
from opspec.spec.op import Op

BITS = 5
_FACES = 1 << BITS
LEFT_OUT = object()
_FLOATS = (0.5, 2.0, 0.125, 1.0, 3.0, 0.0, -0.75)
_AXES = (1, -1, 2, 0, -2, 3, -3)
_LARGE_DEFAULT = 16

Option = TypeVar("Option")


class Chooser:
    """A choice keeps its value until it is rerolled. Its first roll comes from `roll`, and 0
    means the first option, so that hypothesis can shrink a case towards the simplest. The
    arguments and sizes in `pinned` are not left to chance.
    """

    def __init__(self, roll: Callable[[], int], pinned: Mapping[str, Any] | None = None) -> None:
        self._roll, self.pinned = roll, pinned or {}
        self._faces: dict[tuple[str, *tuple[object, ...]], int] = {}

    def pick(self, options: Sequence[Option], subject: str, *detail: object) -> Option:
        name: tuple[str, *tuple[object, ...]] = (subject, *detail)
        if name not in self._faces:
            self._faces[name] = self._roll()
        return options[self._faces[name] * len(options) // _FACES]

    def reroll(self, subjects: Iterable[str]) -> None:
        """Change the choices about one of `subjects`, or about anything if there were none."""
        chance = random.Random(repr(self._faces))
        known = sorted({name[0] for name in self._faces})
        subject = chance.choice(sorted(set(subjects).intersection(known)) or known)
        for name in self._faces:
            if name[0] == subject:
                self._faces[name] = chance.randrange(_FACES)


def draw_argument(op: Op, name: str, chooser: Chooser, rank: int, length: int | None) -> Any:
    """A value, `LEFT_OUT`, or `None` for a size to fit. `length` is that of an `ints`, if known."""
    if name in chooser.pinned:
        return chooser.pinned[name]
    argument, samples = op.spec.args[name], op.spec.verify.samples.get(name)
    fitted = argument.binds and not (samples or argument.default_from or argument.choices)
    if fitted:
        return LEFT_OUT if argument.default is None else chooser.pick((LEFT_OUT, None), name)
    if op.index[name] not in op.required and not (argument.binds and not argument.default_from):
        # A large default makes a slow case, so it is kept only now and then.
        large = type(argument.default) is int and argument.default > _LARGE_DEFAULT
        chances = 6 if large or argument.variadic else 3
        if chooser.pick(range(chances), name) == 0:
            return LEFT_OUT
    values = values_of(op, name)
    if argument.type == "axes" and not samples and rank and not argument.choices:
        return _draw_axes(name, chooser, rank)
    if samples or argument.type not in ("ints", "floats"):
        return chooser.pick(values, name, "value") if values else LEFT_OUT
    words = [value for value in values if isinstance(value, str)]
    numbers = [value for value in values if not isinstance(value, str)]
    style = chooser.pick(("one", "each", "word" if words else "each", "order"), name, "style")
    if style == "word" or not numbers:
        return chooser.pick(words, name, "value") if words else LEFT_OUT
    if argument.length and (style == "one" or length is None):
        return chooser.pick(numbers, name, "value")
    if length is None:
        length = chooser.pick(
            (max(rank - 1, 1), 2, 1, max(rank - 1, 1), 3, 4, 6, rank), name, "count"
        )
    if style == "order" and length <= len(numbers):
        # Random values are hardly ever a permutation, which an order of axes must be.
        left = sorted(numbers)[:length]
        return tuple([left.pop(chooser.pick(range(len(left)), name, i)) for i in range(length)])
    return tuple([chooser.pick(numbers, name, index) for index in range(length)])


def _draw_axes(name: str, chooser: Chooser, rank: int) -> int | tuple[int, ...]:
    """One axis alone, or different ones in any order, each counted from either end."""
    count = chooser.pick((0, 2, 1, 0, 2, 3), name, "count")
    if not count:
        return chooser.pick(_AXES, name, "value")
    left = list(range(rank))
    axes = [left.pop(chooser.pick(range(len(left)), name, i)) for i in range(min(count, rank))]
    return tuple([chooser.pick((axis, axis - rank), name, i, "end") for i, axis in enumerate(axes)])


@cache
def values_of(op: Op, name: str) -> tuple[Any, ...]:
    """Small values and boundaries that the argument takes; for an `ints`, those of an element."""
    argument, validate = op.spec.args[name], op.validators[op.index[name]]
    if samples := op.spec.verify.samples.get(name):
        return samples
    low, high = limits(argument)
    found: list[object] = []
    if argument.type == "bool":
        found = [True, False] if argument.default is None else [not argument.default]
    elif argument.type in AXIS_TYPES:
        found = list(_AXES)
    elif argument.type == "number":
        found = [2, 0.5, 3, -1, 1.5, 0, 1, -0.75, *(n for n in (low, high) if n is not None)]
    elif argument.type in ("float", "floats"):
        start = low if argument.above is None else argument.above
        stop = high if argument.below is None else argument.below
        middle = [] if start is None or stop is None else [(start + stop) / 2]
        near = [end + step for end, step in ((start, 1), (stop, -1)) if end is not None]
        found = [*_FLOATS, *(float(n) for n in (low, high, *middle, *near) if n is not None)]
    elif argument.type in ("int", "ints"):
        least = low if argument.above is None else argument.above + 1
        found = [1, 2, 3, 0, -1, -2] if least is None else [int(least) + n for n in range(4)]
        found += [4, 6] if argument.type == "int" else []

    def valid(value: object) -> bool:
        try:
            return validate(value) is not None
        except ArgumentError:
            return False

    return tuple(filter(valid, dict.fromkeys([*choices(argument), *found])))


def can_be_redrawn(instance: Instance) -> bool:
    """Whether the call can be written outside its network: a `def` that it is given cannot."""
    op = instance.op
    return all(instance.given_args[n] in (None, *op.parts) for n in op.blocks)


def sampled_sizes(op: Op) -> dict[str, tuple[int, ...]]:
    """The samples that are for sizes and packs, not for arguments or inputs."""
    others = {*op.names, *op.input_dtypes}
    return {name: sizes for name, sizes in op.spec.verify.samples.items() if name not in others}


def options_of(op: Op) -> list[tuple[str, object]]:
    """The values that switch behaviour, and so must each be tried: flags, choices and samples."""
    return [
        (name, value)
        for name, argument in op.spec.args.items()
        if argument.type == "bool" or choices(argument) or name in op.spec.verify.samples
        for value in values_of(op, name)
        if argument.type == "bool" or value in op.spec.verify.samples.get(name, choices(argument))
    ]
