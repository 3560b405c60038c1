"""For references that run another library's module on an op's weights."""

from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor, nn

Weights = Mapping[str, Tensor]


def call_with(make: Callable[[], nn.Module], weights: dict[str, Tensor], *inputs: object) -> Any:
    """The output of the module that `make()` builds, run in eval mode on `weights` alone."""
    with torch.device("meta"):  # a weight that was not given cannot go unnoticed
        oracle = make().eval()
    return torch.func.functional_call(oracle, weights, inputs)


def reference_linear(x: Tensor, weights: Weights, name: str) -> Tensor:
    return x @ weights[f"{name}.weight"].T + weights.get(f"{name}.bias", 0)


def spectral_reference(weights: Weights, output_axis: int, training: bool) -> Tensor:
    """The weight as torch's own spectral norm gives it."""
    holder = nn.Module()
    holder.weight = nn.Parameter(weights["weight"].detach())
    nn.utils.parametrizations.spectral_norm(holder, dim=output_axis).train(training)
    state = {
        "original": weights["weight"],
        "0._u": weights["weight_u"].clone(),
        "0._v": weights["weight_v"].clone(),
    }
    parametrization = holder.get_submodule("parametrizations.weight")
    weight: Tensor = torch.func.functional_call(parametrization, state, ())
    return weight


def kernel_of(weights: Weights, output_axis: int, training: bool) -> Tensor:
    """The weight that a layer computes with, however it is kept."""
    if "weight_u" in weights:
        return spectral_reference(weights, output_axis, training)
    if "weight" in weights:
        return weights["weight"]
    gain, direction = (weights[f"parametrizations.weight.original{part}"] for part in (0, 1))
    return gain * direction / (direction * direction).sum_to_size(gain.shape).sqrt()
