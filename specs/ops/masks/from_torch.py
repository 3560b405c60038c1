"""For `[stands_for]`."""

import torch
from torch import Tensor

from ..core.from_torch import Op, is_number, tensors


def compared(op: Op, x: Tensor, other: Tensor | float) -> Tensor:
    if isinstance(other, float) and abs(other) == float("inf"):
        return op(x, torch.full((), other))
    return op(x, other=other + 0) if is_number(other) else op(x, other)


def of_masks(
    op: Op, first: Tensor | float, second: Tensor | float, result: Tensor, neutral: bool
) -> Tensor | float | None:
    """A logical op on bools. With the number `neutral`, it leaves the other side as it is."""
    if result.dtype != torch.bool:
        return None
    first, second = (second, first) if is_number(first) else (first, second)
    if is_number(second):
        return first if bool(second) == neutral else op(first, torch.full((), bool(second)))
    return op(first, second)


def filled(op: Op, x: Tensor, mask: Tensor, value: Tensor | float, result: Tensor) -> Tensor:
    if not is_number(value):
        return torch.where(mask, value.to(x.dtype), x)
    value = value + 0 if x.is_floating_point() or not isinstance(value, float) else int(value)
    return op(x.expand(result.shape), mask, value=value)


def of_bits(op: Op, first: Tensor | int, second: Tensor | int, result: Tensor) -> Tensor | None:
    if result.dtype == torch.bool:
        return None
    dtype = torch.int32 if result.dtype == torch.int32 else torch.int64
    return op(*[side.to(dtype) for side in tensors(first, second, result)])
