"""What the rules of several categories share, for `[stands_for]`."""

import torch
from torch.fx.experimental.symbolic_shapes import statically_known_true


def is_number(value):
    return isinstance(value, int | float | torch.SymInt | torch.SymFloat | torch.SymBool)


def same(first, second):
    """Whether two sizes are equal at every run-time size, and not only at the example."""
    return statically_known_true(first == second)


def is_exactly(value, number):
    return is_number(value) and same(value, number)


def tensors(first, second, result):
    """Two operands as tensors, for a number that no op takes, such as an infinity."""
    kind = result.dtype
    return [torch.full((), v, dtype=kind) if is_number(v) else v for v in (first, second)]


def chosen(op, condition, first, second, result):
    if first is None:
        return condition.nonzero().unbind(1)
    if is_number(first) and is_number(second):
        first = torch.full((), first, dtype=result.dtype)
    if is_number(first):
        return second.to(result.dtype).masked_fill(condition, first)
    if is_number(second) and isinstance(second, int | float) and abs(second) != float("inf"):
        return op(condition, first.to(result.dtype), other=second + 0)
    return op(condition, *tensors(first, second, result))
