"""Pairs the layers of two graphs: which of the new one is which of the old."""

from __future__ import annotations

import re
from collections.abc import Hashable, Iterator, Sequence
from difflib import SequenceMatcher
from itertools import zip_longest

from opspec.ir.graph import Instance
from opspec.ir.nodes import Node

Pair = tuple[Node | None, Node | None]
_MOST_COMPARED = 4_000_000  # pairs of layers; beyond it, difflib passes over the common kinds


def own_name(node: Node) -> str | None:
    """`None` for a name such as `n3`, which only tells its place."""
    return None if re.fullmatch(r"n\d+", node.name) else node.name


def chosen(instance: Instance) -> set[str]:
    """The arguments that do not simply follow from its inputs, as an input width does."""
    given = zip(instance.op.names, instance.given_args, strict=True)
    return {name for name, value in given if value is not None or name in instance.inferred}


class Pairing:
    """Pairs layers that are alike in every way, then those of one name, then those of one op."""

    def __init__(self) -> None:
        self._forms: dict[Node, int] = {}
        self._numbers: dict[Hashable, int] = {}

    def pairs(self, old: Sequence[Node], new: Sequence[Node], level: int = 0) -> Iterator[Pair]:
        if level > 2 or not (old and new):
            yield from [*[(node, None) for node in old], *[(None, node) for node in new]]
            return
        keys = [[self._key(node, level) for node in nodes] for nodes in (old, new)]
        at = to = 0
        for start, begin, count in _equal_runs(*keys):
            yield from self.pairs(old[at:start], new[to:begin], level + 1)
            at, to = start + count, begin + count
            yield from zip_longest(old[start:at], new[begin:to])

    def _key(self, node: Node, level: int) -> Hashable:
        return self._form(node) if level == 0 else (node.op, own_name(node) if level == 1 else None)

    def _form(self, node: Node) -> int:
        if node not in self._forms:
            if instance := node.instance:
                inner: Hashable = repr([instance.sizes[name] for name in sorted(chosen(instance))])
            else:
                inner = tuple(map(self._form, node.children))
            form = node.op, own_name(node), inner
            self._forms[node] = self._numbers.setdefault(form, len(self._numbers))
        return self._forms[node]


def _equal_runs(old: list[Hashable], new: list[Hashable]) -> list[tuple[int, int, int]]:
    """Where each run starts in both lists, and its length. The last run ends both."""
    shorter = min(len(old), len(new))
    head = next((n for n in range(shorter) if old[n] != new[n]), shorter)
    tail = next((n for n in range(shorter - head) if old[-1 - n] != new[-1 - n]), shorter - head)
    a, b = old[head : len(old) - tail], new[head : len(new) - tail]
    matcher = SequenceMatcher(None, a, b, autojunk=len(a) * len(b) > _MOST_COMPARED)
    middle = [(head + i, head + j, count) for i, j, count in matcher.get_matching_blocks()[:-1]]
    return [(0, 0, head), *middle, (len(old) - tail, len(new) - tail, tail)]
