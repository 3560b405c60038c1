"""For the steps whose rounding would be amplified: angles, running states and choices."""

from collections.abc import Callable

import torch
from torch import Tensor


def autocasts(x: object) -> bool:
    return isinstance(x, Tensor) and not x.is_meta and torch.is_autocast_enabled(x.device.type)


def without_autocast(function: Callable[..., Tensor], x: Tensor, *others: object) -> Tensor:
    """`function(x, *others)`, in the dtypes of its arguments."""
    if not autocasts(x):
        return function(x, *others)
    with torch.autocast(x.device.type, enabled=False):
        return function(x, *others)


def widened(x: Tensor) -> Tensor:
    """`x` in float32 at least."""
    return x.to(torch.promote_types(x.dtype, torch.float32))
