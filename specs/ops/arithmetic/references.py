"""Operands in full precision, and inputs that are not finite."""

import math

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


def wide(x: Tensor) -> Tensor:
    return x.to(torch.promote_types(x.dtype, torch.float64))


def flawed(x: Tensor, infinite: bool = True) -> Tensor:
    """`x` with some NaNs in it, and some infinities of each sign."""
    if not x.is_floating_point():
        return x
    kinds = torch.randint(6, x.shape)
    for kind, value in enumerate([math.nan, math.inf, -math.inf] if infinite else [math.nan]):
        x = x.masked_fill(kinds == kind, value)
    return x
