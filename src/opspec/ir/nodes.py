"""A call as users see it: with its path in the network, and plain shapes."""

from __future__ import annotations

import copy
from collections.abc import Iterator, Mapping

from attrs import frozen

from opspec.base.diagnostics import Span
from opspec.base.lazy import lazy
from opspec.ir.graph import Block, Call, Graph, Instance, total_macs
from opspec.symbolic.show import plain
from opspec.symbolic.size import Dim

PlainShape = tuple[int | str, ...]


@frozen(slots=False, eq=False, repr=False)
class Node:
    """A call in `graph`. `children` holds a block's nodes, or a composite's parts.

    `path` is that of its module. `is_repeat` says that an earlier node has the same one.
    """

    call: Call
    graph: Graph
    path: str
    is_repeat: bool = False
    _base: str = ""  # the path of the composite that it is in, from which ties count

    @property
    def name(self) -> str:
        return self.call.module.name

    @property
    def op(self) -> str:
        """The op's name, or the block's."""
        return self.call.module.kind

    @property
    def span(self) -> Span:
        """Where the call is written."""
        return self.call.span

    @property
    def instance(self) -> Instance | None:
        """`None` for a `def` block or a network."""
        callee = self.call.callee
        return callee.instance if isinstance(callee, Block) else callee

    @property
    def leaf(self) -> Instance | None:
        """The instance, if it has no parts."""
        return None if self.instance is None or self.instance.is_composite else self.instance

    @property
    def is_block(self) -> bool:
        return isinstance(self.call.callee, Block)

    @property
    def body(self) -> Graph | None:
        callee = self.call.callee
        return callee.graph if isinstance(callee, Block) else callee.body

    @property
    def args(self) -> Mapping[str, object]:
        callee = self.instance or self.call.callee
        if isinstance(callee, Block):
            return copy.deepcopy(dict(callee.args))
        return callee.op.Args.resolved({name: plain(v) for name, v in callee.args.items()})

    @property
    def input_tensors(self) -> dict[str, int]:
        """The number in `graph` of each input, by port."""
        callee = self.call.callee
        ports = callee.graph.inputs if isinstance(callee, Block) else None
        names = callee.op.tensor_names(callee.ports) if isinstance(callee, Instance) else ports
        return dict(zip(names or (), self.call.inputs, strict=True))

    @property
    def port_positions(self) -> dict[int, int]:
        """The place of each input among its instance's. A block that an op takes may read more."""
        instance = self.instance
        names = instance.op.tensor_names(instance.ports) if instance else []
        return {n: names.index(name) for n, name in enumerate(self.input_tensors) if name in names}

    @property
    def output_tensors(self) -> dict[str, int]:
        callee = self.call.callee
        if isinstance(callee, Block):
            return dict(zip(callee.graph.outputs, self.call.outputs, strict=True))
        return dict(
            zip(callee.op.tensor_names(callee.output_ports), self.call.outputs, strict=True)
        )

    @property
    def inputs(self) -> dict[str, PlainShape]:
        return self._shapes(self.input_tensors)

    @property
    def outputs(self) -> dict[str, PlainShape]:
        return self._shapes(self.output_tensors)

    @lazy
    def children(self) -> tuple[Node, ...]:
        prefix = f"{self.path}."
        base = self._base if self.is_block else prefix
        return nodes_of(self.body, prefix, self.is_repeat, base) if self.body else ()

    @lazy
    def weight_keys(self) -> tuple[str, ...]:
        """Its keys in `plan.weights`, those of its children included."""
        if self.instance and not self.is_block:
            return tuple([f"{self.path}.{key}" for key in self.instance.weights])
        own = [child for child in self.children if not child.call.tie]
        return tuple([key for child in own for key in child.weight_keys])

    @property
    def instances(self) -> list[Instance]:
        """Its own, or those of the calls in its block."""
        callee = self.call.callee
        return list(callee.graph.instances()) if isinstance(callee, Block) else [callee]

    @property
    def macs_formula(self) -> Dim | None:
        """Its multiply-adds in terms of the run-time sizes; `None` if a spec does not say."""
        return total_macs(self.instances)

    def _shapes(self, tensors: Mapping[str, int]) -> dict[str, PlainShape]:
        types = self.graph.types
        return {name: plain(types[t][0]) for name, t in tensors.items() if t in types}

    def __repr__(self) -> str:
        return f"<node {self.path}: {self.op} {self.inputs} -> {self.outputs}>"


def nodes_of(
    graph: Graph, prefix: str = "", in_repeat: bool = False, base: str = ""
) -> tuple[Node, ...]:
    nodes = []
    for call in graph.calls:
        path = base + call.tie if call.tie else prefix + call.module.name
        nodes.append(Node(call, graph, path, in_repeat or bool(call.tie), base))
    return tuple(nodes)


def walk(nodes: tuple[Node, ...]) -> Iterator[Node]:
    """Every node at any depth, each before its children."""
    stack = list(nodes[::-1])
    while stack:
        yield (node := stack.pop())
        stack += node.children[::-1]
