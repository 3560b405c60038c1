"""For `[stands_for]`."""

import re
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ..core.from_torch import Op

Sizes = int | Sequence[int] | None


def pooled(
    op: Op, name: str, x: Tensor, kernel_size: Sizes, stride: Sizes, padding: Sizes, **args: Any
) -> Tensor:
    """One op serves 1, 2 and 3 axes, and torch's `name` says how many."""
    count = int(re.findall(r"(\d)d", name)[0])

    def each(sizes: Sizes) -> Sequence[int] | None:
        sizes = [sizes] if isinstance(sizes, int) else sizes
        return sizes and list(sizes) * (count // len(sizes))

    sizes = {"kernel_size": kernel_size, "stride": stride, "padding": padding}
    sizes["dilation"] = args.pop("dilation", None)
    given = {key: each(value) or None for key, value in sizes.items()}
    return op(x, batched=x.ndim == count + 2, **given, **args)


def resized(
    op: Op, x: Tensor, size: Sequence[int] | None, factors: Sequence[float], **args: object
) -> Tensor:
    if size is not None:
        return op(x, size=size, **args)
    if all(factor == int(factor) for factor in factors):
        return op(x, scale_factor=[int(factor) for factor in factors], **args)
    return op(x, ratio=factors, **args)


def smoothly_resized(
    x: Tensor, sizes: Sequence[int], factors: Sequence[float] | None, is_cubic: bool
) -> Tensor:
    """With antialiasing, as Pillow does it: the kernel widens as the image shrinks."""
    for axis, new in enumerate(sizes, 2):
        old = x.shape[axis]
        step = torch.full((), 1 / factors[axis - 2]) if factors else torch.full((), old) / new
        centres = (torch.arange(new) + 0.5) * step
        far = ((torch.arange(old)[:, None] + 0.5 - centres) / step.clamp(min=1)).abs()
        if is_cubic:
            outer = -0.5 * (far - 1) * (far.clamp(max=2) - 2) ** 2
            shares = torch.where(far < 1, (1.5 * far - 2.5) * far * far + 1, outer)
        else:
            shares = (1 - far).clamp(min=0)
        x = (x.transpose(axis, -1) @ (shares / shares.sum(0)).to(x.dtype)).transpose(axis, -1)
    return x
