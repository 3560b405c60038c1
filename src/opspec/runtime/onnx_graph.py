"""Finishes the graph that torch's exporter gives: its ports, and what onnxruntime cannot run."""

from __future__ import annotations

import onnx_ir as ir
from onnx_ir.passes.common import ClearMetadataAndDocStringPass, NameFixPass

from opspec.plan.plan import Plan


def finish(model: ir.Model, plan: Plan) -> None:
    for node in list(model.graph):
        if node.op_type == "ConvTranspose":
            _remove_output_padding(node)
    _name_ports(model.graph, plan)
    NameFixPass()(model)
    ClearMetadataAndDocStringPass()(model)  # each node records paths and lines on this machine


def _name_ports(graph: ir.Graph, plan: Plan) -> None:
    """The contract's names and sizes. The exporter's own renaming can clash with inner names."""
    for index, value in enumerate(graph.outputs):
        # An output may be an input, a weight or another output, and each needs a name of its own.
        copy = ir.node("Identity", [value])
        copy.outputs[0].type, copy.outputs[0].shape = value.type, value.shape
        graph.append(copy)
        graph.outputs[index] = copy.outputs[0]
    ports = [*plan.input_shapes.items(), *plan.output_shapes.items()]
    named: set[str] = set()
    for value, (name, shape) in zip([*graph.inputs, *graph.outputs], ports, strict=True):
        value.name = f"{name}_out" if name in named else name
        named.add(value.name)
        if value.shape is not None and len(value.shape) == len(shape):
            # A replaced layer may have changed a fixed size, which the exporter knows.
            pairs = zip(value.shape, shape, strict=True)
            value.shape = ir.Shape([a if isinstance(a, int) else b for a, b in pairs])


def _remove_output_padding(node: ir.Node) -> None:
    """onnxruntime refuses an output padding that reaches its stride, and torch allows one.

    Zeros after the input lengthen the output by whole strides, and `pads` crops what is too much.
    """
    extra, strides = (
        list(node.attributes.get_ints(k) or ()) for k in ("output_padding", "strides")
    )
    rank = len(extra)
    pairs = list(zip(extra, strides or [1] * rank, strict=False))
    if all(padding < stride for padding, stride in pairs):
        return
    zeros = [-(-padding // stride) for padding, stride in pairs]
    pads = list(node.attributes.get_ints("pads") or [0] * 2 * rank)
    for axis, (padding, stride) in enumerate(pairs):
        pads[rank + axis] += zeros[axis] * stride - padding
    amounts = ir.node("Constant", [], {"value_ints": [0] * (rank + 4) + zeros})
    padded = ir.node("Pad", [node.inputs[0], amounts.outputs[0]])
    node.prepend([amounts, padded])
    node.replace_input_with(0, padded.outputs[0])
    node.attributes["pads"] = ir.AttrInt64s("pads", pads)
    del node.attributes["output_padding"]
