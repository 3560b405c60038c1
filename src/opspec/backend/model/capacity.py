"""Chooses the device, and refuses a model that it has no room for."""

from __future__ import annotations

import math
import warnings
from contextlib import suppress
from typing import Any

import torch

from opspec.backend.model import cgroups
from opspec.base.diagnostics import error
from opspec.report.summary import readable_bytes

_ALWAYS_FITS = 64 << 20
_LARGEST_TENSOR = 2**63 - 1
META_HELP = 'to inspect it or to shard it, build it without memory: device="meta"'


def device_of(device: Any) -> torch.device:
    if device is None:
        return torch.get_default_device()
    try:
        return torch.empty(0, device=device).device
    except (AssertionError, ImportError, RuntimeError, TypeError) as caught:
        reason = str(caught).partition("\n")[0][:200]
        raise error("E_ARGUMENT", f"cannot use the device {device!r}: {reason}") from None


def free_bytes(device: torch.device) -> int | None:
    """The memory that could be had now, or `None` where nothing tells."""
    if device.type == "cuda":
        cached = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
        return torch.cuda.mem_get_info(device)[0] + cached
    if device.type != "cpu":
        return None
    import psutil

    ram, swap = math.inf, 0
    # In a sandbox, psutil fails or warns in as many ways as /proc can be incomplete.
    with warnings.catch_warnings(action="ignore"):
        with suppress(Exception):
            ram = psutil.virtual_memory().available
        with suppress(Exception):
            swap = psutil.swap_memory().free
    free = cgroups.within_limits(ram, swap)
    return int(free) if math.isfinite(free) else None


def require(size: int, device: torch.device) -> None:
    """Raise `E_LIMIT` unless weights of `size` bytes fit on the device."""
    if size > _LARGEST_TENSOR:
        message = "the model's weights take more bytes than a machine can address"
        raise error("E_LIMIT", message)
    if size > _ALWAYS_FITS and (free := free_bytes(device)) is not None and size > free:
        message = (
            f"the model's weights need {readable_bytes(size)}, "
            f"but {device} has {readable_bytes(free)} free"
        )
        raise error("E_LIMIT", message, None, META_HELP)
