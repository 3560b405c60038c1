"""A layer's weight as its kernel reads it: in 16 bits, if that holds every one of its values.

A product with few rows takes as long as reading the weight does, so half the bytes are half the
time. The arithmetic is float32 either way.
"""

from __future__ import annotations

import weakref
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from opspec.backend.freeze.graph.layers import Layer
from opspec.backend.freeze.native import tiles
from opspec.backend.freeze.native.machine import Processor, processor
from opspec.backend.freeze.native.memory import lasting_copy
from opspec.backend.freeze.native.sums import ROWS

_BLOCK_BYTES = 256 << 10  # this much of the input stays in the second cache while panels go by
_LEAST_TILES = 12  # in a block; each block reads the whole weight, perhaps from memory
_CHECKED_ROWS = 128  # at a time: they stay in the cache, and the first usually tell
_LEAST_SHARED = 1 << 16  # multiply-adds; less is done before a second thread wakes


class Packed:
    """Of a weight `[width, depth, *taps]`."""

    def __init__(self, weight: Tensor, bias: Tensor | None, cpu: Processor) -> None:
        self._shape, self.sources = weight.shape, list[weakref.ref[Tensor]]()
        self.width, self.depth = weight.shape[:2]
        stored = _narrowest(weight.movedim(1, -1).flatten(1), cpu)
        self._length, spare = stored.shape[1], -self.width % (4 * cpu.lanes)
        stored = F.pad(stored, (0, 0, 0, spare)) if spare else stored
        # A word holds two bfloat16, which a shift and a mask part into two vectors.
        order = (0, 3, 2, 1) if stored.dtype is torch.bfloat16 else (0, 3, 1, 2)
        self.panels = lasting_copy(stored.reshape(-1, 2, cpu.lanes, self._length).permute(order))
        self.bias = weight.new_zeros(self.width)
        if bias is not None:
            self.bias[:] = bias
        block = ROWS * max(_LEAST_TILES, _BLOCK_BYTES // (4 * self.depth * ROWS))
        self._fixed = self.panels.data_ptr(), self.bias.data_ptr(), self.width, self.depth, block

    def arguments(
        self, threads: Any, x: Any, out: Any, residual: Any, rows: int
    ) -> tiles.Arguments:
        is_small = rows * self.width * self._length < _LEAST_SHARED
        return tiles.Arguments(1 if is_small else threads, x, out, residual, rows, *self._fixed)

    def unpacked(self) -> Tensor:
        order = (0, 3, 2, 1) if self.panels.dtype is torch.bfloat16 else (0, 2, 3, 1)
        rows = self.panels.permute(order).reshape(-1, *self._shape[2:], self.depth)
        return rows[: self.width].movedim(-1, 1).float()


_PACKED: weakref.WeakValueDictionary[tuple[int, ...], Packed] = weakref.WeakValueDictionary()


def packed(layer: Layer) -> Packed | None:
    """The layer's weight, if there is a kernel for it. A model's passes and steps all share it."""
    weight, cpu = layer.parts[0], processor()
    if not (weight.dtype is torch.float32 and weight.is_cpu and weight.numel() and cpu):
        return None
    key = tuple(map(id, layer.sources))
    found = _PACKED.get(key)
    if found is None or any(source() is None for source in found.sources):  # an id is used again
        found = _PACKED[key] = Packed(layer.weight, layer.bias, cpu)
        found.sources = [weakref.ref(tensor) for tensor in layer.sources if tensor is not None]
    return found


def _narrowest(weight: Tensor, cpu: Processor) -> Tensor:
    for dtype in [torch.bfloat16, torch.float16] if cpu.widens_float16 else [torch.bfloat16]:
        if all(part.to(dtype).float().equal(part) for part in torch.split(weight, _CHECKED_ROWS)):
            return weight.to(dtype)
    return weight
