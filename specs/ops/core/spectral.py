"""Spectral normalisation by power iteration.

torch's parametrization computes the same numbers, but it renames the weight and cannot be pickled.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn


def power_step(matrix: Tensor, v: Tensor) -> tuple[Tensor, Tensor]:
    """Better estimates of the first left and right singular vectors."""
    u = F.normalize(torch.mv(matrix, v), dim=0)
    return u, F.normalize(torch.mv(matrix.t(), u), dim=0)


def start_vectors(layer: nn.Linear | nn.modules.conv._ConvNd, output_axis: int) -> None:
    matrix = layer.weight.detach().transpose(0, output_axis).flatten(1)
    v = torch.randn_like(matrix[0])
    for _ in range(15):  # so that a model that has never trained is normalised too
        u, v = power_step(matrix, v)
    layer.register_buffer("weight_u", u)
    layer.register_buffer("weight_v", v)


def refit_vectors(layer: nn.Linear | nn.modules.conv._ConvNd, output_axis: int) -> None:
    matrix = layer.weight.transpose(0, output_axis).flatten(1)
    for _ in range(0 if matrix.is_meta else 100):
        u, v = power_step(matrix, layer.get_buffer("weight_v"))
        layer.get_buffer("weight_u").copy_(u)
        layer.get_buffer("weight_v").copy_(v)


def spectral_weight(layer: nn.Linear | nn.modules.conv._ConvNd, output_axis: int) -> Tensor:
    """The layer's weight over its largest singular value. Training improves the estimate."""
    matrix = layer.weight.transpose(0, output_axis).flatten(1)
    stored_u, stored_v = layer.get_buffer("weight_u"), layer.get_buffer("weight_v")
    if layer.training:
        u, v = power_step(matrix.detach(), stored_v.to(matrix.dtype))
        stored_u.copy_(u)
        stored_v.copy_(v)
    else:
        # Copies, since a training call may overwrite the buffers before this call's backward pass.
        u, v = stored_u.to(matrix.dtype, copy=True), stored_v.to(matrix.dtype, copy=True)
    return layer.weight / (u * torch.mv(matrix, v)).sum()
