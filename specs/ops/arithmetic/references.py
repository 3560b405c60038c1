"""For the ops whose second operand is the tensor `b`, or else the number `other`."""

import torch
from torch import Tensor


def operands(
    a: Tensor, b: Tensor | None, other: float | None, reverse: bool
) -> tuple[Tensor, Tensor]:
    """The dividend and the divisor, in float64."""
    second = torch.tensor(other, dtype=a.dtype) if b is None else b
    return (second.double(), a.double()) if reverse else (a.double(), second.double())


def order(a: Tensor, b: Tensor | None, other: float | None) -> Tensor:
    """-1, 0 or 1, where `a` is below, at or above the second operand."""
    second = torch.tensor(other).to(a.dtype) if b is None else b
    return (a.double() - second.double()).sign()
