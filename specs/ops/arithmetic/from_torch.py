"""For `[stands_for]`: torch's arithmetic, which takes tensors and numbers alike."""

from collections.abc import Sequence

import torch
from torch import Tensor

from ..core.from_torch import Op, is_exactly, is_number, same


def shifted(op: Op, x: Tensor, offset: float) -> Tensor:
    return x if is_exactly(offset, 0) else op(x, offset=offset + 0)


def scaled(op: Op, x: Tensor, factor: float) -> Tensor:
    return x if is_exactly(factor, 1) else op(x, factor=factor + 0)


def divided(op: Op, x: Tensor, other: Tensor, rounding_mode: str | None) -> Tensor:
    if rounding_mode == "trunc" and not (x.is_floating_point() or other.is_floating_point()):
        return x.abs() // other.abs() * (x.sign() * other.sign())
    return op(x, other, rounding_mode=rounding_mode)


def either_way(op: Op, first: Tensor | float, second: Tensor | float, name: str) -> Tensor:
    """`name` is the op's argument for a number."""
    if is_number(first):
        return op(second, reverse=True, **{name: first})
    return op(first, **{name: second}) if is_number(second) else op(first, second)


def clamped(op: Op, x: Tensor, low: Tensor | float | None, high: Tensor | float | None) -> Tensor:
    if (torch.is_tensor(low) and is_number(high)) or (is_number(low) and torch.is_tensor(high)):
        return x.clamp(min=low).clamp(max=high)
    if torch.is_tensor(low) or torch.is_tensor(high):
        return op(x, low, high)
    low = None if is_exactly(low, -float("inf")) else low
    high = None if is_exactly(high, float("inf")) else high
    return x if low is None and high is None else op(x, min=low, max=high)


def multiplied(op: Op, a: Tensor, b: Tensor, result: Tensor) -> Tensor:
    """A matrix product, in which the op stretches the batch axes of one side only."""
    if min(a.ndim, b.ndim) > 2:
        batch = result.shape[:-2]
        if not any(t.ndim == result.ndim and all(map(same, t.shape, batch)) for t in (a, b)):
            a = a.expand(*batch, -1, -1)
    return op(a, b)


def product_added(x: Tensor, product: Tensor, beta: float, alpha: float) -> Tensor:
    return product * alpha if beta == 0 else product * alpha + x * beta


def summed(op: Op, equation: str, operands: Sequence[Tensor]) -> Tensor:
    """An einsum, two operands at a time."""
    left, arrow, right = equation.replace(" ", "").replace("...", ".").partition("->")
    terms = left.split(",")
    if not arrow:
        lone = sorted(name for name in left if name.isalpha() and left.count(name) == 1)
        right = "".join([".", *lone] if "." in left else lone)
    if len(terms) > 2:
        later = "".join([*terms[2:], right])
        kept = "".join(name for name in dict.fromkeys(terms[0] + terms[1]) if name in later)
        first = torch.einsum(f"{terms[0]},{terms[1]}->{kept}".replace(".", "..."), *operands[:2])
        rest = f"{','.join([kept, *terms[2:]])}->{right}".replace(".", "...")
        return torch.einsum(rest, first, *operands[2:])
    spaced = [" ".join(term).replace(".", "...") for term in (*terms, right)]
    return op(*operands, equation=f"{', '.join(spaced[:-1])} -> {spaced[-1]}")
