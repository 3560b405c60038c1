"""What the rules of several categories share, for `[stands_for]`."""

from collections.abc import Callable
from typing import cast

import torch
from torch import Tensor
from torch.fx.experimental.symbolic_shapes import statically_known_true
from typing_extensions import TypeIs

# As in torch's own annotations, `int` and `float` also stand for their symbolic kinds.
Op = Callable[..., Tensor]  # a rule's `op`


def is_number(value: object) -> TypeIs[int | float]:
    return isinstance(value, int | float | torch.SymInt | torch.SymFloat | torch.SymBool)


def same(first: float, second: float) -> bool:
    """Whether two sizes are equal at every run-time size, and not only at the example."""
    return statically_known_true(first == second)


def is_exactly(value: object, number: float) -> bool:
    return is_number(value) and same(value, number)


def tensors(first: Tensor | float, second: Tensor | float, result: Tensor) -> list[Tensor]:
    """Two operands as tensors, for a number that no op takes, such as an infinity."""
    kind = result.dtype
    return [torch.full((), v, dtype=kind) if is_number(v) else v for v in (first, second)]


def chosen(
    op: Op, condition: Tensor, first: Tensor | float | None, second: Tensor | float, result: Tensor
) -> Tensor | tuple[Tensor, ...]:
    if first is None:
        return condition.nonzero().unbind(1)
    if is_number(first) and is_number(second):
        first = torch.full((), first, dtype=result.dtype)
    if is_number(first):
        return cast(Tensor, second).to(result.dtype).masked_fill(condition, first)
    if is_number(second) and isinstance(second, int | float) and abs(second) != float("inf"):
        return op(condition, first.to(result.dtype), other=second + 0)
    return op(condition, *tensors(first, second, result))
