"""A weight kept as a gain and a direction.

These are torch's own parts, under its keys. Its wrapper of the layer is left out, because that
cannot be pickled.
"""

import torch
from torch import Tensor, nn


def split_weight(layer: nn.Linear | nn.modules.conv._ConvNd, dim: int | str) -> None:
    holder = nn.Module()
    holder.weight = layer.weight
    nn.utils.parametrizations.weight_norm(holder, dim=dim if isinstance(dim, int) else -1)
    del layer.weight
    layer.parametrizations = holder.parametrizations


def joined_weight(layer: nn.Linear | nn.modules.conv._ConvNd) -> Tensor:
    weight: Tensor = layer.get_submodule("parametrizations.weight")()
    return weight


def fit_gain(gain: Tensor, direction: Tensor) -> None:
    """Make the weight equal the values in `direction`."""
    gain.copy_(direction.square().sum_to_size(gain.shape).sqrt())
    # Zeros have no direction, and under a gain of zero any will do.
    direction.copy_(torch.where(gain == 0, torch.randn_like(direction), direction))
