"""For `[stands_for]`."""

from torch import Tensor

from ..core.from_torch import Op


def over_axis(op: Op, x: Tensor, dim: int, result: Tensor) -> Tensor | None:
    if not x.ndim:
        return None
    return op(x, dim=dim, dtype=None if result.dtype == x.dtype else result.dtype)
