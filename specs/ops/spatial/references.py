"""Pooling, resizing and sampling, one axis at a time."""

import math
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

Sizes = Sequence[int]
Reduce = Callable[[Tensor, int], Tensor]


def pool_into_bins(x: Tensor, reduce: Reduce, counts: Sizes) -> Tensor:
    """`reduce` gets the values in a bin, and their axis."""
    for axis, count in enumerate(counts, x.dim() - len(counts)):
        x, size = x.movedim(axis, 0), x.shape[axis]
        bins = [x[i * size // count : math.ceil((i + 1) * size / count)] for i in range(count)]
        x = torch.stack([reduce(values, 0) for values in bins], axis)
    return x


def pool_each_axis(
    x: Tensor, reduce: Reduce, kernel_size: Sizes, stride: Sizes, padding: Sizes, counts: Sizes
) -> Tensor:
    """`reduce` gets the values in a window, and the window's length with its padding."""
    windows = zip(kernel_size, stride, padding, counts, strict=True)
    for axis, (kernel, step, pad, count) in enumerate(windows, x.dim() - len(counts)):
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


def resizing_matrix(
    old: int, new: int, mode: str, align_corners: bool, ratio: float | None = None
) -> Tensor:
    """`[old, new]`. The ends repeat. `ratio` places the outputs, if not `new / old`."""
    step = 1 / ratio if ratio else old / new
    matrix = torch.zeros(old, new, dtype=torch.float64)
    for i in range(new):
        if mode.startswith("nearest"):
            centre = i + 0.5 if mode == "nearest-exact" else i
            matrix[min(int(centre * torch.tensor(step, dtype=torch.float32)), old - 1), i] = 1
            continue
        place = i * (old - 1) / max(new - 1, 1) if align_corners else (i + 0.5) * step - 0.5
        for j in range(math.floor(place) - 1, math.floor(place) + 3):
            matrix[min(max(j, 0), old - 1), i] += share(abs(place - j), mode)
    return matrix


def cubic_matrix(old: int, new: int) -> Tensor:
    """`[new, old]`, for resizing by cubic convolution."""
    return resizing_matrix(old, new, "bicubic", align_corners=False).T


def resample(
    x: Tensor, sizes: Sizes, mode: str, align_corners: bool, ratios: Sequence[float] | None = None
) -> Tensor:
    if mode == "area":
        return pool_into_bins(x, torch.mean, sizes)
    for axis, new in enumerate(sizes, 2):
        ratio = ratios[axis - 2] if ratios else None
        matrix = resizing_matrix(x.shape[axis], new, mode, align_corners, ratio)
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


def patch_places(
    sizes: Sizes, kernel_size: Sizes, dilation: Sizes, padding: Sizes, stride: Sizes
) -> Tensor:
    """`[pixels of a patch, patches]`: places in the flat image. Padding is one past its end."""
    rows, columns = [
        torch.arange(0, kernel * gap, gap)[:, None]
        + torch.arange(-pad, size + pad - gap * (kernel - 1), step)
        for size, kernel, gap, pad, step in zip(
            sizes, kernel_size, dilation, padding, stride, strict=True
        )
    ]
    height, width = sizes
    rows, columns = rows[:, None, :, None], columns[None, :, None, :]
    inside = (rows >= 0) & (rows < height) & (columns >= 0) & (columns < width)
    return (rows * width + columns).where(inside, height * width).flatten(2).flatten(0, 1)


def window_maxima(
    x: Tensor, windows: Sequence[Sequence[Sizes]], with_indices: bool
) -> Tensor | tuple[Tensor, Tensor]:
    """`windows` has, for each of the last axes, the positions that each window covers."""
    sizes = x.shape[-len(windows) :]
    places = torch.arange(sizes.numel()).view(sizes).expand(x.shape)
    # From the last axis, so that of equal values the first in memory wins.
    for axis, along in reversed(list(enumerate(windows, -len(windows)))):
        winners = []
        for window in along:
            positions = torch.tensor([i for i in window if 0 <= i < sizes[axis]])
            winners.append(positions[x.index_select(axis, positions).argmax(axis, keepdim=True)])
        chosen = torch.cat(winners, axis)
        x, places = x.gather(axis, chosen), places.gather(axis, chosen)
    return (x, places) if with_indices else x


def fractional_windows(size: int, kernel: int, count: int, draw: Tensor) -> list[range]:
    step = draw.new_tensor(size - kernel) / max(count - 1, 1)
    starts = [int((i + draw) * step) - int(draw * step) for i in range(count - 1)]
    return [range(start, start + kernel) for start in [*starts, size - kernel]]
