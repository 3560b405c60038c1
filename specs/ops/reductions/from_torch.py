"""For `[stands_for]`."""

import torch


def axes_of(dim):
    """To torch, no axes are all of them."""
    return dim if dim is None or isinstance(dim, int) else dim[0] if len(dim) == 1 else dim or None


def reduced(op, x, dim, keepdim, result):
    if result.is_floating_point():
        x = x.to(result.dtype)
    return op(x, dim=axes_of(dim), keepdim=keepdim)


def extremes(x, places, dim, keepdim):
    """What `max` gives along an axis. Unlike `amax`, its gradient goes to one of equal values."""
    values = x.gather(dim, places)
    return (values, places) if keepdim else (values.squeeze(dim), places.squeeze(dim))


def counted_below(bounds, x, right):
    """Where each value falls among sorted bounds."""
    x = torch.as_tensor(x)[..., None]
    bounds = bounds if bounds.ndim == 1 else bounds[..., None, :]
    return (bounds <= x if right else bounds < x).sum(-1)


def histogram(x, bins, low, high):
    x = x.flatten()[:, None]
    places = ((x - low) * bins / (high - low)).floor().clamp(max=bins - 1)
    return ((places == torch.arange(bins)) & (x <= high)).sum(0)
