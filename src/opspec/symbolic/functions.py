"""The functions and comparisons that a spec's expressions may use."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from functools import reduce
from typing import Any, TypeAlias

from opspec.base.diagnostics import counted
from opspec.symbolic.condition import Truth, above, all_of, any_of, at_least, equal, negate
from opspec.symbolic.equation import among, axis_numbers, axis_sizes, open_names, regrouped
from opspec.symbolic.pack import Pack, RankError, beside, each, subscript
from opspec.symbolic.scope import Scope
from opspec.symbolic.size import Dim, Size, leaves, maximum, minimum, unknowns

Axes: TypeAlias = int | tuple[int, ...]


def window(
    scope: Scope,
    size: Dim | Pack,
    kernel: Dim | Pack,
    stride: Dim | Pack = 1,
    padding: Dim | Pack = 0,
    dilation: Dim | Pack = 1,
    ceil_mode: Truth = False,
    extra: Dim | Pack = 0,
) -> Dim | Pack:
    """How many places a sliding window takes. `padding` is on both ends, `extra` on the last."""

    def places(size: Dim, kernel: Dim, stride: Dim, padding: Dim, dilation: Dim, extra: Dim) -> Dim:
        span, added = dilation * (kernel - 1) + 1, 2 * padding + extra
        slack = added - span
        if ceil_mode is not False:
            # A last, partial window counts only if it starts before the input ends.
            floor, ceiling = slack, minimum(slack + stride - 1, maximum(padding - 1, slack))
            slack = scope.branch(ceil_mode, lambda: ceiling, lambda: floor)
        reach = size + slack
        scope.require(
            at_least(reach, 0),
            "its window spans {0}, but the axis has only {1}"
            + (", and {2} of padding" if added else ""),
            span,
            size,
            added,
        )
        return reach // stride + 1

    return each(places, size, kernel, stride, padding, dilation, extra)


def broadcast(scope: Scope, *shapes: tuple[Dim, ...]) -> Pack:
    """The shape that `shapes` broadcast to, aligned on their last axes."""

    def merge(a: Dim, b: Dim) -> Dim:
        if a == b or a == 1 or b == 1:
            return b if a == 1 else a
        # Only a fixed 1 stretches: a run-time size that happens to be 1 does not.
        ones = [equal(size, 1) for size in (a, b) if unknowns(size)]
        scope.require(any_of((equal(a, b), *ones)), "sizes {0} and {1} do not broadcast", a, b)
        return a if not unknowns(a) else b if not unknowns(b) else maximum(a, b)

    rank = max(map(len, shapes))
    aligned = [(1,) * (rank - len(shape)) + tuple(shape) for shape in shapes]
    return Pack([reduce(merge, sizes) for sizes in zip(*aligned, strict=True)])


def expanded(scope: Scope, shape: tuple[Dim, ...], sizes: tuple[Dim, ...]) -> Pack:
    """`sizes`, which `shape` must stretch to. A -1 among them stands for the size in `shape`."""
    added = len(sizes) - len(shape)
    axes = counted(len(shape), "axis", "axes")
    if added < 0:
        raise RankError(f"it needs a size for each of its input's {axes}, but has {len(sizes)}")
    if -1 in sizes[:added]:
        raise RankError(f"a -1 keeps one of the input's {axes}, so it cannot stand for a new one")

    def stretch(size: Dim, wanted: Dim) -> Dim:
        if wanted != -1 and size != 1:
            ones = [equal(size, 1)] if unknowns(size) else []
            holds = any_of((equal(size, wanted), *ones))
            scope.require(holds, "only a size of 1 stretches, so {0} cannot be {1}", size, wanted)
        return size if wanted == -1 else wanted

    return Pack([*sizes[:added], *map(stretch, shape, sizes[added:])])


def replaced(shape: tuple[Dim, ...], axis: int, size: Dim) -> Pack:
    """The shape with another size on one axis. A shape with no axes stays as it is."""
    return Pack([size if i == axis else n for i, n in enumerate(shape)])


def moved(shape: tuple[Dim, ...], source: Axes, destination: Axes) -> Pack:
    """The shape with the axes `source` at the places `destination`, and the rest in their order."""
    places, axes = _listed(destination), _listed(source)
    if len(places) != len(axes):
        raise RankError(f"{counted(len(axes), 'axis', 'axes')} cannot go to {len(places)} places")
    arriving, rest = dict(zip(places, axes, strict=True)), list(reduced(shape, axes))
    return Pack([shape[arriving[i]] if i in arriving else rest.pop(0) for i in range(len(shape))])


def _listed(axes: Axes) -> tuple[int, ...]:
    return axes if isinstance(axes, tuple) else (axes,)


def reduced(shape: tuple[Dim, ...], axes: Axes | None, keep: Truth = False) -> Pack:
    """The shape without these axes, or with `keep`, with 1 in their places. `None` is all axes."""
    if axes is None or not shape:
        return Pack([1] * len(shape) if keep else [])
    gone = subscript(Pack(range(len(shape))), _listed(axes))
    assert isinstance(gone, Pack)
    return Pack([1 if i in gone else n for i, n in enumerate(shape) if keep or i not in gone])


def _extreme(
    symbolic: Callable[[Dim, Dim], Dim], native: Callable[[int, int], int]
) -> Callable[..., object]:
    def of_two(a: Dim, b: Dim) -> Dim:
        return symbolic(a, b) if type(a) is Size or type(b) is Size else native(a, b)

    def extreme(*values: Any) -> object:
        if len(values) == 1:
            return reduce(of_two, values[0])
        return reduce(lambda a, b: each(of_two, a, b), values)

    return extreme


def _for_all(compare: Callable[[Dim, Dim], Truth]) -> Callable[[object, object], Truth]:
    def holds(a: Any, b: Any) -> Truth:
        if isinstance(a, tuple):
            return all_of(map(compare, a, beside(a, b)))
        return all_of(map(compare, beside(b, a), b)) if isinstance(b, tuple) else compare(a, b)

    return holds


_all_equal = _for_all(equal)
all_at_least = _for_all(at_least)
all_above = _for_all(above)


def same(a: object, b: object) -> Truth:
    """`a == b`: for packs, the same length and every element equal."""
    if a == b:
        return True
    if a is None or b is None or isinstance(a, str) or isinstance(b, str):
        return False
    if isinstance(a, tuple) and isinstance(b, tuple) and len(a) != len(b):
        return False
    return _all_equal(a, b)


def _is_in(value: object, options: Iterable[object]) -> Truth:
    return any_of([same(value, option) for option in options])


COMPARISONS: dict[str, Callable[[Any, Any], Truth]] = {
    "==": same,
    "!=": lambda a, b: negate(same(a, b)),
    ">=": all_at_least,
    ">": all_above,
    "<=": lambda a, b: all_at_least(b, a),
    "<": lambda a, b: all_above(b, a),
    "in": _is_in,
    "not in": lambda a, b: negate(_is_in(a, b)),
    "is": lambda a, b: a is b,
    "is not": lambda a, b: a is not b,
}

FUNCTIONS: dict[str, Callable[..., object]] = {
    "len": len,
    "prod": lambda sizes: math.prod(sizes) if isinstance(sizes, tuple) else sizes,
    "sum": sum,
    "min": _extreme(minimum, min),
    "max": _extreme(maximum, max),
    "int": lambda value: each(lambda n: n if isinstance(n, Size) else int(n), value),
    "range": lambda *ends: Pack(range(*ends)),
    "sorted": lambda pack: Pack(sorted(pack)),
    "repeat": lambda value, count: Pack((value,) * count),
    "moved": moved,
    "reduced": reduced,
    "replaced": replaced,
    "axis_numbers": axis_numbers,
    "open_names": open_names,
    "fixed": lambda value: not leaves(value),
}

# These add needs or branches of their own, so they take the scope first.
SCOPED_FUNCTIONS: dict[str, Callable[..., object]] = {
    "window": window,
    "among": among,
    "broadcast": broadcast,
    "expanded": expanded,
    "axis_sizes": axis_sizes,
    "regrouped": regrouped,
}
