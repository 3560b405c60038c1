"""Averages of an image over the bins of boxes."""

from typing import cast

import torch
import torch.nn.functional as F
from torch import Tensor


def axis_taps(
    start: Tensor, extent: Tensor, bins: int, size: int, ratio: int
) -> tuple[Tensor, Tensor]:
    """Along one axis, the pixels that each bin reads and their shares, both `[K, bins, taps]`."""
    step = (extent / bins)[:, None, None]
    counts = torch.full_like(step, ratio) if ratio > 0 else step.ceil()
    most = max(ratio, 1)
    if ratio <= 0 and not start.is_meta:
        most = cast(int, torch.cat((counts.flatten(), counts.new_ones(1))).max().long().item())
        torch._check(most >= 1)  # type: ignore[no-untyped-call]
    samples = torch.arange(most, device=start.device)
    divisor = counts.clamp(min=1)
    corners = start[:, None, None] + torch.arange(bins, device=start.device)[:, None] * step
    points = corners + (samples + 0.5) * step / divisor
    shares = ((samples < counts) & (points >= -1) & (points <= size)) / divisor
    points = points.clamp(0, size - 1)
    before = points.floor()
    part = points - before
    pixels = torch.cat((before, (before + 1).clamp(max=size - 1)), 2)
    return pixels.long(), torch.cat((shares * (1 - part), shares * part), 2)


def pooled_regions(
    x: Tensor, boxes: Tensor, bins: tuple[int, int], scale: float, ratio: int, aligned: bool
) -> Tensor:
    _, channels, height, width = x.shape
    corners = boxes[:, 1:] * scale - (0.5 if aligned else 0)
    extents = corners[:, 2:] - corners[:, :2]
    if not aligned:
        extents = extents.clamp(min=1)
    rows, row_shares = axis_taps(corners[:, 1], extents[:, 1], bins[0], height, ratio)
    columns, column_shares = axis_taps(corners[:, 0], extents[:, 0], bins[1], width, ratio)
    rows = rows + boxes[:, 0, None, None].long() * height
    pixels = rows[:, :, None, :, None] * width + columns[:, None, :, None, :]
    shares = row_shares[:, :, None, :, None] * column_shares[:, None, :, None, :]
    pixels, shares = pixels.flatten(3).flatten(0, 2), shares.flatten(3).flatten(0, 2).to(x.dtype)
    table = x.permute(0, 2, 3, 1).flatten(0, 2).contiguous()
    if torch.onnx.is_in_onnx_export():  # where a bag becomes a loop over the bins
        sums = shares[:, None] @ F.embedding(pixels, table)
    else:  # a bag makes no copy of the pixels that it reads
        sums = F.embedding_bag(pixels, table, mode="sum", per_sample_weights=shares)
    return sums.view(boxes.shape[0], *bins, channels).permute(0, 3, 1, 2).contiguous()
