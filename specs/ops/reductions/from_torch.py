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


def ranked(x: Tensor, rank: int, dim: int, keepdim: bool) -> tuple[Tensor, Tensor]:
    """The value that has `rank` others before it, and its position."""
    return extremes(x, x.sort(dim=dim, stable=True)[1].narrow(dim, rank, 1), dim, keepdim)


def median(x: Tensor, dim: int | None, keepdim: bool) -> Tensor | tuple[Tensor, Tensor]:
    """The lower of the middle two, or else the first NaN."""
    if dim is None:
        return median(x.flatten(), 0, False)[0]
    places = ranked(x, (x.shape[dim] - 1) // 2, dim, True)[1]
    if x.is_floating_point():
        first = x.isnan().long().argmax(dim, keepdim=True)
        places = torch.where(x.isnan().any(dim, keepdim=True), first, places)
    return extremes(x, places, dim, keepdim)


def quantile(x: Tensor, q: Tensor | float, dim: int | None, keepdim: bool) -> Tensor:
    """With a straight line between neighbouring values. Several shares give a new first axis."""
    if dim is None:
        found = quantile(x.flatten(), q, 0, False)
        return found.reshape((*found.shape, *[1] * x.ndim)) if keepdim else found
    shares = torch.as_tensor(q, dtype=x.dtype)
    ordered, place = x.movedim(dim, 0).sort(0)[0], shares.reshape(-1) * (x.shape[dim] - 1)
    low, high = ordered[place.long()], ordered[place.ceil().long()]
    found = low + (high - low) * (place - place.floor()).reshape(-1, *[1] * (x.ndim - 1))
    found = found.masked_fill(x.isnan().any(dim), float("nan"))
    found = found.unsqueeze(dim % x.ndim + 1) if keepdim else found
    return found if shares.ndim else found[0]
