"""For `[stands_for]`."""

import re
from collections.abc import Sequence
from typing import Any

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
