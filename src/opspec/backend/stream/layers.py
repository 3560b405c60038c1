"""The model's layers as steps call them, and what a user may have done to them since the build."""

from __future__ import annotations

import torch
from torch import nn

from opspec.backend.model.block import Network
from opspec.backend.weights.changes import changed_layers
from opspec.base.diagnostics import Error, error
from opspec.ir.stream.bounds import Bounds
from opspec.ir.stream.masks import Stored
from opspec.ir.stream.schedule import Schedule


def in_eval_mode(layer: nn.Module) -> nn.Module:
    """A stand-in with the layer's own weights and hooks, whatever mode the layer is put in."""
    twin = object.__new__(type(layer))
    parts = {n: part if part is None else in_eval_mode(part) for n, part in layer._modules.items()}
    vars(twin).update(vars(layer), training=False, _modules=parts)
    return twin


def changed_parts(network: Network, schedule: Schedule) -> dict[str, str]:
    """The layers that the user put in, which steps call. Raises for one that they pass over."""
    stepped = {s.path for s, form in schedule.forms.items() if form.has_step or form.is_placed}
    nodes = [node for node in network.plan.walk() if node.path in stepped or not node.leaf]
    changed = changed_layers(network)
    for path in ("", *(node.path for node in nodes)):
        if path in changed:
            raise _passed_over(
                path, "is not as it was built", "make the change in the network's text"
            )
        if _has_hooks(network.get_submodule(path)):
            raise _passed_over(
                path, "has a forward hook", "remove it, or move it to a layer inside"
            )
    return changed


def stored_masks(network: Network) -> Stored:
    """What each square buffer holds now, since it may be a mask."""
    found = set()
    for name, table in network.named_buffers(remove_duplicate=False):
        is_square = table.ndim > 1 and table.shape[-1] == table.shape[-2] > 1
        if is_square and table.numel() and not (table.is_meta or table.is_complex()):
            table = table.to(torch.uint8) if table.dtype is torch.bool else table
            is_later = torch.ones(table.shape[-2:], dtype=torch.bool, device=table.device).triu(1)
            parts = table.where(is_later, table[..., :1, 1:2]), table.diagonal(0, -2, -1)
            ends = [[Bounds.of(end.item()) for end in part.aminmax()] for part in parts]
            found.add((name, *[low.either(high) for low, high in ends]))
    return frozenset(found)  # type: ignore[arg-type]


def _passed_over(path: str, words: str, fix: str) -> Error:
    name = f"`{path}`" if path else "the model"
    return error("E_ARGUMENT", f"{name} {words}, and a step would pass over that", None, fix)


def _has_hooks(layer: nn.Module) -> bool:
    return bool(layer._forward_hooks or layer._forward_pre_hooks)
