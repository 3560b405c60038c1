"""For `[stands_for]`."""

from collections.abc import Sequence

import torch
from torch import Tensor

from ..core.from_torch import Op


def axes_of(dim: int | Sequence[int] | None) -> int | Sequence[int] | None:
    """To torch, no axes are all of them."""
    return dim if dim is None or isinstance(dim, int) else dim[0] if len(dim) == 1 else dim or None


def reduced(
    op: Op, x: Tensor, dim: int | Sequence[int] | None, keepdim: bool, result: Tensor
) -> Tensor:
    if result.is_floating_point():
        x = x.to(result.dtype)
    return op(x, dim=axes_of(dim), keepdim=keepdim)


def extremes(x: Tensor, places: Tensor, dim: int, keepdim: bool) -> tuple[Tensor, Tensor]:
    """What `max` gives along an axis. Unlike `amax`, its gradient goes to one of equal values."""
    values = x.gather(dim, places)
    return (values, places) if keepdim else (values.squeeze(dim), places.squeeze(dim))


def counted_below(bounds: Tensor, x: Tensor | float, right: bool) -> Tensor:
    """Where each value falls among sorted bounds."""
    x = torch.as_tensor(x)[..., None]
    bounds = bounds if bounds.ndim == 1 else bounds[..., None, :]
    return (bounds <= x if right else bounds < x).sum(-1)


def histogram(x: Tensor, bins: int, low: float, high: float) -> Tensor:
    x = x.flatten()[:, None]
    places = ((x - low) * bins / (high - low)).floor().clamp(max=bins - 1)
    return ((places == torch.arange(bins)) & (x <= high)).sum(0)
