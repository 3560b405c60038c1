"""Pairs the layers of two graphs: which of the new one is which of the old."""

from __future__ import annotations

import re
from collections import defaultdict, deque
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from operator import attrgetter

from opspec.ir.graph import Instance
from opspec.ir.nodes import Node

Pair = tuple[Node | None, Node | None]
Key = Callable[[Node], Hashable]
_MOST_COMPARED = 10**9  # pairs of layers, each a bit of memory


def own_name(node: Node) -> str | None:
    """`None` for a name such as `n3`, which only tells its place."""
    return None if re.fullmatch(r"n\d+", node.name) else node.name


def chosen(instance: Instance) -> set[str]:
    """The arguments that do not simply follow from its inputs, as an input width does."""
    given = zip(instance.op.names, instance.given_args, strict=True)
    return {name for name, value in given if value is not None or name in instance.inferred}


def is_def(node: Node) -> bool:
    return node.instance is None


class Pairing:
    """Pairs layers that are alike in every way, then of one name, of one op, and of one body."""

    def __init__(self) -> None:
        self.moved: set[Node] = set()  # of the new graphs
        self._forms: dict[Node, int] = {}
        self._numbers: dict[Hashable, int] = {}

    def pairs(self, old: Sequence[Node], new: Sequence[Node]) -> list[Pair]:
        """In the new graph's order. A layer with a name of its own may have moved."""
        in_order = list(self._in_order(old, new, [self.form, _name, attrgetter("op"), self._body]))
        gone = [was for was, node in in_order if was and not node and own_name(was)]
        come = [node for was, node in in_order if node and not was]
        moved = dict(matched(come, gone, _name))
        self.moved.update(moved)
        left = set(moved.values())
        return [
            (moved.get(node, was) if node else was, node)
            for was, node in in_order
            if was not in left
        ]

    def _in_order(
        self, old: Sequence[Node], new: Sequence[Node], keys: list[Key]
    ) -> Iterator[Pair]:
        if not (keys and old and new):
            yield from [*[(node, None) for node in old], *[(None, node) for node in new]]
            return
        at = to = 0
        for i, j in _equal_places([*map(keys[0], old)], [*map(keys[0], new)]):
            yield from self._in_order(old[at:i], new[to:j], keys[1:])
            yield old[i], new[j]
            at, to = i + 1, j + 1
        yield from self._in_order(old[at:], new[to:], keys[1:])

    def form(self, node: Node) -> int:
        """Equal for layers with the same op, name and arguments."""
        if node not in self._forms:
            form = node.op, own_name(node), self._body(node)
            self._forms[node] = self._numbers.setdefault(form, len(self._numbers))
        return self._forms[node]

    def _body(self, node: Node) -> Hashable:
        if instance := node.instance:
            return node.op, repr([instance.sizes[name] for name in sorted(chosen(instance))])
        return tuple(map(self.form, node.children))


def matched(these: Iterable[Node], those: Iterable[Node], key: Key) -> Iterator[tuple[Node, Node]]:
    """Each of `these` with the first of `those` that has its key and is still free."""
    free: dict[Hashable, deque[Node]] = defaultdict(deque)
    for node in those:
        free[key(node)].append(node)
    for node in these:
        if others := free[key(node)]:
            yield node, others.popleft()


def _name(node: Node) -> Hashable:
    """A named block is the same layer whichever `def` makes it."""
    name = own_name(node)
    return None if name and is_def(node) else node.op, name


def _equal_places(old: list[Hashable], new: list[Hashable]) -> list[tuple[int, int]]:
    """The places in both lists of as many equal items as can be matched in order."""
    shorter = min(len(old), len(new))
    head = next((n for n in range(shorter) if old[n] != new[n]), shorter)
    tail = next((n for n in range(shorter - head) if old[-1 - n] != new[-1 - n]), shorter - head)
    a, b = old[head : len(old) - tail], new[head : len(new) - tail]
    middle = _longest_common(a, b) if len(a) * len(b) <= _MOST_COMPARED else []
    return [
        *[(n, n) for n in range(head)],
        *[(head + i, head + j) for i, j in middle],
        *[(len(old) - n, len(new) - n) for n in range(tail, 0, -1)],
    ]


def _longest_common(a: list[Hashable], b: list[Hashable]) -> list[tuple[int, int]]:
    """The usual table of common lengths, a row to an integer. difflib goes astray among repeats.

    Bit `j` of row `i` is clear if `a[:i]` has more in common with `b[: j + 1]` than with `b[:j]`.
    """
    places: dict[Hashable, int] = defaultdict(int)
    for j, item in enumerate(b):
        places[item] |= 1 << j
    rows = [(1 << len(b)) - 1]
    for item in a:
        equal = rows[-1] & places[item]
        rows.append(((rows[-1] + equal) | (rows[-1] - equal)) & rows[0])
    found, i, j = [], len(a), len(b) - 1
    while i and j >= 0:
        if rows[i] >> j & 1:
            j -= 1
            continue
        i -= 1
        if rows[i] >> j & 1:
            found.append((i, j))
            j -= 1
    return found[::-1]
