"""Builds a plan's model."""

from __future__ import annotations

import torch
from torch import nn

from opspec.backend.model import capacity, tensors
from opspec.backend.model.block import Network, hosts
from opspec.backend.model.construction import constructed, emptied
from opspec.backend.model.drawing import CPU, drawing, on_device, undrawn
from opspec.backend.model.op_module import measure
from opspec.ir.nodes import Node
from opspec.plan.plan import Plan

__all__ = ["build", "measure", "planned_bytes", "skeleton"]


def build(plan: Plan, device: torch.types.Device = None, seed: int | None = None) -> Network:
    target, dtype = capacity.device_of(device), getattr(torch, plan.dtype)
    capacity.require(planned_bytes(plan), target)
    # Weights are drawn on the CPU in float32, so that a seed means the same on every device.
    workshop = target if target.type == "meta" else CPU
    stays = target == workshop and dtype is torch.float32

    def cast(node: Node, module: nn.Module) -> None:
        # A weight may be declared in one dtype and made in another, so the module is asked.
        if not (stays and tensors.is_all(module, target, dtype)):
            tensors.cast(module, target, dtype)

    with drawing(seed), on_device(workshop):
        model = constructed(plan, hosts, cast)
    tensors.tie(model, {key: w.tied_to for key, w in plan.weights.items() if w.tied_to})
    assert isinstance(model, Network)
    return model


def planned_bytes(plan: Plan) -> int:
    return sum(weight.bytes for weight in plan.weights.values() if not weight.tied_to)


def skeleton(plan: Plan, hollow: bool = False) -> Network:
    """The plan's modules, untied and with no values. A `hollow` one has no memory either."""

    def receive(node: Node, module: nn.Module) -> None:
        if hollow:
            emptied(module)

    with undrawn():
        model = constructed(plan, hosts, receive, with_first_values=False)
    assert isinstance(model, Network)
    return model
