"""For `[stands_for]`."""

from collections.abc import Sequence

import torch
from torch import Tensor


def axis_by_axis(
    call: str,
    x: Tensor,
    lengths: Sequence[int] | None,
    axes: Sequence[int] | None,
    norm: str | None,
) -> Tensor:
    """A Fourier transform over several axes. A real one halves the last of them."""
    name = call.removeprefix("fft_")[:-1]
    axes = list(axes or range(-len(lengths or x.shape), 0))
    sizes: Sequence[int | None] = lengths or [None] * len(axes)
    steps = [
        (getattr(torch.fft, name if axis == axes[-1] else name.replace("r", "")), length, axis)
        for length, axis in zip(sizes, axes, strict=True)
    ]
    for transform, length, axis in reversed(steps) if name == "rfft" else steps:
        x = transform(x, length, axis, norm)
    return x
