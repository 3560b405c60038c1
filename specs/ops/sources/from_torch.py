"""For `[stands_for]`."""

from typing import Any

import numpy
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.utils._python_dispatch import _disable_current_modes

from ..core.from_torch import Op, is_exactly

MOST_WRITTEN = 128  # values
Values = NDArray[Any]  # of any dtype


def like(op: Op, x: Tensor, result: Tensor, **args: object) -> Tensor:
    return op(x, dtype=None if result.dtype == x.dtype else result.dtype, **args)


def counted(op: Op, start: float, end: float, step: float, result: Tensor) -> Tensor:
    """The op counts in whole numbers."""
    if not all(isinstance(number, int | torch.SymInt) for number in (start, end, step)):
        return torch.arange(result.shape[0], dtype=result.dtype) * step + start
    dtype = result.dtype if result.dtype in (torch.int32, torch.float32, torch.float64) else None
    if is_exactly(start, 0) and is_exactly(step, 1):
        return op(start=end, dtype=dtype)
    return op(start=start, end=end, step=step, dtype=dtype)


def stored_as(dtype: torch.dtype) -> torch.dtype | None:
    if dtype.is_floating_point:
        return None
    return dtype if dtype in (torch.bool, torch.int32) else torch.int64


# What follows says a constant of the original's in the text, so that no file need hold it.
# `values` is an array, or `None` for a buffer that the original stores.


def is_uniform(values: Values | None) -> bool:
    return values is not None and (not values.size or bool((values == values.flat[0]).all()))


def _is_count(values: Values) -> bool:
    return values.size > 2 and bool((values.ravel() == numpy.arange(values.size)).all())


def as_count(values: Values | None, x: Tensor) -> Tensor | None:
    """0, 1, 2 and so on, as a table of positions is."""
    if values is not None and _is_count(values):
        return torch.arange(values.size, dtype=x.dtype).reshape(x.shape)
    return None


def as_triangle(values: Values | None, x: Tensor) -> Tensor | None:
    """A causal mask."""
    if values is None or values.ndim < 2 or is_uniform(values):
        return None
    is_causal = (values == numpy.tril(numpy.ones_like(values))).all()
    return torch.ones(x.shape, dtype=x.dtype).tril() if is_causal else None


def _frequencies(base: float, count: int) -> Tensor:
    return 1.0 / base ** (torch.arange(0, 2 * count, 2, dtype=torch.float32) / (2 * count))


def _base_of(values: Values) -> float | None:
    """That of rotary frequencies, if the usual formula gives every bit of them."""
    if values.ndim != 1 or values.size < 2 or not 0 < values[-1] < values[0] == 1:
        return None
    base = float(f"{float(values[-1]) ** (values.size / (1 - values.size)):.4g}")
    with _disable_current_modes():
        return base if (_frequencies(base, values.size).numpy() == values).all() else None


def as_frequencies(values: Values | None, x: Tensor) -> Tensor | None:
    if values is None or (base := _base_of(values)) is None:
        return None
    return _frequencies(base, values.size).to(x.dtype)


def written_out(op: Op, values: Values | None, x: Tensor) -> Tensor | None:
    if values is None or not 1 < values.size <= MOST_WRITTEN or values.dtype.kind == "c":
        return None
    if (
        is_uniform(values)
        or _is_count(values)
        or _base_of(values)
        or not (abs(values * 1.0) < 2**53).all()
    ):
        return None
    # The shortest digits that give each value again, in its own precision.
    numbers = [float(str(n)) if values.dtype.kind == "f" else int(n) for n in values.flat]
    if values.ndim > 1:
        return torch.tensor(numbers, dtype=x.dtype).reshape(x.shape)
    return op(numbers=numbers, dtype=x.dtype)
