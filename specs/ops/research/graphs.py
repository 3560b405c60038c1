"""Sums along the edges of a graph."""

import torch
from torch import Tensor

from ..core.precise import widened


def propagated(
    x: Tensor, edges: Tensor, weights: Tensor | None, self_loops: bool, normalize: bool
) -> Tensor:
    """For each node, the weighted sum of the rows of `x` that have an edge to it."""
    wide, source, target = widened(x), edges[0], edges[1]
    shares = torch.ones_like(source, dtype=wide.dtype) if weights is None else weights.to(wide)
    own = zeros = wide.new_zeros(x.shape[0])
    if self_loops:
        loops = zeros.scatter_add(0, target, (source == target).to(wide.dtype))
        own = (loops == 0).to(wide.dtype)
    if normalize:
        degrees = own.scatter_add(0, target, shares)
        # An infinite degree gives the factor 0, and keeps NaN out of the gradient.
        factors = degrees.masked_fill(degrees == 0, torch.inf).rsqrt()
        shares = shares * factors.index_select(0, source) * factors.index_select(0, target)
        own = own * factors.square()
    messages = wide.index_select(0, source) * shares[:, None]
    sums = (wide * own[:, None]).scatter_add(0, target[:, None].expand_as(messages), messages)
    return sums.to(x.dtype)
