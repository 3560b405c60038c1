"""The layers that one network adds to another, removes from it and changes."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Literal

from attrs import frozen

from opspec.frontend.calls.options import Options
from opspec.ir.graph import Graph, Instance
from opspec.ir.network import ResolvedNetwork
from opspec.ir.nodes import Node
from opspec.report.pairing import Pair, Pairing, chosen, own_name
from opspec.report.table import ports_text
from opspec.symbolic.show import show

# Where a tensor comes from: a layer of the new network and its output's number, or an input's.
Origin = tuple[Node | None, int]


@frozen
class Change:
    """`kind` is `added`, `removed` or `changed`. A removed layer has its old `path`."""

    kind: Literal["added", "removed", "changed"]
    path: str
    op: str
    detail: str


class Comparison:
    """`changes` is in the networks' order. `paths` has the old path of each layer that stays."""

    def __init__(self, old: ResolvedNetwork, new: ResolvedNetwork) -> None:
        self._pairing = Pairing()
        self.paths: dict[str, str] = {}
        self.changes = tuple(self._graphs(old.graph, old.nodes, new.graph, new.nodes, None))

    def _graphs(
        self, old: Graph, before: Sequence[Node], new: Graph, after: Sequence[Node], of: Node | None
    ) -> Iterator[Change]:
        pairs = list(self._pairing.pairs(before, after))
        were, are = _origins(old, pairs, 0), _origins(new, pairs, 1)

        def is_rewired(first: Sequence[int], second: Sequence[int]) -> bool:
            same = (were[a] & are[b] for a, b in zip(first, second, strict=False))
            return len(first) != len(second) or not all(same)

        for was, node in pairs:
            if not (was and node):
                lone = was or node
                assert lone
                yield Change("removed" if was else "added", lone.path, lone.op, _described(lone))
                continue
            self.paths.setdefault(node.path, was.path)
            details = list(self._details(was, node))
            if is_rewired(was.call.inputs, node.call.inputs):
                details.append(f"takes {_sources(new, after, node.call.inputs)}")
            if details:
                yield Change("changed", node.path, node.op, "; ".join(details))
            if was.is_block and node.is_block and not node.is_repeat and was.body and node.body:
                yield from self._graphs(was.body, was.children, node.body, node.children, node)
        results = [*new.outputs.values()]
        if is_rewired([*old.outputs.values()], results):
            place = (of.path, of.op) if of else ("", "network")
            yield Change("changed", *place, f"gives {_sources(new, after, results)}")

    def _details(self, was: Node, node: Node) -> Iterator[str]:
        if own_name(was) != own_name(node):
            yield f"was named {was.name}"
        if was.instance and node.instance:
            yield from _arguments(was.instance, node.instance)
        elif was.is_block != node.is_block:
            yield f"is now {'a block' if node.is_block else 'an op'}"
        if (self.paths.get(node.path) if node.call.tie else None) != (
            (was.call.tie and was.path) or None
        ):
            yield "is an earlier layer again" if node.call.tie else "has weights of its own"
        for word in ("init", "trainable", "tie"):
            if _option(was.call.module.options, word) != _option(node.call.module.options, word):
                yield f"another `{word}=`"


def _option(options: Options | None, word: str) -> dict[str, object]:
    return dict(getattr(options, word)) if options else {}


def _arguments(old: Instance, new: Instance) -> Iterator[str]:
    if (old.op.spec.identity, old.op.is_builtin) != (new.op.spec.identity, new.op.is_builtin):
        whose = ["the built-in" if each.op.is_builtin else "your" for each in (old, new)]
        yield f"{whose[0]} {old.op.spec.identity} -> {whose[1]} {new.op.spec.identity}"
        return
    if old.ports != new.ports and len(old.ports) == len(new.ports):
        yield f"is given {', '.join(new.ports)}"
    wanted = chosen(old) | chosen(new)
    for name in [name for name in new.op.names if name in wanted]:
        if old.sizes.get(name) != new.sizes[name]:
            yield f"{name} {show(old.sizes.get(name))} -> {show(new.sizes[name])}"


def _origins(graph: Graph, pairs: Sequence[Pair], side: int) -> dict[int, frozenset[Origin]]:
    """A layer that only one side has passes on those of its inputs, so that it is one change."""
    found = {
        tensor: frozenset[Origin]([(None, n)]) for n, tensor in enumerate(graph.inputs.values())
    }
    for pair in pairs:
        if node := pair[side]:
            passed = frozenset[Origin]().union(*[found[tensor] for tensor in node.call.inputs])
            for n, tensor in enumerate(node.call.outputs):
                found[tensor] = frozenset([(pair[1], n)]) if all(pair) else passed or _NOTHING
    return found


_NOTHING = frozenset[Origin]([(None, -1)])


def _sources(graph: Graph, nodes: Sequence[Node], tensors: Sequence[int]) -> str:
    names = {tensor: name for name, tensor in graph.inputs.items()}
    names |= {tensor: node.name for node in nodes for tensor in node.call.outputs}
    return ", ".join(names[tensor] for tensor in tensors)


def _described(node: Node) -> str:
    shapes = f"{ports_text(node.inputs, False)} -> {ports_text(node.outputs, False)}"
    return shapes.strip()
