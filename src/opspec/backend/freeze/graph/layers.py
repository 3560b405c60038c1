"""Finds each matrix product or convolution, with the calls after it that a kernel can take in."""

from __future__ import annotations

import operator
from collections.abc import Callable
from functools import cached_property, partial
from typing import Any

import torch
from attrs import define, frozen
from torch import Tensor, fx
from torch.nn import functional as F

from opspec.backend.freeze.graph.tracing import arguments, function_of, prune

SUMS = (operator.add, torch.add, Tensor.add)
_CONVOLUTIONS = (F.conv1d, F.conv2d, F.conv3d)
# Each activation's spellings, and its parameters after the input. The first spelling is the usual.
_ACTIVATIONS: dict[tuple[Callable[..., Tensor], ...], dict[str, float | str]] = {
    (torch.relu, F.relu, Tensor.relu): {},
    (torch.sigmoid, Tensor.sigmoid): {},
    (torch.tanh, Tensor.tanh): {},
    (F.gelu,): {"approximate": "none"},
    (F.silu,): {},
    (F.hardswish,): {},
    (F.leaky_relu,): {"negative_slope": 0.01},
    (F.hardtanh,): {"min_val": -1.0, "max_val": 1.0},
}


@frozen
class Activation:
    function: Callable[..., Tensor]
    options: tuple[tuple[str, float | str], ...]

    def on_scratch(self) -> Callable[[Tensor], Tensor]:
        """The function, for a tensor that nothing else holds: in place where torch has that."""
        name = f"{self.function.__name__}_"
        function = getattr(torch, name, None) or getattr(F, name, self.function)
        return partial(function, **dict(self.options)) if self.options else function


@define
class Layer:
    """`activation(function(x, weight, bias, **window) + residual)`.

    `adds` says that there is a residual, and `overwrites` that its memory is free for the result.
    The weight's rows come in `parts`, one for each layer that was merged into this.
    `sources` are the model's tensors that the weight and the bias come from.
    """

    function: Callable[..., Tensor]
    parts: list[Tensor]
    bias: Tensor | None
    window: dict[str, Any]
    sources: list[Tensor | None]
    adds: bool = False
    overwrites: bool = False
    activation: Activation | None = None

    @cached_property
    def weight(self) -> Tensor:
        """Joined only when asked for: a kernel may have it packed already."""
        return torch.cat(self.parts) if self.parts[1:] else self.parts[0]

    @property
    def form(self) -> str:
        """Layers of one form take the same time on inputs of one shape."""
        weights = [(part.shape, part.dtype) for part in self.parts]
        return repr(
            (
                (self.function.__name__, weights, self.bias is None),
                (self.window, self.adds, self.overwrites, self.activation),
            )
        )


def activation_of(node: fx.Node) -> Activation | None:
    function = function_of(node)
    for spellings, defaults in _ACTIVATIONS.items():
        if function in spellings and node.args and len(node.all_input_nodes) == 1:
            given = arguments(node, "input", **defaults)
            return Activation(spellings[0], tuple([(name, given[name]) for name in defaults]))
    return None


def gather_layers(graph: fx.Graph) -> None:
    """Make each layer one node, of `x` and any residual, with its `Layer` in `meta`.

    The nodes cannot run until each has been given a kernel as its target.
    """
    for node in list(graph.nodes):
        if not (layer := node.meta.pop("merged", None) or layer_of(node)):
            continue
        last, inputs = node, [node.args[0]]
        if (user := _only_user(last)) and _fold_normalization(layer, user):
            last = user
        if (user := _only_user(last)) and (residual := _residual(user, last)):
            last, layer.adds = user, True
            inputs.append(residual)
        if (user := _only_user(last)) and (activation := activation_of(user)):
            last, layer.activation = user, activation
        last.op, last.target, last.args, last.kwargs = "call_function", layer_of, tuple(inputs), {}
        last.meta["layer"] = layer
    prune(graph)
    order = {node: index for index, node in enumerate(graph.nodes)}
    for node in graph.nodes:
        if "layer" in node.meta and node.meta["layer"].adds:
            x, residual = node.args
            # Layers give fresh tensors and keep no view, so nothing else can see this memory.
            private = all("layer" in other.meta for other in (residual, *residual.users))
            is_last = max(residual.users, key=order.__getitem__) is node
            node.meta["layer"].overwrites = private and is_last and x is not residual


def layer_of(node: fx.Node) -> Layer | None:
    function = function_of(node)
    if function is None or function not in (F.linear, *_CONVOLUTIONS) or not node.args:
        return None
    window = {} if function is F.linear else {"stride": 1, "padding": 0, "dilation": 1, "groups": 1}
    given = arguments(node, "input", "weight", bias=None, **window)
    if not _only_first_varies(node) or given["weight"].meta["rank"] < 2:
        return None
    weight, bias = _constant(given["weight"]), _constant(given["bias"])
    return Layer(function, [weight], bias, {name: given[name] for name in window}, [weight, bias])


def _fold_normalization(layer: Layer, node: fx.Node) -> bool:
    """Take a batch normalization by stored statistics into the weights."""
    if function_of(node) is not F.batch_norm or not _only_first_varies(node):
        return False
    given = arguments(node, "input", "running_mean", "running_var", weight=None, bias=None)
    (weight,) = layer.parts  # one that a normalization follows is not merged
    on_channels = node.meta["rank"] == weight.ndim
    if not on_channels or given.get("training", True) or given["running_mean"] is None:
        return False
    mean, variance, gain, shift = (
        _constant(given[name]) for name in ("running_mean", "running_var", "weight", "bias")
    )
    dtype = weight.dtype
    scale = (variance.double() + given["eps"]).rsqrt() * (1 if gain is None else gain)
    bias = ((0 if layer.bias is None else layer.bias) - mean.double()) * scale
    layer.bias = (bias + (0 if shift is None else shift)).to(dtype)
    layer.parts = [(weight * scale.view(-1, *[1] * (weight.ndim - 1))).to(dtype)]
    layer.sources = [*layer.parts, layer.bias]
    return True


def _residual(node: fx.Node, product: fx.Node) -> fx.Node | None:
    if function_of(node) not in SUMS or node.kwargs or len(node.all_input_nodes) != 2:
        return None
    (other,) = set(node.all_input_nodes) - {product}
    return other if other.meta.get("dtype") == product.meta["dtype"] else None


def _only_user(node: fx.Node) -> fx.Node | None:
    return next(iter(node.users)) if len(node.users) == 1 else None


def _only_first_varies(node: fx.Node) -> bool:
    first, *others = node.all_input_nodes
    return first.op != "get_attr" and all(other.op == "get_attr" for other in others)


def _constant(node: fx.Node | None) -> Any:
    return None if node is None else node.meta["tensor"]
