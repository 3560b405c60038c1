"""The two steps of a norm over channels."""

from torch import Tensor

from ..core.references import Weights


def standardise(x: Tensor, axes: int | list[int] | tuple[int, ...], eps: float) -> Tensor:
    centred = x - x.mean(axes, keepdim=True)
    return centred / (centred.square().mean(axes, keepdim=True) + eps).sqrt()


def scale_channels(x: Tensor, weights: Weights) -> Tensor:
    return (x.transpose(1, -1) * weights.get("weight", 1) + weights.get("bias", 0)).transpose(1, -1)
