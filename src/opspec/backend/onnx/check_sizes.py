"""Run-time sizes to trace a model with, and others to try the trace on."""

from __future__ import annotations

import math
import random
from collections.abc import Callable, Iterable, Iterator

from opspec.backend.emit.entry import derived_axes
from opspec.backend.model.samples import fix, sample_sizes
from opspec.plan.plan import Plan
from opspec.symbolic.show import compiled, predicate
from opspec.symbolic.size import Size, Symbol, leaves

Sizes = dict[str, int]
_SEARCHED = 4096
_MOST_DOUBLINGS = 16
_SWEPT, _SWEPT_BATCHES = 128, 8
_BUDGET = 3e10  # multiply-adds for a sweep
# What making a value, and reading a weight, may cost in multiply-adds.
_PER_VALUE, _PER_WEIGHT = 400, 10
_LARGEST_REFUSED = 1 << 24  # values


def sizes_to_check(plan: Plan) -> list[Sizes]:
    """First the sizes to trace with; then larger ones, small ones and the smallest."""
    small = sample_sizes(plan)
    inner = {
        most
        for graph in {node.graph for node in plan.walk()}
        for shape, _ in graph.types.values()
        for size in shape
        if isinstance(most := plan.at_most(size), Size)
    }
    # A trace takes a size of 1 anywhere in the model, or one at its bound, for a constant.
    traced = _moved(plan, small, small, _above)
    for _ in range(_MOST_DOUBLINGS):
        ones = [leaf for size in inner if fix(size, traced) == 1 for leaf in size.leaves]
        names = sorted({leaf.name for leaf in ones if isinstance(leaf, Symbol)})
        traced = _moved(plan, traced, names, lambda size: _above(2 * size))
    larger = _moved(plan, traced, traced, lambda size: _above(size + size // 2))
    smallest = _moved(plan, small, small, _below)
    empty = _moved(plan, small, sorted(plan.may_be_zero), lambda _: range(1))
    samples = [traced, larger, small, empty, smallest]
    return [sizes for index, sizes in enumerate(samples) if sizes not in samples[:index]]


def swept_sizes(plan: Plan) -> list[Sizes]:
    """Many sizes, for errors that show at a few: the cheapest, as far as a budget of work goes."""
    symbols = [Symbol(name) for name in plan.sizes]
    holds = predicate([entry.condition for entry in plan.requirements], symbols)
    shapes = [shape for s in {node.graph for node in plan.walk()} for shape, _ in s.types.values()]
    moving = _PER_VALUE * sum(map(math.prod, shapes)) + _PER_WEIGHT * plan.parameters
    work = compiled(plan.at_most((plan.macs_formula or 0) + moving), symbols)
    found = {tuple([sizes[name] for name in plan.sizes]) for sizes in _sweep(plan)}
    chosen, spent = [], 0
    for cost, sizes in sorted((work(*sizes), sizes) for sizes in found if holds(*sizes)):
        spent += cost
        if spent > _BUDGET:
            break
        chosen.append(dict(zip(plan.sizes, sizes, strict=True)))
    return chosen


def _sweep(plan: Plan) -> Iterator[Sizes]:
    """Upward from the smallest: each size alone, all together, and all at random."""
    small, chooser = sample_sizes(plan), random.Random(0)
    least = _moved(plan, small, small, _below)
    shapes = tuple([shape for shape, _ in plan.input_types.values()])
    steps = {leaf.name: leaf.step for leaf in leaves(shapes) if isinstance(leaf, Symbol)}
    for count in range(_SWEPT):
        grown = {name: least[name] + count * steps[name] for name in small}
        if plan.batch and count >= _SWEPT_BATCHES:
            del grown[plan.batch]
        yield from (small | {name: size} for name, size in grown.items())
        yield small | grown
        yield small | {
            n: chooser.randrange(least[n], size + 1, steps[n]) for n, size in grown.items()
        }


def refused_shapes(plan: Plan) -> Iterator[list[tuple[int, ...]]]:
    """Shapes for the inputs that break each condition, and then each axis that others decide."""
    small = sample_sizes(plan)
    symbols = [Symbol(name) for name in small]
    shapes = {name: shape for name, (shape, _) in plan.input_types.items()}
    offsets = [sign * 2**power for power in range(24) for sign in (1, -1)]
    nearby = [small | {name: size + by} for by in offsets for name, size in small.items()]
    for entry in plan.requirements:
        holds = predicate([entry.condition], symbols)
        for sizes in [s for s in nearby if min(s.values()) > 0 and not holds(*s.values())][:1]:
            broken = [compiled(shape, symbols)(*sizes.values()) for shape in shapes.values()]
            if all(min(s) > 0 and math.prod(s) < _LARGEST_REFUSED for s in broken if s):
                yield broken
    valid = {name: fix(shape, small) for name, shape in shapes.items()}
    for name, axis in derived_axes(plan):
        longer = tuple(
            [size + 1 if index == axis else size for index, size in enumerate(valid[name])]
        )
        yield list((valid | {name: longer}).values())


def _below(size: int) -> range:
    return range(1, min(size, _SEARCHED))


def _above(size: int) -> range:
    return range(size + 1, size + _SEARCHED)


def _moved(
    plan: Plan, sizes: Sizes, names: Iterable[str], candidates: Callable[[int], range]
) -> Sizes:
    """Each named size in turn takes its first candidate that meets the conditions, if any does."""
    conditions = [entry.condition for entry in plan.requirements]
    holds = predicate(conditions, [Symbol(name) for name in sizes])
    for name in reversed(list(names)):
        options = ({**sizes, name: value} for value in candidates(sizes[name]))
        sizes = next((option for option in options if holds(*option.values())), sizes)
    return sizes
