"""Merges the runs of each class into one block, whose statements some runs may skip."""

from __future__ import annotations

import difflib
import graphlib
import itertools
import re
from collections import Counter, defaultdict
from collections.abc import Container, Hashable, Iterable, Iterator, Sequence
from typing import NamedTuple

from attrs import define, field

from opspec.backend.importer.text.names import module_name, snake_case, variants, words_of
from opspec.backend.importer.text.structure.outline import Node
from opspec.backend.importer.text.structure.repeats import find_repeats, likeness

_Change = tuple[str, int, int, int, int]  # as `difflib` gives it


class Place(NamedTuple):
    """A run of a block, and a pass of the loop that a statement is in. Outside a loop that is 0."""

    run: Node
    turn: int


@define(eq=False)
class Statement:
    """One call in the text, and the node that it stands for at each place where it is made."""

    nodes: dict[Place, Node] = field(factory=dict)
    name: str = ""

    @property
    def first(self) -> Node:
        return next(iter(self.nodes.values()))

    def words(self) -> frozenset[str]:
        """Those that the original's paths have, at every place."""
        return frozenset.intersection(*[words_of(*node.origin) for node in self.nodes.values()])


@define(eq=False)
class Part:
    """A loop, which has the `passes` of each run, or else one statement."""

    statements: list[Statement]
    passes: dict[Node, int] | None = None


@define(eq=False)
class Block:
    kind: str
    runs: list[Node]
    parts: list[Part]

    def statements(self) -> Iterator[Statement]:
        return (statement for part in self.parts for statement in part.statements)

    def steps(self, run: Node) -> Iterator[tuple[Statement, Place]]:
        """In the order in which that run makes them."""
        for part in self.parts:
            for turn in range(1 if part.passes is None else part.passes.get(run, 0)):
                place = Place(run, turn)
                yield from ((each, place) for each in part.statements if place in each.nodes)


class _Stretch(NamedTuple):
    key: Hashable
    passes: list[list[Node]]
    is_loop: bool


def find_blocks(root: Node) -> list[Block]:
    """Each after those that it calls, so the root's is the last. Gives every node its `path`."""
    blocks = [_merged(runs) for runs in _runs_by_class(root)]
    for block in reversed(blocks):
        _name_statements(block)
    return blocks


def _runs_by_class(root: Node) -> list[list[Node]]:
    runs = [node for node in root.walk() if node.children][1:]
    # A block cannot call itself, so a class that is found inside itself has one for each height.
    nested = {
        run.kind
        for run in runs
        for n in run.walk()
        if n is not run and n.kind == run.kind and n.children
    }
    while True:
        for run in runs:
            if run.kind in nested:
                run.kind = f"{run.kind.partition(chr(0))[0]}\0{run.height}"
        inner: defaultdict[str, dict[str, None]] = defaultdict(dict)
        for run in runs:
            inner[run.kind].update({child.kind: None for child in run.children if child.children})
        try:
            graphlib.TopologicalSorter(inner).prepare()
            break
        except graphlib.CycleError as caught:
            nested = set(caught.args[1])
    by_class: defaultdict[str, list[Node]] = defaultdict(list)
    for run in runs:
        by_class[run.kind].append(run)
    ordered: dict[str, list[Node]] = {}

    def visit(kind: str) -> None:
        if kind not in ordered:
            for other in inner[kind]:
                visit(other)
            ordered[kind] = by_class[kind]

    for kind in by_class:
        visit(kind)
    return [*ordered.values(), [root]]


def _landmarks(run: Node, repeated: Container[Hashable]) -> dict[Node, tuple[str, ...]]:
    """A layer's label. A call that a run makes several times goes by the layer that it follows."""
    marks, behind = dict[Node, tuple[str, ...]](), dict[int, tuple[str, ...]]()
    for node in run.children:
        before = behind.get(node.calls[0].inputs[0][1], ()) if node.calls[0].inputs else ()
        own = node.label if _is_named(node) else before
        behind.update({number: own for call in node.calls for number in call.outputs})
        is_unclear = len(node.calls[0].inputs) == 1 and likeness(node) in repeated
        marks[node] = own if _is_named(node) or is_unclear else ()
    return marks


def _stretches(runs: list[Node]) -> Iterator[list[_Stretch]]:
    counts = [Counter(map(likeness, run.children)) for run in runs]
    repeated = {key for own in counts for key, count in own.items() if count > 2}
    for run, repeats in zip(runs, find_repeats([run.children for run in runs]), strict=True):
        nodes, starts, at = run.children, {repeat.start: repeat for repeat in repeats}, 0
        stretches, marks = [], _landmarks(run, repeated)
        while at < len(nodes):
            if repeat := starts.get(at):
                passes = [
                    nodes[n : n + repeat.period] for n in range(at, repeat.stop, repeat.period)
                ]
                stretches.append(_Stretch(tuple(map(likeness, passes[0])), passes, True))
            else:
                node = nodes[at]
                stretches.append(_Stretch((likeness(node), marks[node]), [[node]], False))
            at = repeat.stop if repeat else at + 1
        yield stretches


def _merged(runs: list[Node]) -> Block:
    keys: list[Hashable] = []
    parts: list[Part] = []
    rows = sorted(zip(runs, _stretches(runs), strict=True), key=lambda row: -len(row[1]))
    aligned: dict[tuple[Hashable, ...], list[Part]] = {}
    for run, stretches in rows:
        own = tuple([stretch.key for stretch in stretches])
        if own not in aligned:
            aligned[own] = _align(keys, parts, stretches)
        for part, stretch in zip(aligned[own], stretches, strict=True):
            if part.passes is not None:
                part.passes[run] = len(stretch.passes)
            for turn, nodes in enumerate(stretch.passes):
                for statement, node in zip(part.statements, nodes, strict=True):
                    statement.nodes[Place(run, turn)] = node
    return Block(runs[0].kind.partition("\0")[0], runs, parts)


def _align(keys: list[Hashable], parts: list[Part], stretches: list[_Stretch]) -> list[Part]:
    """The part for each stretch. One that has none yet is put in `parts`, and in their `keys`."""
    own = [stretch.key for stretch in stretches]
    found: list[Part] = []
    matcher = difflib.SequenceMatcher(None, list(keys), own, autojunk=False)
    changes = _without_strays(matcher.get_opcodes(), stretches)
    changes = [each for change in changes for each in _with_ends_shared(change, parts, stretches)]
    for change, start, stop, first, last in reversed(changes):
        if change == "equal":
            found[:0] = parts[start:stop]
            continue
        new = [
            Part([Statement() for _ in each.passes[0]], {} if each.is_loop else None)
            for each in stretches[first:last]
        ]
        keys[stop:stop], parts[stop:stop], found[:0] = own[first:last], new, new
    return found


def _without_strays(changes: Sequence[_Change], stretches: list[_Stretch]) -> list[_Change]:
    """One plain call that two runs share in the midst of what they do not is alike by chance."""
    kept: list[_Change] = []
    for number, (change, start, stop, first, last) in enumerate(changes):
        is_lone = change == "equal" and last - first == 1 and 0 < number < len(changes) - 1
        if is_lone and len(calls := stretches[first].passes[0][0].calls) == 1:
            is_plain = len(calls[0].inputs) == 1 and not calls[0].weights
            change = "replace" if is_plain and changes[number - 1][0] == "replace" else change
        if change != "equal" and kept and kept[-1][0] != "equal":
            _, start, _, first, _ = kept.pop()
        kept.append((change, start, stop, first, last))
    return kept


def _with_ends_shared(
    change: _Change, parts: list[Part], stretches: list[_Stretch]
) -> list[_Change]:
    """Two branches do not both start, or end, with the same plain call."""

    def are_alike(part: Part, stretch: _Stretch) -> bool:
        if stretch.is_loop or part.passes is not None or _is_named(node := stretch.passes[0][0]):
            return False
        other = part.statements[0].first
        return likeness(node) == likeness(other) and repr(node.args) == repr(other.args)

    def shared(pairs: Iterable[tuple[Part, _Stretch]]) -> int:
        return len(list(itertools.takewhile(lambda pair: are_alike(*pair), pairs)))

    kind, start, stop, first, last = change
    if kind != "replace":
        return [change]
    old, new = parts[start:stop], stretches[first:last]
    head = shared(zip(old, new, strict=False))
    tail = shared(zip(old[head:][::-1], new[head:][::-1], strict=False))
    return [
        ("equal", start, start + head, first, first + head),
        (kind, start + head, stop - tail, first + head, last - tail),
        ("equal", stop - tail, stop, last - tail, last),
    ]


def _is_named(node: Node) -> bool:
    return node.has_weights or bool(node.children)


def _name_statements(block: Block) -> None:
    taken: defaultdict[Node, set[str]] = defaultdict(set)
    # Loops choose first, since the numbers that they add cannot be changed.
    for part in sorted(block.parts, key=lambda part: part.passes is None):
        is_loop = part.passes is not None
        for statement in part.statements:
            if not any(map(_is_named, statement.nodes.values())):
                continue
            runs = {place.run for place in statement.nodes}
            used = set().union(*[taken[run] for run in runs])
            name = next(n for n in _names_for(statement, is_loop) if _is_free(n, used))
            statement.name = name
            for run in runs:
                taken[run].add(f"{name}#" if is_loop else name)
            for (run, turn), node in statement.nodes.items():
                own = f"{name}{turn}" if is_loop else name
                node.path = f"{run.path}.{own}" if run.path else own


def _is_free(name: str, used: set[str]) -> bool:
    """`name#` in `used` stands for the name with any number, as an edited loop may run longer."""
    return name not in used and re.sub(r"\d*$", "#", name, count=1) not in used


def _names_for(statement: Statement, is_loop: bool) -> Iterator[str]:
    node = statement.first
    kind = snake_case(node.kind.partition("\0")[0])
    parts = list(node.label)
    if is_loop:
        labels = [other.label for other in statement.nodes.values()]
        same = [
            all(label[n : n + 1] == (part,) for label in labels) for n, part in enumerate(parts)
        ]
        same[-1:] = [same[-1] and not all(same)] if same else []
        parts = [
            p if keep else p.rstrip("0123456789_") for p, keep in zip(parts, same, strict=True)
        ]
    text = "".join(part if part.isdigit() else f"_{part}" for part in parts if part)
    name = module_name(text, module_name(kind, "layer"))
    if not is_loop:
        yield from (name, re.sub(r"(\d+)$", r"_\1", name))
        yield from (f"{each}_" for each in variants(name))
        return
    yield f"{name}_" if name[-1].isdigit() else name
    yield from (f"{name}_{letter}" for letter in "bcdefghijklmnopqrstuvwxyz")
    yield from (f"{each}_" for each in variants(name))
