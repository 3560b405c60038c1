"""Builds a plan's model."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any

import torch
from torch import nn

from opspec.plan.nodes import Node
from opspec.plan.plan import Plan
from opspec.runtime import entry
from opspec.runtime.block import Link, Network, Wiring, assemble
from opspec.runtime.op_module import build_op, measure
from opspec.solve.step import Step
from opspec.spec.arguments import class_name

__all__ = ["build", "measure"]

# Builds draw from torch's one global generator, so they take turns.
_BUILDING = threading.RLock()


def build(plan: Plan, device: Any = None, seed: int | None = None) -> Network:
    target = torch.get_default_device() if device is None else torch.device(device)
    dtype = getattr(torch, plan.dtype)
    # Weights are drawn on the CPU in float32, so that a seed means the same on every device.
    workshop = target if target.type == "meta" else torch.device("cpu")
    settings = {
        key: w
        for key, w in plan.weights.items()
        if w.init or w.tied_to or not (w.trainable or w.buffer)
    }

    def leaf(node: Node, step: Step) -> nn.Module:
        with nullcontext() if workshop == torch.get_default_device() else workshop:
            module = build_op(step)
        for key in node.weight_keys if settings else ():
            if weight := settings.get(key):
                parameter = module.get_parameter(key[len(node.path) + 1 :])
                parameter.requires_grad_(weight.trainable)
                if weight.init and not weight.tied_to:
                    getattr(nn.init, weight.init.function)(parameter, **dict(weight.init.arguments))
        return module.to(target, dtype) if node.weight_keys else module

    root = plan.solution.graph.root
    wiring = Wiring.of(
        "Network", root.inputs, _links(plan.nodes), root.outputs, test=entry.test_source(plan)
    )
    with _BUILDING, _seeded(seed):
        model: Network = assemble(wiring, {node.name: _module(node, leaf) for node in plan.nodes})
    model.plan, model.compute = plan, dtype
    tie_weights(model)
    return model


def tie_weights(model: Network) -> None:
    for key, weight in model.plan.weights.items():
        if weight.tied_to and not weight.buffer:
            owner, _, name = key.rpartition(".")
            setattr(model.get_submodule(owner), name, model.get_parameter(weight.tied_to))


@contextmanager
def _seeded(seed: int | None) -> Iterator[None]:
    with torch.random.fork_rng(devices=[], enabled=seed is not None):
        if seed is not None:
            torch.default_generator.manual_seed(int(seed))
        yield


def _module(node: Node, leaf: Callable[[Node, Step], nn.Module]) -> nn.Module:
    step = node.step
    if step and not step.body:
        return leaf(node, step)
    outputs: Sequence[int]
    if step and step.body:
        inputs, outputs = step.body.graph.root.inputs, step.body.graph.root.outputs
    else:
        inputs, outputs = node.tensors[0], list(node.tensors[1].values())
    wiring = Wiring.of(class_name(node.op), inputs, _links(node.children), outputs, _unpacks(node))
    block: nn.Module = assemble(
        wiring, {child.name: _module(child, leaf) for child in node.children}
    )
    return block


def _links(nodes: Sequence[Node]) -> list[Link]:
    links = []
    for node in nodes:
        given, outputs = node.tensors
        inputs: list[int | None] = list(given.values())
        if node.step and not node.step.body:
            for position, port in enumerate(node.step.op.spec.shape.inputs):
                if port.name not in node.step.ports and position < len(inputs):
                    inputs.insert(position, None)
        links.append(Link(node.name, tuple(inputs), tuple(outputs.values()), _unpacks(node)))
    return links


def _unpacks(node: Node) -> bool:
    variadic = node.step and any(port.variadic for port in node.step.op.spec.shape.outputs)
    return bool(variadic) or len(node.tensors[1]) != 1
