"""The entry check as ONNX nodes, since ONNX itself checks only ranks, dtypes and fixed sizes."""

from __future__ import annotations

import ast
from functools import reduce

import onnx_ir as ir

from opspec.backend.emit import entry
from opspec.backend.onnx.nodes import Nodes
from opspec.plan.plan import Plan

_OPERATORS = {
    ast.Add: "Add",
    ast.Sub: "Sub",
    ast.Mult: "Mul",
    ast.Mod: "Mod",
    ast.USub: "Neg",
    ast.Eq: "Equal",
    ast.GtE: "GreaterOrEqual",
    ast.LtE: "LessOrEqual",
    ast.And: "And",
    ast.Or: "Or",
}


def add_guard(graph: ir.Graph, plan: Plan) -> None:
    inputs = dict(zip(map(entry.shape_name, plan.input_types), graph.inputs, strict=True))
    guard_inputs(graph, entry.size_needs(plan), inputs, list(graph.inputs))


def guard_inputs(
    graph: ir.Graph, needs: dict[str, str], inputs: dict[str, ir.Value], waiting: list[ir.Value]
) -> None:
    """Each need is a node that fails when it is broken, and whose name is the message.

    Its source reads the shapes of `inputs`, by an index, or their values.
    """
    if not needs:
        return
    users = {value: list(value.uses()) for value in waiting}
    nodes = _Formulas(inputs)
    flags = [
        (f"the model needs {text}", nodes.value(ast.parse(source, mode="eval").body))
        for text, source in needs.items()
    ]
    one = _one_if_all(nodes, flags)
    # Every input waits for the guard, so no optimiser can drop it, and no layer can fail first.
    for value in waiting:
        if value.shape:
            passed = nodes.add("Expand", value, one)
            passed.type, passed.shape = value.type, value.shape.copy()
            for user, index in users[value]:
                user.replace_input_with(index, passed)
    graph.insert_before(graph[0], nodes.made)


def guard_outputs(graph: ir.Graph, flags: list[tuple[str, ir.Value]]) -> None:
    """Every output waits for the checks of sizes that depend on data."""
    nodes = Nodes()
    one = _one_if_all(nodes, flags)
    no_axes = nodes.add("Slice", one, one, one)
    for index, value in enumerate(graph.outputs):
        passed = nodes.add("Expand", value, one if value.shape else no_axes)
        passed.type, passed.shape = value.type, value.shape
        graph.outputs[index] = passed
    graph.extend(nodes.made)


def _one_if_all(nodes: Nodes, flags: list[tuple[str, ir.Value]]) -> ir.Value:
    """A flag that is false makes a node fail, whose name is its message."""
    ones = []
    for message, holds in flags:
        length = nodes.add("Where", holds, nodes.ints(1), nodes.ints(2))
        ones.append(nodes.add("Reshape", nodes.ints(1), length))
        nodes.made[-1].name = message
    return reduce(lambda a, b: nodes.add("Mul", a, b), ones)


class _Formulas(Nodes):
    """Translates the entry check's Python. Every value has one element."""

    def __init__(self, inputs: dict[str, ir.Value]) -> None:
        super().__init__()
        self._inputs = inputs

    def value(self, tree: ast.expr) -> ir.Value:
        match tree:
            case ast.Constant(int(number)):
                return self.ints(number)
            case ast.Name(name):
                return self.add("Reshape", self._inputs[name], self.ints(1))
            case ast.Subscript(ast.Name(shape), ast.Constant(int(axis))):
                return self.add("Shape", self._inputs[shape], start=axis, end=axis + 1)
            case ast.BinOp(left, ast.FloorDiv(), right):
                # `Div` rounds toward zero. A divisor below 1 breaks another condition.
                top, bottom = self.value(left), self.add("Max", self.value(right), self.ints(1))
                return self.add("Div", self.add("Sub", top, self.add("Mod", top, bottom)), bottom)
            case ast.Compare(left, [ast.NotEq()], [right]):
                return self.add("Not", self.add("Equal", self.value(left), self.value(right)))
            case ast.BinOp(left, sign, right) | ast.Compare(left, [sign], [right]):
                return self.add(_OPERATORS[type(sign)], self.value(left), self.value(right))
            case ast.UnaryOp(unary, operand):
                return self.add(_OPERATORS[type(unary)], self.value(operand))
            case ast.BoolOp(word, parts):
                kind = _OPERATORS[type(word)]
                return reduce(lambda a, b: self.add(kind, a, b), map(self.value, parts))
            case ast.IfExp(test, then, otherwise):
                return self.add("Where", *map(self.value, (test, then, otherwise)))
            case ast.Call(ast.Name("min" | "max" as name), parts):
                return self.add(name.title(), *map(self.value, parts))
        raise NotImplementedError(f"`{ast.unparse(tree)}` has no ONNX form")
