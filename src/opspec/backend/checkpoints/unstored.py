"""Buffers that a model computes and does not store, which a build on the meta device has lost."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cache

import torch
from torch import Tensor, nn

from opspec.backend.checkpoints.filling import GIVE_MEMORY
from opspec.backend.checkpoints.planned import Planned
from opspec.backend.checkpoints.wrappers import Bare
from opspec.backend.model.build import skeleton
from opspec.backend.model.drawing import CPU
from opspec.base.diagnostics import error


def lost_buffers(model: Bare, network: Planned | None) -> Iterator[tuple[nn.Module, str, Tensor]]:
    """Each one's layer and name, with its value on the CPU."""

    @cache
    def computed() -> dict[str, Tensor]:
        return dict(skeleton(network.plan).named_buffers(remove_duplicate=False)) if network else {}

    for path, layer in model.layers.items():
        for name, buffer in layer.named_buffers(recurse=False):
            key = f"{path}.{name}".lstrip(".")
            if not buffer.is_meta or name not in layer._non_persistent_buffers_set:
                continue
            if buffer.numel() == 0:  # it only tells its layer the device
                yield layer, name, torch.empty(buffer.shape, dtype=buffer.dtype, device=CPU)
            elif network and (value := computed().get(network.prefix + key)) is not None:
                yield layer, name, value.to(buffer.dtype)
            else:
                message = f"`{key}` is on the meta device, and no checkpoint stores it"
                raise error("E_WEIGHTS", message, None, GIVE_MEMORY)
