"""Finds the stretches of a run's nodes that are worth a loop."""

from __future__ import annotations

import itertools
import re
from collections.abc import Hashable, Iterator, Sequence
from typing import NamedTuple

from opspec.backend.importer.text.structure.lists import LIST
from opspec.backend.importer.text.structure.outline import Node

_LONGEST_BODY = 200
_SMALL = 4  # calls in a pass that is quickly written out


class Repeat(NamedTuple):
    start: int
    period: int
    passes: int

    @property
    def stop(self) -> int:
        return self.start + self.period * self.passes


def likeness(node: Node) -> Hashable:
    """What the nodes of one statement have in common, whatever their arguments and numbers."""
    stem = re.sub(r"\d+", "", ".".join(node.label)) if node.has_weights or node.children else ""
    if not node.call:
        return node.kind, stem
    op = node.call.op
    collected = tuple([name for name in node.args if name not in op.index])
    spread = None if op.variadic is None else node.args.get(op.names[op.variadic], ())
    count = len(spread) if isinstance(spread, tuple) else None
    return op, node.kind, node.ports, len(node.outputs), stem, collected, count


def find_repeats(runs: Sequence[Sequence[Node]]) -> list[list[Repeat]]:
    """Those of each run of one class. A loop in one run is a loop in all, even of one pass."""
    numbers: dict[Hashable, int] = {}
    rows = [[numbers.setdefault(likeness(n), len(numbers)) for n in nodes] for nodes in runs]
    found = {
        row: _best_repeats(row, nodes) for row, nodes in zip(map(tuple, rows), runs, strict=True)
    }
    bodies = {row[r.start : r.start + r.period]: None for row, own in found.items() for r in own}
    return [
        _with_bodies(tuple(row), found[tuple(row)], list(bodies), nodes)
        for row, nodes in zip(rows, runs, strict=True)
    ]


def _candidates(row: tuple[int, ...], start: int, stop: int) -> Iterator[Repeat]:
    for period in range(1, min(_LONGEST_BODY, (stop - start) // 2) + 1):
        first = start
        for at in range(start, stop - period + 1):
            if at == stop - period or row[at] != row[at + period]:
                if at - first >= period and not _is_periodic(row[first : first + period]):
                    yield Repeat(first, period, 1 + (at - first) // period)
                first = at + 1


def _is_periodic(body: tuple[int, ...]) -> bool:
    return any(len(body) % n == 0 and body[n:] == body[:-n] for n in range(1, len(body) // 2 + 1))


def _best_repeats(row: tuple[int, ...], nodes: Sequence[Node]) -> list[Repeat]:
    """The one that saves most lines is taken first, and the others fit around it."""
    chosen: list[Repeat] = []
    gaps = [(0, len(row))]
    while gaps:
        start, stop = gaps.pop()
        ranked = sorted(_candidates(row, start, stop), key=lambda r: r.period * (1 - r.passes))
        if best := next((each for each in ranked if _is_worth_it(each, nodes)), None):
            chosen.append(best)
            gaps += [(start, best.start), (best.stop, stop)]
    return sorted(chosen)


def _with_bodies(
    row: tuple[int, ...], own: list[Repeat], bodies: list[tuple[int, ...]], nodes: Sequence[Node]
) -> list[Repeat]:
    free: list[int | None] = list(row)
    repeats = list(own)
    for repeat in own:
        free[repeat.start : repeat.stop] = [None] * (repeat.stop - repeat.start)
    for body in bodies:
        size = len(body)
        if any(row[r.start : r.start + r.period] == body for r in own):
            continue
        for start in range(len(row)):
            passes = 0
            while tuple(free[start + size * passes : start + size * (passes + 1)]) == body:
                passes += 1
            if passes and any(map(_is_listed, nodes[start : start + size])):
                repeats.append(Repeat(start, size, passes))
                free[start : start + size * passes] = [None] * (size * passes)
    return sorted(repeats)


def _is_listed(node: Node) -> bool:
    return any(part.isdigit() for part in node.label)


def _is_worth_it(repeat: Repeat, nodes: Sequence[Node]) -> bool:
    starts = range(repeat.start, repeat.stop, repeat.period)
    passes = [nodes[start : start + repeat.period] for start in starts]
    layers = [[node for node in each if node.has_weights or node.children] for each in passes]
    is_large = max(sum(len(node.calls) for node in each) for each in layers) > _SMALL
    is_long = repeat.passes > 2 and repeat.passes * sum(len(n.calls) for n in passes[0]) > _SMALL
    if any(map(_is_listed, layers[0])):
        is_module = all(node.children for node in layers[0])
        if (is_module or repeat.passes > 2) and _are_equal(passes):
            return True
        return (is_module or not _has_repeat(layers[0])) if is_large else repeat.passes > 3
    if not _is_chain(passes) or _gathers(passes):
        return False
    if len({tuple([node.label for node in each]) for each in layers}) == 1:
        return is_large or (is_long and (repeat.passes > 4 or _are_equal(passes)))
    # `conv1` and `conv2` keep their names, unless there are many of them.
    return repeat.passes > 4


def _has_repeat(layers: list[Node]) -> bool:
    """Whether layers of a `Sequential` come again within one pass, which may start anywhere."""
    bare = [
        likeness(node) for node in layers if all(map(str.isdigit, node.label[-1:])) and node.call
    ]
    return len(bare) > len(set(bare)) + 1


def _is_chain(passes: list[Sequence[Node]]) -> bool:
    """Whether each pass reads a result of the one before."""
    calls = [[call for node in each for call in node.calls] for each in passes]
    return all(
        {n for call in before for n in call.outputs} & {n for call in own for _, n in call.inputs}
        for before, own in itertools.pairwise(calls)
    )


def _gathers(passes: list[Sequence[Node]]) -> bool:
    """Whether each pass is one call that takes in a further tensor, as in a long sum."""
    if len(passes[0]) > 1 or passes[0][0].has_weights or passes[0][0].kind == LIST:
        return False
    made = {number for each in passes for number in each[0].outputs}
    return len({n for each in passes for n in each[0].inputs} - made) > len(passes)


def _are_equal(passes: list[Sequence[Node]]) -> bool:
    inner = [[part for node in each for part in node.walk()] for each in passes]
    return len({repr([(node.kind, node.args) for node in each]) for each in inner}) == 1
