"""Indexing by plain loops, one position at a time."""

from itertools import product

import torch
from torch import Tensor


def places(index: Tensor, dim: int) -> list[tuple[tuple[int, ...], tuple[int, ...]]]:
    """Each position of `index`, and that position with the value there on the axis `dim`."""
    index = torch.atleast_1d(index)
    return [
        (at, (*at[:dim], int(index[at]), *at[dim + 1 :]))
        for at in product(*map(range, index.shape))
    ]


def slices(x: Tensor, dim: int) -> list[Tensor]:
    return list(torch.atleast_1d(x).unbind(dim))
