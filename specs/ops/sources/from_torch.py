"""For `[stands_for]`."""

import numpy
import torch

from ..core.from_torch import is_exactly


def like(op, x, result, **args):
    return op(x, dtype=None if result.dtype == x.dtype else result.dtype, **args)


def counted(op, start, end, step, result):
    """The op counts in whole numbers."""
    if not all(isinstance(number, int | torch.SymInt) for number in (start, end, step)):
        return torch.arange(result.shape[0], dtype=result.dtype) * step + start
    if is_exactly(result.shape[0], 0):
        return torch.zeros(0, dtype=result.dtype)
    if is_exactly(start, 0) and is_exactly(step, 1):
        return op(start=end, dtype=result.dtype)
    return op(start=start, end=end, step=step, dtype=result.dtype)


def as_count(values, x):
    """A constant that holds 0, 1, 2 and so on, as a table of positions does."""
    if (
        values is not None
        and values.size > 1
        and (values.ravel() == numpy.arange(values.size)).all()
    ):
        return torch.arange(values.size, dtype=x.dtype).reshape(x.shape)
    return None
