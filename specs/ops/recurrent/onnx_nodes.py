"""ONNX's own recurrent nodes. torch's translation records the traced length as a fixed one."""

from typing import Any

import torch
from torch import Tensor, nn


def onnx_form(layers: nn.RNNBase) -> tuple[str, tuple[int, ...], dict[str, Any]]:
    """The node's kind, where torch keeps each of its gates, and its attributes."""
    if layers.mode == "LSTM":
        return "LSTM", (0, 3, 1, 2), {}
    if layers.mode == "GRU":
        return "GRU", (1, 0, 2), {"linear_before_reset": 1}
    activation = "Relu" if layers.mode == "RNN_RELU" else "Tanh"
    return "RNN", (0,), {"activations": [activation] * (2 if layers.bidirectional else 1)}


def onnx_layers(
    layers: nn.RNNBase, x: Tensor, states: list[Tensor], lengths: Tensor | None
) -> list[Tensor]:
    """The layers' output for `[B, T, D]` and their last states, by one ONNX node for each layer."""
    if layers.proj_size:
        raise NotImplementedError("ONNX's LSTM has no projection")
    kind, gate_order, options = onnx_form(layers)
    sides = ["", "_reverse"] if layers.bidirectional else [""]
    direction = "bidirectional" if layers.bidirectional else "forward"
    options |= {"hidden_size": layers.hidden_size, "direction": direction}

    def stacked(name: str) -> Tensor:
        both = torch.stack([getattr(layers, name + side) for side in sides])
        gates = both.chunk(len(gate_order), 1)
        return torch.cat([gates[index] for index in gate_order], 1)

    x, ends = x.transpose(0, 1), []
    for n in range(layers.num_layers):
        bias = None
        if layers.bias:
            bias = torch.cat((stacked(f"bias_ih_l{n}"), stacked(f"bias_hh_l{n}")), 1)
        own = [state[n * len(sides) : (n + 1) * len(sides)] for state in states]
        inputs = [x, stacked(f"weight_ih_l{n}"), stacked(f"weight_hh_l{n}"), bias]
        inputs += [None if lengths is None else lengths.int(), *own]
        shapes = [(x.shape[0], *own[0].shape), *[state.shape for state in own]]
        x, *last = torch.onnx.ops.symbolic_multi_out(
            kind, inputs, options, dtypes=[x.dtype] * len(shapes), shapes=shapes
        )
        x = x.transpose(1, 2).flatten(2)
        ends.append(last)
    return [x.transpose(0, 1), *[torch.cat(parts) for parts in zip(*ends, strict=True)]]
