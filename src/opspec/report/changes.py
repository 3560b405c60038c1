"""The layers that one network adds to another, removes from it and changes."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import Literal

from attrs import frozen

from opspec.frontend.calls.options import Options
from opspec.ir.graph import Graph, Instance
from opspec.ir.network import ResolvedNetwork
from opspec.ir.nodes import Node
from opspec.report.pairing import Pairing, chosen, is_def, matched, own_name
from opspec.report.table import ports_text
from opspec.symbolic.show import show

# Where a tensor comes from: a layer of the new network and its output's number, or an input's.
Origin = tuple[Node | None, int]
Kind = Literal["added", "removed", "changed"]


@frozen
class Change:
    """`kind` is `added`, `removed` or `changed`. A removed layer has its old `path` and `line`."""

    kind: Kind
    path: str
    op: str
    detail: str
    line: int | None = None


def _change(kind: Kind, node: Node, detail: str) -> Change:
    return Change(kind, node.path, node.op, detail, node.span.line)


class Comparison:
    """`changes` is in the networks' order. `paths` has the old path of each layer that stays."""

    def __init__(self, old: ResolvedNetwork, new: ResolvedNetwork) -> None:
        self._pairing = Pairing()
        self.paths: dict[str, str] = {}
        self._lone: dict[Kind, list[Node]] = {"added": [], "removed": []}
        self.changes = tuple(self._graphs(old.graph, old.nodes, new.graph, new.nodes, None))
        # Layers that went into a block, or came out of one, keep their weights.
        come, gone = (_with_weights(nodes) for nodes in self._lone.values())
        for node, was in matched(come, gone, self._weights):
            self.paths.setdefault(node.path, was.path)

    def _weights(self, node: Node) -> Hashable:
        shapes = [weight.shape for each in node.instances for weight in each.weights.values()]
        return self._pairing.form(node), *shapes

    def _graphs(
        self, old: Graph, before: Sequence[Node], new: Graph, after: Sequence[Node], of: Node | None
    ) -> Iterator[Change]:
        pairs = self._pairing.pairs(before, after)
        stays = {was: node for was, node in pairs if was and node}
        were = _origins(old, before, stays)
        are = _origins(new, after, {node: node for node in stays.values()})

        def is_rewired(first: Sequence[int], second: Sequence[int]) -> bool:
            same = (were[a] & are[b] for a, b in zip(first, second, strict=False))
            return len(first) != len(second) or not all(same)

        for was, node in pairs:
            if not (was and node):
                lone = was or node
                assert lone
                kind: Kind = "removed" if was else "added"
                self._lone[kind].append(lone)
                yield _change(kind, lone, _described(lone))
                continue
            self.paths.setdefault(node.path, was.path)
            details = list(self._details(was, node))
            if is_rewired(was.call.inputs, node.call.inputs):
                details.append(f"takes {_sources(new, after, node.call.inputs)}")
            if details:
                yield _change("changed", node, "; ".join(details))
            if was.is_block and node.is_block and not node.is_repeat and was.body and node.body:
                yield from self._graphs(was.body, was.children, node.body, node.children, node)
        results = [*new.outputs.values()]
        if is_rewired([*old.outputs.values()], results):
            detail = f"gives {_sources(new, after, results)}"
            yield _change("changed", of, detail) if of else Change("changed", "", "network", detail)

    def _details(self, was: Node, node: Node) -> Iterator[str]:
        if node in self._pairing.moved:
            yield "has moved"
        if not (was.call.tie or node.call.tie):
            if own_name(was) != own_name(node):
                yield f"was named {was.name}"
        elif not node.call.tie:
            yield "has weights of its own"
        elif not was.call.tie:
            yield "is an earlier layer again"
        elif self.paths.get(node.path) != was.path:
            yield f"is called again in place of {was.path}"
        if was.instance and node.instance:
            yield from _arguments(was.instance, node.instance)
        elif was.is_block != node.is_block:
            yield f"is now {'a block' if node.is_block else 'an op'}"
        elif is_def(node) and was.op != node.op:
            yield f"was made by {was.op}"
        for word in ("init", "trainable", "tie"):
            if _option(was.call.module.options, word) != _option(node.call.module.options, word):
                yield f"another `{word}=`"


def _with_weights(nodes: list[Node]) -> list[Node]:
    """The ops among them and inside their blocks that hold weights of their own."""
    found = []
    for node in [node for node in nodes if not node.is_repeat]:
        if node.is_block:
            found += _with_weights([*node.children])
        elif node.weight_keys:
            found.append(node)
    return found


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


def _origins(
    graph: Graph, nodes: Sequence[Node], stays: Mapping[Node, Node]
) -> dict[int, frozenset[Origin]]:
    """A layer that only one side has passes on those of its inputs, so that it is one change."""
    found = {
        tensor: frozenset[Origin]([(None, n)]) for n, tensor in enumerate(graph.inputs.values())
    }
    for node in nodes:
        passed = frozenset[Origin]().union(*[found[tensor] for tensor in node.call.inputs])
        for n, tensor in enumerate(node.call.outputs):
            found[tensor] = frozenset([(stays[node], n)]) if node in stays else passed or _NOTHING
    return found


_NOTHING = frozenset[Origin]([(None, -1)])


def _sources(graph: Graph, nodes: Sequence[Node], tensors: Sequence[int]) -> str:
    names = {tensor: name for name, tensor in graph.inputs.items()}
    names |= {tensor: node.name for node in nodes for tensor in node.call.outputs}
    return ", ".join(names[tensor] for tensor in tensors)


def _described(node: Node) -> str:
    shapes = f"{ports_text(node.inputs, False)} -> {ports_text(node.outputs, False)}"
    return shapes.strip()
