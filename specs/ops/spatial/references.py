"""Pooling, resizing and sampling, one axis at a time."""

import math
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

Sizes = Sequence[int]
Reduce = Callable[[Tensor, int], Tensor]


def pool_into_bins(x: Tensor, reduce: Reduce, counts: Sizes) -> Tensor:
    """`reduce` gets the values in a bin, and their axis."""
    for axis, count in enumerate(counts, 2):
        x, size = x.movedim(axis, 0), x.shape[axis]
        bins = [x[i * size // count : math.ceil((i + 1) * size / count)] for i in range(count)]
        x = torch.stack([reduce(values, 0) for values in bins], axis)
    return x


def pool_each_axis(
    x: Tensor, reduce: Reduce, kernel_size: Sizes, stride: Sizes, padding: Sizes, counts: Sizes
) -> Tensor:
    """`reduce` gets the values in a window, and the window's length with its padding."""
    windows = zip(kernel_size, stride, padding, counts, strict=True)
    for axis, (kernel, step, pad, count) in enumerate(windows, 2):
        x, pooled = x.movedim(axis, 0), []
        for start in range(-pad, count * step - pad, step):
            stop = min(start + kernel, len(x) + pad)
            pooled.append(reduce(x[max(start, 0) : stop], stop - start))
        x = torch.stack(pooled, axis)
    return x


def share(distance: float, mode: str) -> float:
    """How much a position adds to a point at that distance."""
    if mode != "bicubic":
        return max(1 - distance, 0)
    if distance <= 1:
        return 1.25 * distance**3 - 2.25 * distance**2 + 1
    return -0.75 * (distance - 1) * (distance - 2) ** 2


def resizing_matrix(old: int, new: int, mode: str, align_corners: bool) -> Tensor:
    """`[old, new]`. The ends repeat."""
    matrix = torch.zeros(old, new, dtype=torch.float64)
    for i in range(new):
        if mode == "nearest":
            matrix[int(i * torch.tensor(old / new, dtype=torch.float32)), i] = 1
            continue
        place = i * (old - 1) / max(new - 1, 1) if align_corners else (i + 0.5) * old / new - 0.5
        for j in range(math.floor(place) - 1, math.floor(place) + 3):
            matrix[min(max(j, 0), old - 1), i] += share(abs(place - j), mode)
    return matrix


def cubic_matrix(old: int, new: int) -> Tensor:
    """`[new, old]`, for resizing by cubic convolution."""
    return resizing_matrix(old, new, "bicubic", align_corners=False).T


def resample(x: Tensor, sizes: Sizes, mode: str, align_corners: bool) -> Tensor:
    for axis, new in enumerate(sizes, 2):
        matrix = resizing_matrix(x.shape[axis], new, mode, align_corners)
        x = (x.movedim(axis, -1) @ matrix.to(x)).movedim(-1, axis)
    return x


def sampling_shares(
    coordinate: Tensor, size: int, mode: str, padding_mode: str, align_corners: bool
) -> Tensor:
    """`[B, points, size]`: how much each position along one axis adds to each point."""

    def inside(place: Tensor) -> Tensor:
        if padding_mode == "reflection":
            low, span = (0, size - 1) if align_corners else (-0.5, size)
            place = low + span - ((place - low) % (2 * span or 1) - span).abs()
        return place if padding_mode == "zeros" else place.clamp(0, size - 1)

    half = (coordinate.flatten(1)[..., None] + 1) / 2
    place = half * (size - 1) if align_corners else half * size - 0.5
    positions = torch.arange(size).to(coordinate)
    if mode == "nearest":
        return (inside(place).round() == positions).to(coordinate)
    if mode == "bilinear":
        return (1 - (inside(place) - positions).abs()).clamp(min=0)
    total = coordinate.new_zeros(())
    for tap in [place.floor() + offset for offset in (-1, 0, 1, 2)]:
        d = (place - tap).abs()
        cubic = torch.where(d <= 1, 1.25 * d**3 - 2.25 * d**2 + 1, -0.75 * (d - 1) * (d - 2) ** 2)
        total = total + cubic * (inside(tap) == positions)
    return total
