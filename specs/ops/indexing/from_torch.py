"""For `[stands_for]`: torch's indexing by tensors."""

import math

import torch

from ..core.from_torch import same


def expanded(op, x, shape):
    old = [None] * (len(shape) - x.ndim) + list(x.shape)
    sizes = [-1 if a is not None and same(a, b) else b for a, b in zip(old, shape, strict=True)]
    return x if all(same(size, -1) for size in sizes) else op(x, sizes=sizes)


def _positions(indices):
    """With the positions of its true values in the place of each mask."""
    is_mask = [index is not None and index.dtype == torch.bool for index in indices]
    found = [i.nonzero().unbind(1) if m else [i] for i, m in zip(indices, is_mask, strict=True)]
    return [index for own in found for index in own]


def taken(op, x, indices):
    indices = _positions(indices)
    axes = [axis for axis, index in enumerate(indices) if index is not None]
    given = [indices[axis] for axis in axes]
    if axes[-1] - axes[0] >= len(axes):  # axes that lie apart give theirs in front
        return x.movedim(axes, list(range(len(axes))))[tuple(given)]
    if len(given) > 3:
        first, second = (given[n] % x.shape[axes[n]] for n in range(2))
        both = first * x.shape[axes[1]] + second
        return x.flatten(axes[0], axes[1])[(*[slice(None)] * axes[0], both, *given[2:])]
    return op(x, *given, dim=axes[0])


def put(x, indices, values, accumulate):
    """`x`, with `values` at `x[indices]`."""
    *before, last = indices
    is_masked = last is not None and last.dtype == torch.bool and all(i is None for i in before)
    if is_masked and not accumulate:
        after = x.ndim - len(before) - last.ndim
        mask = last.reshape((*last.shape, *[1] * after))
        if values.ndim <= after:
            return torch.where(mask, values.to(x.dtype), x)
    numbers = torch.arange(math.prod(x.shape)).reshape(x.shape)
    places = torch.ops.aten.index(numbers, indices)
    values = values.reshape(values.shape[max(values.ndim - places.ndim, 0) :])
    scatter = torch.scatter_add if accumulate else torch.scatter
    given = values.to(x.dtype).expand(places.shape).flatten()
    return scatter(x.flatten(), 0, places.flatten(), given).reshape(x.shape)


def windows(x, axis, size, step):
    axis %= x.ndim
    starts = torch.arange((x.shape[axis] - size) // step + 1) * step
    return x[(*[slice(None)] * axis, starts[:, None] + torch.arange(size))].movedim(axis + 1, -1)
