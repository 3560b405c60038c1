"""Completes the graph that torch's exporter gives: its ports, its guard, and some repairs."""

from __future__ import annotations

import json
from collections.abc import Sequence

import onnx_ir as ir
import torch
from onnx_ir.passes.common import ClearMetadataAndDocStringPass, NameFixPass
from torch.fx.experimental.symbolic_shapes import statically_known_true

from opspec.backend.emit import entry
from opspec.backend.onnx.guard import add_guard, guard_outputs
from opspec.backend.onnx.nodes import Nodes
from opspec.ir.nodes import PlainShape
from opspec.plan.plan import Plan


def complete_graph(
    program: torch.onnx.ONNXProgram, plan: Plan, halves: list[bool], guard: bool, checks: list[str]
) -> None:
    """`halves` says which of the model's outputs are float16. One for each of `checks` follows."""
    model = program.model
    repair(program)
    flags = [model.graph.outputs.pop() for _ in checks][::-1]
    restore_halves(model.graph, halves)
    if guard and checks:
        guard_outputs(model.graph, list(zip(checks, flags, strict=True)))
    name_ports(model.graph, [*plan.input_shapes.items(), *plan.output_shapes.items()])
    if guard:
        add_guard(model.graph, plan)
    tidy(model)
    model.metadata_props["opspec.conditions"] = json.dumps(list(entry.size_needs(plan)))


def repair(program: torch.onnx.ONNXProgram) -> None:
    """Nodes that would not do in onnxruntime what torch does."""
    assert program.exported_program
    calls = {call.name: call for call in program.exported_program.graph.nodes}
    for node in list(program.model.graph):
        if node.op_type == "ConvTranspose":
            _remove_output_padding(node)
        elif node.op_type == "Gather" and _looks_up(calls.get(node.outputs[0].name)):
            _refuse_negative(node)
        elif _copies_nearest(node) and not _doubles(calls.get(node.outputs[0].name)):
            _gather_nearest(program.model.graph, node)


def tidy(model: ir.Model) -> None:
    NameFixPass()(model)
    ClearMetadataAndDocStringPass()(model)  # each node records paths and lines on this machine


def restore_halves(graph: ir.Graph, halves: list[bool]) -> None:
    """The exporter takes a maximum in float32, and does not cast it back if it is an output."""
    for index, (value, half) in enumerate(zip(graph.outputs, halves, strict=True)):
        if half and value.dtype is ir.DataType.FLOAT:
            cast = ir.node("Cast", [value], {"to": int(ir.DataType.FLOAT16)})
            cast.outputs[0].dtype, cast.outputs[0].shape = ir.DataType.FLOAT16, value.shape
            graph.append(cast)
            graph.outputs[index] = cast.outputs[0]


def name_ports(graph: ir.Graph, ports: Sequence[tuple[str, PlainShape]]) -> None:
    """The contract's names and sizes. The exporter's own renaming can clash with inner names."""
    for index, value in enumerate(graph.outputs):
        # An output may be an input, a weight or another output, and each needs a name of its own.
        copy = ir.node("Identity", [value])
        copy.outputs[0].type, copy.outputs[0].shape = value.type, value.shape
        graph.append(copy)
        graph.outputs[index] = copy.outputs[0]
    named: set[str] = set()
    for value, (name, shape) in zip([*graph.inputs, *graph.outputs], ports, strict=True):
        value.name = f"{name}_out" if name in named else name
        named.add(value.name)
        if value.shape is not None and len(value.shape) == len(shape):
            # A replaced layer may have changed a fixed size, which the exporter knows.
            pairs = zip(value.shape, shape, strict=True)
            value.shape = ir.Shape([a if isinstance(a, int) else b for a, b in pairs])


def _looks_up(call: torch.fx.Node | None) -> bool:
    return call is not None and call.target is torch.ops.aten.embedding.default


def _refuse_negative(node: ir.Node) -> None:
    """torch refuses a negative row of a table. `Gather` counts it from the end."""
    nodes, rows = Nodes(), node.inputs[1]
    assert rows
    zero, far = (
        nodes.add("CastLike", nodes.add("Constant", value_int=n), rows) for n in (0, 2**31 - 1)
    )
    node.replace_input_with(1, nodes.add("Where", nodes.add("Less", rows, zero), far, rows))
    node.prepend(nodes.made)


def _copies_nearest(node: ir.Node) -> bool:
    """Whether it is torch's nearest resize to a given size."""
    if node.outputs[0].dtype is ir.DataType.DOUBLE:  # torch's rows then depend on the layout
        return False
    if node.op_type != "Resize" or len(node.inputs) < 4 or node.inputs[3] is None:
        return False
    way = [node.attributes.get_string(key) for key in ("mode", "coordinate_transformation_mode")]
    return way == ["nearest", "asymmetric"]


def _doubles(call: torch.fx.Node | None) -> bool:
    """Whether each axis grows by a power of two. Nothing is rounded then, and `Resize` is fast."""
    if call is None:
        return False
    axes = zip(call.all_input_nodes[0].meta["val"].shape, call.meta["val"].shape, strict=True)
    return all(any(statically_known_true(new == old * 2**n) for n in range(6)) for old, new in axes)


def _gather_nearest(graph: ir.Graph, node: ir.Node) -> None:
    """Take the rows `floor(i * (old / new))`, in float32, as torch does.

    `Resize` computes `i / (new / old)`, which falls on the other side of a whole number at times.
    """
    x, sizes, result = node.inputs[0], node.inputs[3], node.outputs[0]
    assert x and x.shape
    nodes, whole, real = Nodes(), int(ir.DataType.INT64), int(ir.DataType.FLOAT)
    zero, one = (nodes.add("Constant", value_int=number) for number in (0, 1))
    shape = nodes.add("Shape", x)
    for axis in reversed(range(2, len(x.shape))):  # the last axis is the slowest to gather from
        index = nodes.add("Constant", value_int=axis)
        old, new = nodes.add("Gather", shape, index), nodes.add("Gather", sizes, index)
        ratio = nodes.add("Div", nodes.add("Cast", old, to=real), nodes.add("Cast", new, to=real))
        places = nodes.add("Cast", nodes.add("Range", zero, new, one), to=real)
        rows = nodes.add("Cast", nodes.add("Mul", places, ratio), to=whole)
        x = nodes.add("Gather", x, nodes.add("Min", rows, nodes.add("Sub", old, one)), axis=axis)
    ir.convenience.replace_nodes_and_values(graph, node, [node], nodes.made, [result], [x])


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
