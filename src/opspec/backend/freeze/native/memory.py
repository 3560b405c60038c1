"""Memory for packed weights, in huge pages where the system has them.

A step reads every weight once, and with small pages it spends a part of that time finding them.
"""

from __future__ import annotations

import mmap
import threading
import weakref
from contextlib import suppress

import torch
from torch import Tensor

_LEAST, _REGION, _LINE = 256 << 10, 64 << 20, 64  # bytes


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
                region, self._used = mmap.mmap(-1, max(size, _REGION), mmap.MAP_PRIVATE), 0
                self._latest = weakref.ref(region)
                with suppress(OSError):
                    region.madvise(mmap.MADV_HUGEPAGE)
            start, self._used = self._used, self._used + size + -size % _LINE
            return region, start


_REGIONS = _Regions()


def lasting_copy(tensor: Tensor) -> Tensor:
    """A contiguous copy."""
    if tensor.nbytes < _LEAST or not hasattr(mmap, "MADV_HUGEPAGE"):
        return tensor.clone(memory_format=torch.contiguous_format)
    region, start = _REGIONS.take(tensor.nbytes)
    memory = torch.frombuffer(region, dtype=tensor.dtype, count=tensor.numel(), offset=start)
    return memory.view(tensor.shape).copy_(tensor)
