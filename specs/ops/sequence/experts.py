"""A mixture of experts, whose weights are stacked on their first axis."""

import torch
import torch.nn.functional as F
from torch import Tensor


def like_linear(fan_in: int, *shape: int) -> Tensor:
    """First values in the range that `nn.Linear` draws from."""
    return torch.empty(shape).uniform_(-(fan_in**-0.5), fan_in**-0.5)


def loads(chosen: Tensor, experts: int) -> list[int]:
    """How many tokens each expert gets."""
    if chosen.is_meta:  # there are no values, and any split gives the same shapes
        return [chosen.shape[0]] + [0] * (experts - 1)
    return chosen.new_zeros(experts).scatter_add(0, chosen, torch.ones_like(chosen)).tolist()


def activate(x: Tensor, name: str) -> Tensor:
    if name == "relu":
        return F.relu(x)
    if name == "silu":
        return F.silu(x)
    if name == "quick_gelu":
        return x * torch.sigmoid(1.702 * x)
    if name == "gelu_tanh":
        return F.gelu(x, approximate="tanh")
    return F.gelu(x)
