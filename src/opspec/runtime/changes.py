"""Finds the layers of a model that are no longer what its plan builds."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from torch import nn

from opspec.runtime.block import Network
from opspec.runtime.build import skeleton

_PLAIN = (bool, int, float, str, tuple, type(None))


def changed_layers(model: Network) -> dict[str, str]:
    """The class of each outermost layer that was replaced, added or set up differently."""
    return dict(_differences(model, skeleton(model.plan, share=True), ""))


def _differences(layer: Any, planned: Any, path: str) -> Iterator[tuple[str, str]]:
    if layer is None or planned is None:
        if layer is not planned:
            yield path, type(layer).__name__
        return
    same = _behaviour(layer) == _behaviour(planned) and _shapes(layer) == _shapes(planned)
    if not (same and _same_settings(layer, planned)):
        yield path, type(layer).__name__
        return
    for name in layer._modules | planned._modules:
        inner = f"{path}.{name}" if path else name
        yield from _differences(layer._modules.get(name), planned._modules.get(name), inner)


def _behaviour(layer: nn.Module) -> Any:
    """Not its class, since FSDP gives a module a subclass that computes the same."""
    if "forward" in vars(layer):
        return layer.forward
    forward = type(layer).forward
    owner = next(kind for kind in type(layer).__mro__ if "forward" in vars(kind))
    return vars(owner)["_recipe"].behaviour if "_recipe" in vars(owner) else forward


def _shapes(layer: nn.Module) -> dict[str, Any]:
    own = layer._parameters | layer._buffers
    return {name: tensor.shape for name, tensor in own.items() if tensor is not None}


def _same_settings(layer: nn.Module, planned: nn.Module) -> bool:
    """Such as a norm's `eps` or a convolution's `stride`."""
    return all(
        getattr(layer, name, None) == value
        for name, value in vars(planned).items()
        if isinstance(value, _PLAIN) and name != "training" and not name.startswith("_")
    )
