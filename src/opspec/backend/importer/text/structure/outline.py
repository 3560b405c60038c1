"""A program as a tree of nodes: calls of ops, and runs of the modules that deserve a `def`."""

from __future__ import annotations

import re
from collections.abc import Iterator
from functools import cached_property

from attrs import define, field

from opspec.backend.importer.program import Call, Program, Scope
from opspec.backend.importer.text.structure.lists import LIST
from opspec.backend.importer.text.values.arguments import needed_arguments

ABSENT = -1  # in place of the tensor of an optional input that is not given
_CONTAINERS = ("Sequential", "ModuleList", "ModuleDict")


@define(eq=False, slots=False)
class Node:
    """`origin` is its path in the original, `label` that from its parent, and `path` the new one.

    A run's `inputs` and `outputs` follow its block's parameters and results. They have `None`
    where this run has no use for one.
    """

    kind: str
    origin: tuple[str, ...]
    call: Call | None = None
    children: list[Node] = field(factory=list)
    args: dict[str, object] = field(factory=dict)
    inputs: list[int | None] = field(factory=list)
    outputs: list[int | None] = field(factory=list)
    ports: tuple[str, ...] = ()
    label: tuple[str, ...] = ()
    path: str = ""
    options: dict[str, object] = field(factory=dict)

    def walk(self) -> Iterator[Node]:
        yield self
        for child in self.children:
            yield from child.walk()

    @cached_property
    def calls(self) -> list[Call]:
        return [node.call for node in self.walk() if node.call]

    @cached_property
    def has_weights(self) -> bool:
        return any(call.weights for call in self.calls)

    @cached_property
    def height(self) -> int:
        return 1 + max((child.height for child in self.children), default=-1)


def outline(program: Program) -> Node:
    root = node_of(program.root)
    _tidy(root)
    _label(root)
    return root


def input_rank(program: Program, node: Node) -> int:
    """That of a call's first tensor, or 0."""
    return program.tensors[node.call.inputs[0][1]].rank if node.call and node.call.inputs else 0


def _parts(path: str | None) -> tuple[str, ...]:
    return tuple(path.split(".")) if path else ()


def node_of(item: Call | Scope) -> Node:
    if isinstance(item, Scope):
        return Node(item.kind, _parts(item.path), children=list(map(node_of, item.items)))
    ports: list[str] = []
    inputs: list[int | None] = []
    for port in item.op.spec.shape.inputs:
        given = [number for name, number in item.inputs if name == port.name]
        for number in given if given or port.variadic else [ABSENT]:
            ports.append(port.name)
            inputs.append(number)
    args, outputs = needed_arguments(item), list[int | None](item.outputs)
    if item.path == LIST:
        return Node(LIST, (), item, [], {}, inputs, outputs, tuple(ports))
    return Node(item.op.name, _parts(item.path), item, [], args, inputs, outputs, tuple(ports))


def _is_one_layer(run: Node) -> bool:
    """Whether it is a single call that is not of a module of its own."""
    first, *others = run.children
    is_below = len(first.origin) > len(run.origin) and first.origin[: len(run.origin)] == run.origin
    is_module = is_below and first.has_weights and bool(first.inputs)
    return bool(first.call) and not (others or is_module)


def _is_layer_with_constants(run: Node) -> bool:
    """Whether it is named as its last op is, as `Linear` is, and its others read no input."""
    *before, last = run.children
    made = {number for node in before for call in node.calls for number in call.outputs}
    is_closed = all(n in made for node in before for call in node.calls for _, n in call.inputs)
    return is_closed and bool(last.call) and run.kind.lower() == last.kind


def _tidy(node: Node) -> None:
    """Dissolve the runs that say nothing, and make one of each inner list of a list of lists."""
    children: list[Node] = []
    for child in node.children:
        _tidy(child)
        if child.call:
            children.append(child)
        elif _is_one_layer(child):
            child.children[0].origin = child.origin
            children += child.children
        elif _is_layer_with_constants(child):
            child.children[-1].origin = child.origin
            children += child.children
        elif child.kind not in _CONTAINERS:
            children.append(child)
        elif _is_stage(child, node):
            child.kind = _stem(child.origin)
            children.append(child)
        else:
            children += child.children
    node.children = _with_inner_lists(node, children)


def _stem(origin: tuple[str, ...]) -> str:
    stems = [stem for part in origin if (stem := part.rstrip("0123456789_"))]
    return stems[-1].removesuffix("s") or stems[-1] if stems else "block"


def _is_stage(container: Node, parent: Node) -> bool:
    """Whether it is one of several containers that differ by a number, as `layer1` is."""

    def family(node: Node) -> str:
        return re.sub(r"\d+$", "#", ".".join(node.origin))

    alike = {other.origin for other in parent.children if family(other) == family(container)}
    return len(alike) > 1


def _with_inner_lists(parent: Node, children: list[Node]) -> list[Node]:
    depth, grouped = len(parent.origin), list[Node]()
    made: Node | None = None
    for child in children:
        *outer, last = child.origin or ("",)
        is_inner = len(outer) > depth and last.isdigit() and outer[-1].isdigit()
        if not is_inner or child.origin[:depth] != parent.origin:
            grouped.append(child)
            made = None
            continue
        if made is None or made.origin != tuple(outer):
            made = Node(_stem(tuple(outer)), tuple(outer))
            grouped.append(made)
        made.children.append(child)
    return grouped


def _label(parent: Node) -> None:
    depth = len(parent.origin)
    for child in parent.children:
        origin = child.origin
        if child.call and child.has_weights and origin in ((), parent.origin):
            origin = _parts(next(iter(child.call.weights.values())).source)
            origin = origin[:-1] if child.inputs else origin
        child.label = origin[depth:] if origin[:depth] == parent.origin else origin[-1:]
        _label(child)
