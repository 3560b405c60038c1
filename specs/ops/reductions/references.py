"""Lays a tensor out for a plain reduction of its last axis."""

import math

from torch import Tensor


def rows(x: Tensor, dim: int | tuple[int, ...] | None, keepdim: bool) -> Tensor:
    """The result's axes, and then one with all the values that each result is made from."""
    named = dim if isinstance(dim, tuple) else (dim,)
    gone = [axis for axis in range(x.ndim) if dim is None or axis in named]
    kept = [axis for axis in range(x.ndim) if axis not in gone]
    shape = [1 if a in gone else n for a, n in enumerate(x.shape) if keepdim or a in kept]
    return x.permute(kept + gone).reshape(*shape, math.prod(x.shape[axis] for axis in gone))


def variance(values: Tensor, correction: float) -> Tensor:
    """Along the last axis."""
    count = values.shape[-1]
    centred = values - values.sum(-1, keepdim=True) / count
    return (centred * centred.conj()).real.sum(-1) / (count - correction)
