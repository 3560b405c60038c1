"""Calls one step away from an accepted one that the relations refuse."""

from __future__ import annotations

import itertools
import random
from collections.abc import Callable, Iterator
from functools import partial

from attrs import evolve

from opspec.spec.format.arguments import ArgumentError
from opspec.verify.cases.case import Case
from opspec.verify.cases.choices import values_of
from opspec.verify.checks.refused import needs_judging

_FOR_EACH_RULE = 2
_FARTHEST = 24


def refused_neighbours(case: Case) -> list[Case]:
    """The first refused neighbour; then, for each rule that torch should share, some that break
    that rule alone, since only these can show it to be too strict.
    """
    inputs = {name for port in case.op.spec.shape.inputs for name in port.variables}
    args = {n: value for n, value in case.args.items() if case.op.spec.args[n].binds not in inputs}
    refused = list(_refused_neighbours(evolve(case, args=args, outputs=None)))
    random.Random(case.text).shuffle(refused)
    by_rule: dict[str, list[Case]] = {}
    for neighbour in refused:
        ev = neighbour.evaluate()
        if needs_judging(case.op.spec, ev) and len({need.rule.text for need in ev.broken}) == 1:
            by_rule.setdefault(ev.broken[0].rule.text, []).append(neighbour)
    return refused[:1] + [
        neighbour for own in by_rule.values() for neighbour in own[:_FOR_EACH_RULE]
    ]


def _is_refused(case: Case) -> bool:
    try:
        return case.is_refused
    except ArgumentError:
        return False  # outside the argument's own type, so no relation is asked


def _refused_neighbours(case: Case) -> Iterator[Case]:
    op, others = case.op, []
    # Equal sizes change together, so that the patterns still hold and a relation is what breaks.
    for size in dict.fromkeys(itertools.chain(*case.shapes)):
        yield from _around(size, partial(_with_size, case, size))
    for position, shape in enumerate(case.shapes):
        others += [case.with_shape(position, new) for new in ((*shape, 2), shape[:-1])]
        others += [case.with_axis(position, axis, size + 1) for axis, size in enumerate(shape)]
    for name in op.names:
        old = case.args.get(name)
        if type(old) is int:
            yield from _around(old, partial(case.with_argument, name))
        for place, item in enumerate(old) if isinstance(old, tuple) else ():
            if type(item) is int:
                yield from _around(item, partial(case.with_item, name, place))
        if not op.spec.args[name].binds:
            others += [case.with_argument(name, value) for value in values_of(op, name)]
    yield from filter(_is_refused, others)


def _around(value: int, changed: Callable[[int], Case]) -> Iterator[Case]:
    """The nearest refused value on each side, and half the value, which a divisor may miss."""
    below = range(value - 1, max(min(value, 1) - 1, value - _FARTHEST), -1)
    for values in (below, range(value + 1, value + 4), [value // 2] if value > 3 else []):
        yield from itertools.islice(filter(_is_refused, map(changed, values)), 1)


def _with_size(case: Case, old: int, new: int) -> Case:
    return evolve(case, shapes=tuple(tuple(new if n == old else n for n in s) for s in case.shapes))
