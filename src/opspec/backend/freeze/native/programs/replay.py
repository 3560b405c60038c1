"""Runs a graph's many small calls as a few native programs, for inputs of the example's shapes.

It is to the CPU what a CUDA graph is to a GPU. A program takes in each native linear layer, and
whatever follows one that has a kernel here. All else stays in Python, before or after a program.
"""

from __future__ import annotations

from collections.abc import Sequence
from operator import getitem
from typing import Any

from torch import Tensor, fx, nn
from torch.fx.node import map_aggregate

from opspec.backend.freeze.graph.tracing import has_effect
from opspec.backend.freeze.native.programs.lowering import Lowering


def replayed(graph: fx.Graph, inputs: Sequence[Tensor]) -> fx.Graph:
    """A graph that gives what `graph` does for inputs like these, or raises `MismatchError`."""
    rewriter = _Rewriter(_examples(graph, inputs))
    for node in graph.nodes:
        rewriter.take(node)
    rewriter.graph.eliminate_dead_code(has_effect)
    return rewriter.graph


def _examples(graph: fx.Graph, inputs: Sequence[Tensor]) -> dict[fx.Node, Any]:
    interpreter = fx.Interpreter(nn.Module(), garbage_collect_values=False, graph=graph)
    interpreter.extra_traceback = False
    constants = {node: node.meta["tensor"] for node in graph.find_nodes(op="get_attr")}
    interpreter.run(*inputs, initial_env=constants)
    return interpreter.env


class _Rewriter:
    """Has one program open. A Python call goes before it, or if it needs a result, after it."""

    def __init__(self, examples: dict[fx.Node, Any]) -> None:
        self.graph, self._examples = fx.Graph(), examples
        self._copies: dict[fx.Node, Any] = {}
        self._waiting: dict[fx.Node, None] = {}
        self._open = Lowering(self.graph, self._copies, examples)

    def take(self, node: fx.Node) -> None:
        operands = node.all_input_nodes
        if node.op == "output" or ("product" in node.meta and self._is_pending(operands)):
            self._close()
        if any(n in self._waiting for n in operands) or not self._open.take(node):
            if node.meta.get("overwrites"):  # all that reads its residual must come first
                self._close()
            # A cache has its size before the program fills it.
            asks_size = node.target is getattr and node.args[1] == "shape"
            is_known = asks_size and node.args[0] in self._open.unfilled
            needs_result = any(n in self._open.values for n in operands)
            if needs_result or (self._is_pending(operands) and not is_known):
                self._waiting[node] = None
            else:
                self._copy(node)

    def _is_pending(self, operands: Sequence[fx.Node]) -> bool:
        return any(n in self._waiting or n in self._open.unfilled for n in operands)

    def _copy(self, node: fx.Node) -> None:
        example, operands = self._examples[node], node.all_input_nodes
        is_sized = operands and all(type(self._copies[n]) in (int, tuple) for n in operands)
        if is_sized and type(example) is int and "module" not in node.meta:
            self._copies[node] = example
        else:
            self._copies[node] = self.graph.node_copy(node, self._copies.__getitem__)

    def _close(self) -> None:
        values = self._open.values
        wanted = [node for node in values if not self._open.taken.issuperset(node.users)]
        tensors: list[Any] = []
        map_aggregate([values[node] for node in wanted], tensors.append)
        results = self._open.finish(tensors) if values else None
        places = iter(range(len(tensors)))
        for node in wanted:
            self._copies[node] = map_aggregate(
                values[node], lambda _: self.graph.call_function(getitem, (results, next(places)))
            )
        for node in self._waiting:
            self._copy(node)
        self._waiting, self._open = {}, Lowering(self.graph, self._copies, self._examples)
