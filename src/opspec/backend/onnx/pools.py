"""Spells what ONNX lacks: adaptive pools at every size, and maxima that keep NaN."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode

# Each pool, and the number of its axes.
_MEANS: dict[object, int] = {
    F.adaptive_avg_pool1d: 1,
    F.adaptive_avg_pool2d: 2,
    F.adaptive_avg_pool3d: 3,
}
_MAXIMA: dict[object, int] = {
    F.adaptive_max_pool1d: 1,
    F.adaptive_max_pool2d: 2,
    F.adaptive_max_pool3d: 3,
}
_PLAIN_MAXIMA = {F.max_pool1d, F.max_pool2d, F.max_pool3d, torch.amax, Tensor.amax}


class PoolsByBins(TorchFunctionMode):
    """In force while a model is traced, so that its layers can stay torch's own."""

    def __torch_function__(
        self,
        func: Callable[..., object],
        types: object,
        args: Sequence[Any] = (),
        kwargs: dict[str, object] | None = None,
    ) -> object:
        axes = _MEANS.get(func) or _MAXIMA.get(func)
        if axes and len(args) == 2:
            x, wanted = args
            sizes = wanted if isinstance(wanted, Sequence) else [wanted] * axes
            counts = {axis: n for axis, n in enumerate(sizes, x.ndim - axes) if n is not None}
            if func in _MAXIMA:
                return _keeping_nan(lambda values: _maxima(values, counts), x)
            if not _is_ordinary_pool(x, counts):
                return _means(x, counts)
        if func in _PLAIN_MAXIMA and args and args[0].is_floating_point():
            return _keeping_nan(lambda values: func(values, *args[1:], **kwargs or {}), args[0])
        return func(*args, **kwargs or {})


def _keeping_nan(maximum: Callable[[Tensor], Any], x: Tensor) -> Tensor:
    """ONNX lets a maximum pass over NaN, and onnxruntime's do."""
    return torch.where(maximum(x.isnan().to(x.dtype)) > 0, torch.nan, maximum(x))


def _is_ordinary_pool(x: Tensor, counts: dict[int, int]) -> bool:
    """Whether the bins are equal at every size. torch's own translation is then right, and fast."""
    if all(count == 1 for count in counts.values()):
        return True
    return all(isinstance(x.shape[a], int) and x.shape[a] % n == 0 for a, n in counts.items())


def _maxima(x: Tensor, counts: dict[int, int]) -> Tensor:
    for axis, count in counts.items():
        x = _bins(x, axis, count)[0].amax(axis + 1)
    return x


def _means(x: Tensor, counts: dict[int, int]) -> Tensor:
    means = x.to(torch.promote_types(x.dtype, torch.float32))
    for axis, count in counts.items():
        values, own = _bins(means, axis, count)
        means = torch.where(own, values, 0).sum(axis + 1) / own.sum(1).to(means.dtype)
    return means.to(x.dtype)


def _bins(x: Tensor, axis: int, count: int) -> tuple[Tensor, Tensor]:
    """`x` with `axis` as bins and their values, and which of those values are a bin's own.

    A short bin repeats its last value.
    """
    size = x.shape[axis]
    bins = torch.arange(count, device=x.device)[:, None]
    start, stop = bins * size // count, ((bins + 1) * size + count - 1) // count
    places = start + torch.arange((size - 1) // count + 2, device=x.device)
    index: list[slice | Tensor] = [slice(None)] * axis
    values = x[(*index, torch.minimum(places, stop - 1))]
    return values, (places < stop)[(..., *[None] * (x.ndim - axis - 1))]
