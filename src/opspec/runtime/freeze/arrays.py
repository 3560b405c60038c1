"""Runs a chain of very small layers on NumPy, whose calls cost a third of what torch's do."""

from __future__ import annotations

from collections.abc import Callable
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor, fx
from torch.nn import functional as F

from opspec.runtime.freeze.layers import Layer

# Multiply-adds in one layer. Past this, arithmetic outweighs the calls, and NumPy starts threads.
_SMALL = 2**17


def small_chain(graph: fx.Graph, example: Tensor) -> list[Layer]:
    """The graph's layers, if it is nothing but small matrix products, one after the other."""
    nodes = list(graph.nodes)
    layers = [node.meta.get("layer") for node in nodes[1:-1]]
    suits = example.is_cpu and example.ndim == 2 and example.dtype in (torch.float32, torch.float64)
    suits = suits and all(later.args == (earlier,) for earlier, later in pairwise(nodes))
    fitting = [
        layer
        for layer in layers
        if layer and layer.function is F.linear and len(example) * layer.weight.numel() <= _SMALL
        if layer.activation is None or layer.activation.function in (torch.relu, torch.tanh)
    ]
    return fitting if suits and len(fitting) == len(layers) else []


def on_arrays(
    layers: list[Layer], rows: int, otherwise: Callable[..., Any]
) -> Callable[[Tensor], Any]:
    """The chain as a function, fastest for `rows` rows. Large batches go to `otherwise`."""
    most_rows = _SMALL // max(layer.weight.numel() for layer in layers)
    steps = [
        (
            layer.weight.t().contiguous().numpy(),
            None if layer.bias is None else layer.bias.reshape(1, -1).numpy(),
            layer.activation and layer.activation.function,
        )
        for layer in layers
    ]
    # Adding arrays of equal shape takes a third of the time that broadcasting does.
    tiled = [(w, b if b is None else b.repeat(rows, 0), activation) for w, b, activation in steps]
    zero, relu = np.zeros((), steps[0][0].dtype), torch.relu
    maximum, from_numpy = np.maximum, torch.from_numpy

    def run(x: Tensor) -> Any:
        values = x.numpy()
        if len(values) > most_rows:
            return otherwise(x)
        for weight, bias, activation in tiled if len(values) == rows else steps:
            values = values.dot(weight)
            if bias is not None:
                values += bias
            if activation is relu:
                maximum(values, zero, out=values)
            elif activation:
                np.tanh(values, out=values)
        return from_numpy(values)

    return run
