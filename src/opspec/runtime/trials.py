"""Run-time sizes to trace a model with, and others to try the trace on."""

from __future__ import annotations

from collections.abc import Callable, Iterable

from opspec.expr.show import predicate
from opspec.expr.size import Size, Symbol
from opspec.plan.plan import Plan
from opspec.runtime.samples import fix, sample_sizes

Sizes = dict[str, int]
_SEARCHED = 4096
_MOST_DOUBLINGS = 16


def trial_sizes(plan: Plan) -> list[Sizes]:
    """First the sizes to trace with; then larger ones, small ones and the smallest."""
    small = sample_sizes(plan)
    inner = {
        size
        for solution in {node.solution for node in plan.walk()}
        for shape, _ in solution.types
        for size in shape
        if isinstance(size, Size)
    }
    # A trace takes a size of 1 anywhere in the model, or one at its bound, for a constant.
    traced = _moved(plan, small, small, _above)
    for _ in range(_MOST_DOUBLINGS):
        ones = [leaf for size in inner if fix(size, traced) == 1 for leaf in size.leaves]
        names = sorted({leaf.name for leaf in ones if isinstance(leaf, Symbol)})
        traced = _moved(plan, traced, names, lambda size: _above(2 * size))
    larger = _moved(plan, traced, traced, lambda size: _above(size + size // 2))
    smallest = _moved(plan, small, small, lambda size: range(1, min(size, _SEARCHED)))
    trials = [traced, larger, small, smallest]
    return [sizes for index, sizes in enumerate(trials) if sizes not in trials[:index]]


def _above(size: int) -> range:
    return range(size + 1, size + _SEARCHED)


def _moved(
    plan: Plan, sizes: Sizes, names: Iterable[str], candidates: Callable[[int], range]
) -> Sizes:
    """Each named size in turn takes its first candidate that meets the conditions, if any does."""
    conditions = [entry.condition for entry in plan.attempt.conditions]
    holds = predicate(conditions, [Symbol(name) for name in sizes])
    for name in reversed(list(names)):
        options = ({**sizes, name: value} for value in candidates(sizes[name]))
        sizes = next((option for option in options if holds(*option.values())), sizes)
    return sizes
