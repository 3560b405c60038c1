"""The steps of the convolutional blocks."""

import torch
import torch.nn.functional as F
from torch import Tensor

from ..convolution.references import extended
from ..core.references import Weights, reference_linear


def conv_and_norm(
    x: Tensor,
    weights: Weights,
    name: str,
    training: bool,
    stride: int = 1,
    groups: int = 1,
    norm_groups: int = 0,
    eps: float = 1e-5,
    padding: str = "same",
) -> Tensor:
    own = {key.removeprefix(f"{name}."): value for key, value in weights.items()}
    reach = own["conv.weight"].shape[-1] - 1
    steps = [stride] * 2 if padding == "tf_same" else None
    x = extended(x, [reach // 2] * 2, [reach - reach // 2] * 2, "zeros", steps)
    x = F.conv2d(x, own["conv.weight"], own.get("conv.bias"), stride, groups=groups)
    gain, offset = own.get("norm.weight"), own.get("norm.bias")
    if "norm.running_mean" in own:
        mean, variance = own["norm.running_mean"], own["norm.running_var"]
        return F.batch_norm(x, mean, variance, gain, offset, training, eps=eps)
    return x if gain is None else F.group_norm(x, norm_groups, gain, offset)


def reweigh(x: Tensor, weights: Weights, prefix: str, activation: str, gate: str) -> Tensor:
    """Squeeze and excitation. `activation` and `gate` name functions of `F`."""
    h = x.mean(list(range(2, x.dim())))
    for layer, function in (("squeeze", activation), ("excite", gate)):
        h = getattr(F, function)(reference_linear(h, weights, prefix + layer))
    return torch.einsum("bc...,bc->bc...", x, h)
