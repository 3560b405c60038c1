"""Makes ONNX nodes to put into a graph."""

from __future__ import annotations

import onnx_ir as ir


class Nodes:
    """`made` holds the nodes in the order in which they can run."""

    def __init__(self) -> None:
        self.made: list[ir.Node] = []

    def add(self, kind: str, *inputs: ir.Value | None, **attributes: int | list[int]) -> ir.Value:
        self.made.append(ir.node(kind, inputs, attributes))
        return self.made[-1].outputs[0]

    def ints(self, *numbers: int) -> ir.Value:
        return self.add("Constant", value_ints=list(numbers))
