"""Builds a plan's model."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import torch
from torch import nn

from opspec.backend.emit import entry
from opspec.backend.emit.op_module import build_op, measure
from opspec.backend.emit.wiring import Link, Wiring
from opspec.backend.model import capacity, first_values, tensors
from opspec.backend.model.block import Block, Network, assemble
from opspec.backend.model.drawing import drawing
from opspec.ir.nodes import Node
from opspec.plan.plan import Plan
from opspec.spec.format.arguments import class_name

__all__ = ["build", "measure", "planned_bytes", "skeleton"]

Leaf = Callable[[Node], nn.Module]


def build(plan: Plan, device: Any = None, seed: int | None = None) -> Network:
    target, dtype = capacity.device_of(device), getattr(torch, plan.dtype)
    capacity.require(planned_bytes(plan), target)
    # Weights are drawn on the CPU in float32, so that a seed means the same on every device.
    workshop = target if target.type == "meta" else first_values.CPU
    stays = target == workshop and dtype is torch.float32
    leaves = {}
    with drawing(seed), first_values.on_device(workshop):
        for node, module in first_values.drawn_leaves(plan):
            # A weight may be declared in one dtype and made in another, so all are cast.
            is_ready = stays and not node.weight_keys
            leaves[node.path] = module if is_ready else tensors.cast(module, target, dtype)
    model = _network(plan, lambda node: leaves[node.path])
    tensors.tie(model, {key: w.tied_to for key, w in plan.weights.items() if w.tied_to})
    return model


def planned_bytes(plan: Plan) -> int:
    return sum(weight.bytes for weight in plan.weights.values() if not weight.tied_to)


def skeleton(plan: Plan, share: bool = False) -> Network:
    """The plan's modules, untied and with no values. With `share`, equal ones are one object."""
    make: Callable[[Any], nn.Module] = cache(build_op) if share else build_op
    with first_values.undrawn():
        return _network(plan, lambda node: make(node.instance))


def _network(plan: Plan, leaf: Leaf) -> Network:
    root, test = plan.graph, entry.test_source(plan)
    wiring = Wiring.of(
        "Network", Network, root.inputs, _links(plan.nodes), [*root.outputs.values()], test=test
    )
    model: Network = assemble(wiring, {node.name: _module(node, leaf) for node in plan.nodes})
    model.plan, model.compute = plan, getattr(torch, plan.dtype)
    return model


def _module(node: Node, leaf: Leaf) -> nn.Module:
    if node.body is None:
        return leaf(node)
    inputs, outputs = node.body.inputs, list(node.body.outputs.values())
    wiring = Wiring.of(
        class_name(node.op), Block, inputs, _links(node.children), outputs, _unpacks(node)
    )
    block: nn.Module = assemble(
        wiring, {child.name: _module(child, leaf) for child in node.children}
    )
    return block


def _links(nodes: Sequence[Node]) -> list[Link]:
    links = []
    for node in nodes:
        inputs: list[int | None] = list(node.call.inputs)
        if node.leaf:
            for position, port in enumerate(node.leaf.op.spec.shape.inputs):
                if port.name not in node.leaf.ports and position < len(inputs):
                    inputs.insert(position, None)
        links.append(Link(node.name, tuple(inputs), node.call.outputs, _unpacks(node)))
    return links


def _unpacks(node: Node) -> bool:
    variadic = node.instance and any(port.variadic for port in node.instance.op.spec.shape.outputs)
    return bool(variadic) or len(node.call.outputs) != 1
