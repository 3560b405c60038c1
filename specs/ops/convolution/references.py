"""Convolutions, one tap of the kernel at a time."""

import itertools
from collections.abc import Iterator, Sequence
from types import EllipsisType

import torch
import torch.nn.functional as F
from torch import Tensor

Sizes = Sequence[int]
Index = tuple[EllipsisType | int | slice, ...]


def taps(
    kernel_size: Sizes, stride: Sizes, dilation: Sizes, counts: Sizes
) -> Iterator[tuple[Index, Index]]:
    """Each tap of the kernel, with the positions that it touches as the kernel slides."""
    for tap in itertools.product(*map(range, kernel_size)):
        steps = zip(tap, dilation, stride, counts, strict=True)
        places = [slice(t * d, t * d + (n - 1) * s + 1, s) for t, d, s, n in steps]
        yield (..., *tap), (..., *places)


def extended(x: Tensor, before: Sizes, after: Sizes, mode: str, stride: Sizes | None) -> Tensor:
    """`x` with its padding. With a `stride`, that is TensorFlow's part of it."""
    for axis, (start, end) in enumerate(zip(before, after, strict=True), 2):
        size = x.shape[axis]
        if stride:
            last_window = range(0, size, stride[axis - 2])[-1]
            needed = max(last_window + start + end + 1 - size, 0)
            start, end = needed // 2, (needed + 1) // 2
        places = torch.arange(-start, size + end)
        sources = {
            "reflect": size - 1 - (size - 1 - places.abs()).abs(),
            "circular": places % size,
        }.get(mode, places.clamp(0, size - 1))
        x = x.index_select(axis, sources)
        if mode == "zeros":
            x = (x.movedim(axis, -1) * (sources == places)).movedim(-1, axis)
    return x


def convolve(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | int,
    stride: Sizes,
    dilation: Sizes,
    groups: int,
    before: Sizes,
    after: Sizes,
) -> Tensor:
    x = F.pad(x, [side for ends in zip(before[::-1], after[::-1], strict=True) for side in ends])
    steps = zip(x.shape[2:], weight.shape[2:], dilation, stride, strict=True)
    counts = [len(range(d * (k - 1), size, s)) for size, k, d, s in steps]
    out = x.new_zeros(())
    for tap, places in taps(weight.shape[2:], stride, dilation, counts):
        matrix = torch.block_diag(*weight[tap].chunk(groups))
        out = out + x[places].movedim(1, -1) @ matrix.T
    return (out + bias).movedim(-1, 1)


def stamp(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | int,
    stride: Sizes,
    dilation: Sizes,
    groups: int,
    starts: Sizes,
    sizes: Sizes,
) -> Tensor:
    """A transposed convolution, of which the part of `sizes` from `starts` is kept."""
    steps = zip(x.shape[2:], stride, weight.shape[2:], dilation, strict=True)
    canvas = x.new_zeros(len(x), groups * weight.shape[1], *[n * s + k * d for n, s, k, d in steps])
    for tap, places in taps(weight.shape[2:], stride, dilation, x.shape[2:]):
        matrix = torch.block_diag(*weight[tap].chunk(groups))
        canvas[places] += (x.movedim(1, -1) @ matrix).movedim(-1, 1)
    for axis, (start, size) in enumerate(zip(starts, sizes, strict=True), 2):
        canvas = canvas.narrow(axis, start, size)
    return (canvas.movedim(1, -1) + bias).movedim(-1, 1)
