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


def as_onnx(layers: nn.RNNBase, x: Tensor) -> Tensor:
    """The layers' output for `[B, T, D]`, as one ONNX node for each layer."""
    kind, gate_order, options = onnx_form(layers)
    sides = ["", "_reverse"] if layers.bidirectional else [""]
    direction = "bidirectional" if layers.bidirectional else "forward"
    options |= {"hidden_size": layers.hidden_size, "direction": direction}

    def stacked(name: str) -> Tensor:
        both = torch.stack([getattr(layers, name + side) for side in sides])
        gates = both.chunk(len(gate_order), 1)
        return torch.cat([gates[index] for index in gate_order], 1)

    x = x.transpose(0, 1)
    for n in range(layers.num_layers):
        inputs = [x, stacked(f"weight_ih_l{n}"), stacked(f"weight_hh_l{n}")]
        if layers.bias:
            inputs.append(torch.cat((stacked(f"bias_ih_l{n}"), stacked(f"bias_hh_l{n}")), 1))
        shape = x.shape[0], len(sides), x.shape[1], layers.hidden_size
        x = torch.onnx.ops.symbolic(kind, inputs, options, dtype=x.dtype, shape=shape)
        x = x.transpose(1, 2).flatten(2)
    return x.transpose(0, 1)
