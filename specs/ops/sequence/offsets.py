"""Biases of attention that depend on how far a key is from its query."""

import math

import torch
from torch import Tensor


def bucket_starts(count: int, max_distance: int) -> list[int]:
    """The least distance in each of `count` buckets but the first."""
    exact = count // 2
    growth = (max_distance / exact) ** (1 / (count - exact))
    # A start that is a whole number must not be rounded past it.
    wide = [math.ceil(exact * growth**step - 1e-7) for step in range(count - exact)]
    return [*range(1, exact), *wide]


def buckets_between(
    queries: Tensor, keys: Tensor, count: int, max_distance: int, bidirectional: bool
) -> Tensor:
    """`[query, key]`: the bucket of each pair, with `count` buckets for each direction.

    The `keys` are the positions 0, 1, 2..., and the `queries` are among them.
    """
    starts = torch.tensor(bucket_starts(count, max_distance), device=keys.device)
    by_distance = (keys[:, None] >= starts).sum(1)
    behind = queries[:, None] - keys
    if bidirectional:
        return by_distance[behind.abs()] + (behind < 0) * count
    return by_distance[behind.clamp(min=0)]


def bucket_scores(table: Tensor, buckets: Tensor) -> Tensor:
    """`[1, head, query, key]`, laid out in that order for attention."""
    scores = table.t().index_select(1, buckets.flatten())
    return scores.reshape(1, table.shape[1], buckets.shape[0], buckets.shape[1])


def alibi_slopes(heads: int, max_bias: float) -> list[float]:
    """A geometric run for a power of two of the heads. The others fall between its steps."""
    whole = 2 ** (heads.bit_length() - 1)
    steps = [head + 1 if head < whole else head - whole + 0.5 for head in range(heads)]
    return [2 ** (-max_bias * step / whole) for step in steps]
