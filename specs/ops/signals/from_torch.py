"""For `[stands_for]`."""

import torch


def axis_by_axis(call, x, lengths, axes, norm):
    """A Fourier transform over several axes. A real one halves the last of them."""
    name = call.removeprefix("fft_")[:-1]
    axes = list(axes or range(-len(lengths or x.shape), 0))
    steps = [
        (getattr(torch.fft, name if axis == axes[-1] else name.replace("r", "")), length, axis)
        for length, axis in zip(lengths or [None] * len(axes), axes, strict=True)
    ]
    for transform, length, axis in reversed(steps) if name == "rfft" else steps:
        x = transform(x, length, axis, norm)
    return x
