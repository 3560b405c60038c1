"""Padding that a torch convolution cannot add by itself."""

import torch
from torch import Tensor


def odd_padding(before: tuple[int, ...], after: tuple[int, ...]) -> list[int]:
    """For `F.pad`: the zeros that each axis needs at its end, beyond those at both ends."""
    ends = zip(before[::-1], after[::-1], strict=True)
    return [side for start, end in ends for side in (0, end - start)]


def all_padding(before: tuple[int, ...], after: tuple[int, ...]) -> list[int]:
    """For `F.pad`: both ends of each axis."""
    return [side for ends in zip(before[::-1], after[::-1], strict=True) for side in ends]


def tensorflow_padding(x: Tensor, reach: tuple[int, ...], stride: tuple[int, ...]) -> list[int]:
    """For `F.pad`: only as many zeros as the last window needs, with an odd one at the end."""
    steps = zip(x.shape[: -len(reach) - 1 : -1], reach[::-1], stride[::-1], strict=True)
    totals = [torch.sym_max(span - (size - 1) % step, 0) for size, span, step in steps]  # type: ignore[no-untyped-call]
    return [side for total in totals for side in (total // 2, total - total // 2)]
