"""Losses over many classes that never hold all the scores at once."""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint


def all_log_probs(layer: nn.AdaptiveLogSoftmaxWithLoss, x: Tensor) -> Tensor:
    head, shortlist = layer.head(x).log_softmax(-1), layer.shortlist_size
    tails = [
        head[..., shortlist + i, None] + tail(x).log_softmax(-1)
        for i, tail in enumerate(layer.tail)
    ]
    return torch.cat([head[..., :shortlist], *tails], -1)


def target_log_probs(layer: nn.AdaptiveLogSoftmaxWithLoss, x: Tensor, target: Tensor) -> Tensor:
    """Unlike torch's layer, it runs a cluster on no rows too, so all weights get a gradient."""
    in_head, within = target, []
    for i, tail in enumerate(layer.tail):
        first, end = layer.cutoffs[i : i + 2]
        rows = ((target >= first) & (target < end)).nonzero().squeeze(1)
        in_head = in_head.index_fill(0, rows, layer.shortlist_size + i)
        own = tail(x[rows]).log_softmax(1).gather(1, target[rows, None] - first).squeeze(1)
        within.append(own.new_zeros(len(target)).index_copy(0, rows, own))
    head: Tensor = layer.head(x).log_softmax(1)
    return sum(within, head.gather(1, in_head[:, None]).squeeze(1))


def in_chunks(
    losses: Callable[[Tensor, Tensor], Tensor], x: Tensor, target: Tensor, size: int
) -> Tensor:
    """The backward pass computes each chunk's scores again, so none are kept."""
    chunks = zip(torch.split(x, size), torch.split(target, size), strict=True)
    return torch.cat([checkpoint(losses, *chunk, use_reentrant=False) for chunk in chunks])
