"""The region of one box, as a product of matrices."""

import itertools
import math

import torch
from torch import Tensor


def bin_matrix(start: float, extent: float, bins: int, size: int, ratio: int) -> Tensor:
    """`[bins, size]`: how much each bin takes of each pixel along one axis."""
    matrix = torch.zeros(bins, size, dtype=torch.float64)
    count = ratio if ratio > 0 else math.ceil(extent / bins)
    for number, sample in itertools.product(range(bins), range(count)):
        point = start + (number + (sample + 0.5) / count) * extent / bins
        if -1 <= point <= size:
            distances = (torch.arange(size).double() - min(max(point, 0), size - 1)).abs()
            matrix[number] += (1 - distances).clamp(min=0) / count
    return matrix


def region(
    x: Tensor, box: list[float], bins: tuple[int, int], scale: float, ratio: int, aligned: bool
) -> Tensor:
    left, top, right, bottom = [value * scale - (0.5 if aligned else 0) for value in box[1:]]
    least = -math.inf if aligned else 1
    rows = bin_matrix(top, max(bottom - top, least), bins[0], x.shape[2], ratio)
    columns = bin_matrix(left, max(right - left, least), bins[1], x.shape[3], ratio)
    return rows @ x[int(box[0])].double() @ columns.T
