"""Memory for packed weights and large results, in huge pages where the system has them.

A step reads every weight once, and with small pages it spends a part of that time finding them.
"""

from __future__ import annotations

import math
import mmap
import threading
import weakref

import torch
from torch import Tensor

from opspec.backend.weights import pages

_LEAST, _REGION, _LINE = 256 << 10, 64 << 20, 64  # bytes
_NEVER_REUSED = 32 << 20  # malloc gets fresh pages from the system for any larger block


class _Regions:
    """Hands out a region piece by piece. It is returned when the last tensor in it goes."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._latest: weakref.ref[mmap.mmap] | None = None
        self._used = 0

    def take(self, size: int) -> tuple[mmap.mmap, int]:
        with self._lock:
            region = None if self._latest is None else self._latest()
            if region is None or self._used + size > len(region):
                region, self._used = pages.region(max(size, _REGION)), 0
                self._latest = weakref.ref(region)
            start, self._used = self._used, self._used + size + -size % _LINE
            return region, start


_REGIONS = _Regions()


def lasting_copy(tensor: Tensor) -> Tensor:
    """A contiguous copy."""
    if tensor.nbytes < _LEAST or not pages.helps(_REGION, tensor.device):
        return tensor.clone(memory_format=torch.contiguous_format)
    region, start = _REGIONS.take(tensor.nbytes)
    return pages.tensor_in(region, tensor.shape, tensor.dtype, start).copy_(tensor)


def new_empty(like: Tensor, shape: tuple[int, ...]) -> Tensor:
    """For a kernel to fill, such as with a language model's scores."""
    size = math.prod(shape) * like.element_size()
    if size < _NEVER_REUSED or not pages.helps(size, like.device):
        return like.new_empty(shape)
    return pages.tensor_in(pages.region(size), torch.Size(shape), like.dtype)
