"""Memory in huge pages. For a large new tensor, page faults cost more than filling it."""

from __future__ import annotations

import mmap
from contextlib import suppress

import torch
from torch import Tensor

_HUGE_PAGE = 2 << 20


def helps(size: int, device: torch.device) -> bool:
    return device.type == "cpu" and size >= _HUGE_PAGE and hasattr(mmap, "MADV_HUGEPAGE")


def region(size: int) -> mmap.mmap:
    memory = mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE)
    with suppress(OSError):  # the kernel may lack huge pages
        memory.madvise(mmap.MADV_HUGEPAGE)
    return memory


def tensor_in(memory: mmap.mmap, shape: torch.Size, dtype: torch.dtype, offset: int = 0) -> Tensor:
    flat = torch.frombuffer(memory, dtype=dtype, count=shape.numel(), offset=offset)
    return flat.view(shape).detach()
