"""torch's cross-entropy, in a form that ONNX files keep."""

import torch
from torch import Tensor
from torch.nn import functional as F


def scores_loss(
    scores: Tensor,
    target: Tensor,
    weight: Tensor | None,
    ignored: int,
    reduction: str,
    smoothing: float,
) -> Tensor:
    weight = None if weight is None else weight.detach()
    if not (torch.onnx.is_in_onnx_export() and (smoothing or target.is_floating_point())):
        return F.cross_entropy(
            scores,
            target,
            weight,
            ignore_index=ignored,
            reduction=reduction,
            label_smoothing=smoothing,
        )
    # ONNX's loss takes no probabilities, and the exporter drops the smoothing without a word.
    axis = min(scores.dim() - 1, 1)
    costs = -scores.movedim(axis, -1).log_softmax(-1)
    costs = costs if weight is None else costs * weight
    if target.is_floating_point():
        each = (1 - smoothing) * (costs * target.movedim(axis, -1)).sum(
            -1
        ) + smoothing * costs.mean(-1)
    else:
        counted = target != ignored
        own = costs.gather(-1, target.where(counted, 0).unsqueeze(-1)).squeeze(-1)
        each = ((1 - smoothing) * own + smoothing * costs.mean(-1)).where(counted, 0)
    return reduced_losses(each, target, weight, ignored, reduction)


def reduced_losses(
    each: Tensor, target: Tensor, weight: Tensor | None, ignored: int, reduction: str
) -> Tensor:
    if reduction != "mean":
        return each.sum() if reduction == "sum" else each
    if target.is_floating_point():
        return each.mean()
    counted = target != ignored
    shares = counted if weight is None else weight.detach()[target.where(counted, 0)] * counted
    return each.sum() / shares.sum()
