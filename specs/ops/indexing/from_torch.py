"""For `[stands_for]`: torch's indexing by tensors."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from ..core.from_torch import Op, same


def expanded(op: Op, x: Tensor, shape: Sequence[int]) -> Tensor:
    old = [None] * (len(shape) - x.ndim) + list(x.shape)
    sizes = [-1 if a is not None and same(a, b) else b for a, b in zip(old, shape, strict=True)]
    return x if all(same(size, -1) for size in sizes) else op(x, sizes=sizes)


def _positions(indices: Sequence[Tensor | None]) -> list[Tensor | None]:
    """With the positions of its true values in the place of each mask."""
    found: list[Sequence[Tensor | None]] = [
        i.nonzero().unbind(1) if i is not None and i.dtype == torch.bool else [i] for i in indices
    ]
    return [index for own in found for index in own]


def taken(op: Op, x: Tensor, indices: Sequence[Tensor | None]) -> Tensor:
    indices = _positions(indices)
    axes = [axis for axis, index in enumerate(indices) if index is not None]
    given = [index for index in indices if index is not None]
    if axes[-1] - axes[0] >= len(axes):  # axes that lie apart give theirs in front
        return x.movedim(axes, list(range(len(axes))))[tuple(given)]
    if len(given) > 3:
        first, second = (given[n] % x.shape[axes[n]] for n in range(2))
        both = first * x.shape[axes[1]] + second
        whole: list[slice | Tensor] = [slice(None)] * axes[0]
        return x.flatten(axes[0], axes[1])[(*whole, both, *given[2:])]
    return op(x, *given, dim=axes[0])


def put(x: Tensor, indices: Sequence[Tensor | None], values: Tensor, accumulate: bool) -> Tensor:
    """`x`, with `values` at `x[indices]`."""
    *before, last = indices
    is_alone = all(index is None for index in before)
    if last is not None and last.dtype == torch.bool and is_alone and not accumulate:
        after = x.ndim - len(before) - last.ndim
        mask = last.reshape((*last.shape, *[1] * after))
        if values.ndim <= after:
            return torch.where(mask, values.to(x.dtype), x)
    scatter = torch.scatter_add if accumulate else torch.scatter
    if last is not None and last.dtype != torch.bool and last.ndim == 1 and not before:
        rows = torch.arange(x.shape[0])[last]  # counted from the first
        places = rows[(slice(None), *[None] * (x.ndim - 1))].expand(-1, *x.shape[1:])
        if values.ndim <= x.ndim:
            return scatter(x, 0, places, values.to(x.dtype).expand(places.shape))
    numbers = torch.arange(math.prod(x.shape)).reshape(x.shape)
    places = torch.ops.aten.index(numbers, indices)
    values = values.reshape(values.shape[max(values.ndim - places.ndim, 0) :])
    given = values.to(x.dtype).expand(places.shape).flatten()
    return scatter(x.flatten(), 0, places.flatten(), given).reshape(x.shape)


def windows(x: Tensor, axis: int, size: int, step: int) -> Tensor:
    axis %= x.ndim
    starts = torch.arange((x.shape[axis] - size) // step + 1) * step
    whole: list[slice | Tensor] = [slice(None)] * axis
    return x[(*whole, starts[:, None] + torch.arange(size))].movedim(axis + 1, -1)


def strided(
    x: Tensor, sizes: Sequence[int], strides: Sequence[int], offset: int | None
) -> Tensor | None:
    """`as_strided`, of a tensor whose values fill its memory in their order."""
    if not (x.is_contiguous() and same(x.storage_offset(), 0)):  # type: ignore[arg-type]
        return None
    places = torch.full((), offset or 0)
    for size, stride in zip(sizes, strides, strict=True):
        places = places[..., None] + torch.arange(size) * stride
    return x.flatten()[places]
