"""Arguments that name axes, such as `b c (h p) w -> b h w (c p)` or `bij,bjk->bik`."""

from __future__ import annotations

import math
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import lru_cache

from opspec.symbolic.condition import equal
from opspec.symbolic.pack import Pack, RankError
from opspec.symbolic.scope import Scope
from opspec.symbolic.size import Dim, Shape, leaves

# One side's tensor: for each of its axes, the names of the factors. `1` has none.
Operand = tuple[tuple[str, ...], ...]
Shapes = Sequence[Shape | None]
GivenSizes = Iterable[tuple[str, Dim]] | None
_REST = "..."
_MAX_LENGTH = 500
_TOKEN = r"\.\.\.|[^\W\d]\w*"
_OPERAND = re.compile(rf"(?:\s*+(?>{_TOKEN}|1\b|\((?:\s*+(?>{_TOKEN}))*+\s*\)))*+\s*")


@lru_cache(maxsize=256)
def parse_equation(text: str) -> tuple[Operand, ...]:
    """The inputs, then the output. Raises `ValueError` with the rest of a sentence."""
    left, arrow, right = text.partition("->")
    parts = [part.strip() for part in (*left.split(","), right)]
    if not arrow or len(text) > _MAX_LENGTH or not all(map(_OPERAND.fullmatch, parts)):
        raise ValueError("must name each axis on both sides of `->`, as in 'b (h d) -> b h d'")
    if not re.search(r"[\s(\d_]", "".join(parts)):  # with no spaces, each letter is an axis
        parts = [" ".join(re.findall(r"\.\.\.|\w", part)) for part in parts]
    operands = tuple(
        tuple(tuple(re.findall(_TOKEN, axis)) for axis in re.findall(rf"\(.*?\)|{_TOKEN}|1", part))
        for part in parts
    )
    known = {name for operand in operands[:-1] for name in _flat(operand)}
    for name, count in Counter(_flat(operands[-1])).items():
        if count > 1 or name not in known:
            raise ValueError(f"has `{name}` {'twice' if count > 1 else 'only'} on the right")
    for operand in operands[:-1]:
        if _flat(operand).count(_REST) != int((_REST,) in operand):
            raise ValueError("may have `...` once in an input, outside brackets")
    return operands


def _flat(operand: Operand) -> list[str]:
    return [name for axis in operand for name in axis]


def _fitted(text: str, shapes: Shapes) -> list[Operand]:
    """The operands, with `...` written out for these shapes. An absent shape is `None`."""
    *inputs, _ = operands = parse_equation(text)
    ranks = [len(shape) for shape in shapes if shape is not None]
    if len(ranks) != len(inputs):
        raise RankError(f"'{text}' is for {len(inputs)} tensors, not {len(ranks)}")
    pairs = list(zip(inputs, ranks, strict=True))
    spare = max([0, *(rank - len(operand) + 1 for operand, rank in pairs if (_REST,) in operand)])
    rest = tuple(f"...{index}" for index in range(spare))

    def written_out(axis: tuple[str, ...]) -> list[tuple[str, ...]]:
        names = tuple(part for name in axis for part in (rest if name == _REST else [name]))
        return [(name,) for name in names] if axis == (_REST,) else [names]

    fitted = [tuple(new for axis in operand for new in written_out(axis)) for operand in operands]
    for operand, rank in zip(fitted, ranks, strict=False):
        if len(operand) != rank:
            raise RankError(f"'{text}' names {len(operand)} axes of a tensor that has {rank}")
    return fitted


def open_names(equation: str, shapes: Shapes, given: GivenSizes = None) -> Pack:
    """The names whose sizes the shapes and `given` leave open: in a bracket, all but the last."""
    known, names = {name for name, _ in given or ()}, []
    for axis in [axis for operand in _fitted(equation, shapes)[:-1] for axis in operand]:
        names += [name for name in dict.fromkeys(axis) if name not in known][:-1]
        known.update(axis)
    return Pack(names)


def _solve(
    scope: Scope, text: str, shapes: Shapes, given: GivenSizes, more: Shape
) -> dict[str, Dim]:
    """The size of each name, in the order of first use. `more` are those of the `open_names`."""
    *inputs, _ = _fitted(text, shapes)
    names = [name for operand in inputs for name in _flat(operand)]
    sizes: dict[str, Dim] = dict(given or ())
    sizes.update(zip(open_names(text, shapes, given) if more else (), more, strict=False))
    if strangers := sizes.keys() - set(names):
        raise RankError(f"a size is given for `{min(strangers)}`, which is not in '{text}'")
    for operand, shape in zip(inputs, [s for s in shapes if s is not None], strict=True):
        for axis, size in zip(operand, shape, strict=True):
            missing = [name for name in axis if name not in sizes]
            known = math.prod([sizes[name] for name in axis if name in sizes])
            written = f"`{' '.join(axis) or 1}`"
            if len(missing) > 1:
                raise RankError(f"{written} needs the sizes of all its names but one, as keywords")
            if missing:
                template = f"{{0}} must divide {{1}}, the size of {written}"
                sizes[missing[0]] = scope.divide(size, known, template)
            else:
                template = f"{written} stands for {{0}}, but its axis has {{1}}"
                scope.require(equal(known, size), template, known, size)
    return {name: sizes[name] for name in names}


def axis_sizes(
    scope: Scope, equation: str, shapes: Shapes, given: GivenSizes = None, more: Shape = ()
) -> Pack:
    """The size of each name in an equation, in the order of first use."""
    return Pack(_solve(scope, equation, shapes, given, more).values())


def axis_numbers(equation: str, shapes: Shapes) -> Pack:
    """For each input of an equation and then its output, its names as positions in `axis_sizes`."""
    operands = [_flat(operand) for operand in _fitted(equation, shapes)]
    order = list(dict.fromkeys(name for operand in operands for name in operand))
    return Pack([Pack(map(order.index, operand)) for operand in operands])


def regrouped(
    scope: Scope, equation: str, shapes: Shapes, given: GivenSizes = None, more: Shape = ()
) -> Pack:
    """The shape on the right of an equation."""
    sizes = _solve(scope, equation, shapes, given, more)
    return Pack([math.prod([sizes[n] for n in axis]) for axis in _fitted(equation, shapes)[-1]])


def among(scope: Scope, items: Pack, others: Pack, keep: bool = True) -> Pack:
    """The distinct items that are in `others`; with `keep=False`, those that are not."""
    if leaves((items, others)):
        scope.branches += 1
    return Pack([item for item in dict.fromkeys(items) if (item in others) == keep])
