"""Losses from their definitions."""

from collections.abc import Callable

import torch
from torch import Tensor

from ..core.references import Weights


def joined(losses: Tensor, reduction: str, count: Tensor | int | None = None) -> Tensor:
    """`count` is what the mean divides by, if not the number of losses."""
    if reduction == "none":
        return losses
    if reduction == "sum":
        return losses.sum()
    return losses.sum() / (losses.numel() if count is None else count)


def class_loss(
    log_probs: Tensor,
    target: Tensor,
    weight: Tensor | None,
    ignore_index: int,
    reduction: str,
    smoothing: float = 0,
) -> Tensor:
    axis, has_indices = min(log_probs.dim() - 1, 1), target.dim() < log_probs.dim()
    log_probs = log_probs.movedim(axis, -1)
    classes = log_probs.shape[-1]
    weight = log_probs.new_ones(classes) if weight is None else weight.detach()
    if has_indices:
        counted = (target != ignore_index)[..., None]
        shares = ((target[..., None] == torch.arange(classes)) & counted).to(log_probs)
        smooth = ((1 - smoothing) * shares + smoothing / classes) * counted
    else:
        smooth = (1 - smoothing) * target.movedim(axis, -1) + smoothing / classes
    losses = -(smooth * weight * log_probs).sum(-1)
    return joined(losses, reduction, (shares * weight).sum() if has_indices else None)


def distance(a: Tensor, b: Tensor, p: float | str = 2, eps: float = 1e-6) -> Tensor:
    gaps = (a - b + eps).abs()
    if isinstance(p, str):
        return gaps.amax(-1) if p == "inf" else gaps.amin(-1)
    return gaps.pow(p).sum(-1).pow(1 / p) if p else (gaps != 0).sum(-1).to(gaps)


def cosine(a: Tensor, b: Tensor, axis: int = -1, eps: float = 1e-8) -> Tensor:
    a, b = torch.broadcast_tensors(a, b)
    lengths = [v.square().sum(axis).sqrt() for v in (a, b)]
    # torch raises a short length to `eps` without telling autograd.
    first, second = [n + (n.clamp(min=eps) - n).detach() for n in lengths]
    return (a * b).sum(axis) / (first * second)


def triplet_losses(
    between: Callable[[Tensor, Tensor], Tensor], vectors: list[Tensor], margin: float, swap: bool
) -> Tensor:
    anchor, positive, negative = [v.double() for v in vectors]
    apart = [between(v, negative) for v in ([anchor, positive] if swap else [anchor])]
    nearest = torch.stack(torch.broadcast_tensors(*apart)).amin(0)
    return (margin + between(anchor, positive) - nearest).relu()


def alignment_loss(log_probs: Tensor, labels: list[int], blank: int, zero_infinity: bool) -> Tensor:
    """CTC's forward recursion over the labels with blanks around them, in plain probabilities."""
    states = [blank]
    for label in labels:
        states += [label, blank]
    moves = torch.eye(len(states), dtype=torch.float64)
    for i in range(1, len(states)):
        moves[i - 1, i] = 1
        if i >= 2 and states[i] != states[i - 2]:
            moves[i - 2, i] = 1
    paths = (torch.arange(len(states)) < 2).double()
    for time, frame in enumerate(log_probs.double().exp()):
        paths = (paths @ moves if time else paths) * frame[states]
    total = paths[-2:].sum()
    return (0 * total if zero_infinity and total == 0 else -total.log()).to(log_probs)


def clustered_log_probs(x: Tensor, weights: Weights, shortlist: int) -> Tensor:
    head = (x @ weights["head.weight"].T + weights.get("head.bias", 0)).softmax(-1)
    shares = [head[..., :shortlist]]
    for i in range(head.shape[-1] - shortlist):
        scores = x @ (weights[f"tail.{i}.1.weight"] @ weights[f"tail.{i}.0.weight"]).T
        shares.append(head[..., shortlist + i, None] * scores.softmax(-1))
    return torch.cat(shares, -1).log()


def with_ignored(target: Tensor, classes: int, ignore_index: int) -> Tensor:
    """Class indices of which some are ignored, but never the first: the mean would be NaN."""
    if target.is_floating_point():
        return target.sigmoid()
    flat = target.flatten().where(torch.rand(target.numel()) < 0.75, ignore_index)
    flat[0] = (ignore_index + 1) % classes
    return flat.view(target.shape)
