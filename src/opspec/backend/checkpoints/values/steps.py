"""The steps of a key map's rule, which make one weight of stored tensors."""

from __future__ import annotations

import re

import einops
import torch
from torch import Tensor

from opspec.backend.checkpoints.keymap import Rule
from opspec.base.diagnostics import listing


def applied(rule: Rule, stored: list[Tensor], shape: tuple[int, ...]) -> Tensor:
    """Raises `ValueError` if the tensors do not allow a step."""
    pieces = [_reordered(rule, tensor, is_vector=len(shape) == 1) for tensor in stored]
    shapes = listing(list(tensor.shape) for tensor in pieces)
    try:
        tensor = torch.cat(pieces, rule.axis) if len(pieces) > 1 else pieces[0]
        if rule.part:
            unit, rest = divmod(tensor.shape[rule.axis], sum(rule.proportions))
            if rest:
                raise IndexError
            parts = [_part(rule, tensor, index, unit) for index in rule.part]
            tensor = torch.cat(parts, rule.axis) if len(parts) > 1 else parts[0]
    except (IndexError, RuntimeError):
        step = "be split" if len(pieces) == 1 else "be joined"
        raise ValueError(f"{shapes} cannot {step} that way on axis {rule.axis}") from None
    fits = rule.reshape and tensor.numel() == torch.Size(shape).numel()
    return tensor.reshape(shape) if fits else tensor


def _part(rule: Rule, tensor: Tensor, index: int, unit: int) -> Tensor:
    start = sum(rule.proportions[:index])
    return tensor.narrow(rule.axis, unit * start, unit * rule.proportions[index])


def _reordered(rule: Rule, tensor: Tensor, is_vector: bool) -> Tensor:
    """A layer's rule is written for its weight, so a bias takes only the steps that fit it."""
    is_bias = is_vector and tensor.ndim == 1
    if rule.transpose and tensor.ndim == 2:
        tensor = tensor.T
    if rule.rearrange and not (is_bias and _axes_named(rule.rearrange) > 1):
        try:
            tensor = einops.rearrange(tensor, rule.rearrange, **rule.sizes)
        except (RuntimeError, TypeError) as caught:
            reason = str(caught).splitlines()[-1].strip()
            message = f'{list(tensor.shape)} does not fit "{rule.rearrange}": {reason}'
            raise ValueError(message) from None
    if rule.flip and not (is_bias and rule.flip != (0,)):
        try:
            tensor = tensor.flip(rule.flip)
        except (IndexError, RuntimeError):
            message = f"{list(tensor.shape)} cannot be reversed on axes {list(rule.flip)}"
            raise ValueError(message) from None
    return tensor


def _axes_named(pattern: str) -> int:
    taken = pattern.partition("->")[0].replace("...", " ")
    return len(re.sub(r"\([^()]*\)", " group ", taken).split())
