"""A network as one list of the calls of its ops, with blocks and composites written out."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any

from attrs import frozen

from opspec.base.diagnostics import Span
from opspec.ir.graph import Call, Graph, Instance, TensorType
from opspec.ir.network import ResolvedNetwork
from opspec.ir.nodes import Node
from opspec.spec.evaluate.evaluator import computing
from opspec.spec.format.model.stream import TIME_AXIS
from opspec.symbolic.expression import Expression, namespace
from opspec.symbolic.size import Atom, Dim, Symbol, leaves, substitute


@frozen(eq=False)
class Stage:
    """One call of an op, over the tensors of the whole network. An absent input is `None`.

    `span` is the line of a network that makes it: for a part of a composite, the composite's call.
    """

    path: str
    instance: Instance
    call: Call
    span: Span
    inputs: tuple[int | None, ...]
    outputs: tuple[int, ...]
    measured: tuple[int, ...]

    @property
    def given(self) -> list[tuple[str, int]]:
        """The port and the tensor of each input that it has."""
        pairs = zip(self.instance.ports, self.inputs, strict=True)
        return [(port, tensor) for port, tensor in pairs if tensor is not None]

    @property
    def values(self) -> dict[str, object]:
        pairs = zip(self.instance.ports, self.inputs, strict=True)
        return {**self.instance.values, **{port: None for port, t in pairs if t is None}}

    def evaluate(self, formula: Expression, time_axis: int | None = None) -> Any:
        with computing(self.instance.op, formula):
            return formula.evaluate(namespace({TIME_AXIS: time_axis, **self.values}))


class Flat:
    """The network when it is `given` these of its inputs. A call that lacks one is left out."""

    def __init__(self, network: ResolvedNetwork, given: Collection[str]) -> None:
        graph = network.graph
        self.types: list[TensorType] = []
        self.stages: list[Stage] = []
        self.inputs = {n: self._new(graph.types[t]) for n, t in graph.inputs.items() if n in given}
        inputs = [self.inputs.get(name) for name in graph.inputs]
        outputs = self._add(graph, network.nodes, inputs, None)
        self.outputs = dict(zip(graph.outputs, outputs, strict=True))

    def measured_axes(self, stage: Stage, formula: object) -> Mapping[Atom, tuple[int, int]]:
        """The tensor and the axis for each symbol, such as `0.shape[2]`, in a call's sizes."""
        symbols = [leaf for leaf in leaves(formula) if isinstance(leaf, Symbol)]
        places = {symbol: symbol.name.rstrip("]").split(".shape[") for symbol in symbols}
        return {s: (stage.measured[int(n)], int(axis)) for s, (n, axis) in places.items()}

    def in_network_sizes(self, stage: Stage, size: Dim) -> Dim:
        axes = self.measured_axes(stage, size)
        found: Dim = substitute(size, {s: self.types[t][0][axis] for s, (t, axis) in axes.items()})
        return found

    def _new(self, kind: TensorType) -> int:
        self.types.append(kind)
        return len(self.types) - 1

    def _add(
        self, graph: Graph, nodes: Iterable[Node], inputs: Sequence[int | None], span: Span | None
    ) -> list[int | None]:
        tensors = dict(zip(graph.inputs.values(), inputs, strict=True))
        for node in nodes:
            call = node.call
            is_in_spec = span is not None and call.span.file.endswith(".toml")
            outputs: Iterable[int | None] = [None] * len(call.outputs)
            if None not in [tensors[tensor] for tensor in graph.skipped_without(call)]:
                outputs = self._call(node, tensors, span if span and is_in_spec else call.span)
            tensors.update(zip(call.outputs, outputs, strict=True))
        return [tensors[tensor] for tensor in graph.outputs.values()]

    def _call(
        self, node: Node, tensors: Mapping[int, int | None], span: Span
    ) -> Iterator[int | None]:
        call = node.call
        inputs = tuple([tensors[tensor] for tensor in call.inputs])
        if body := node.body:
            return iter(self._add(body, node.children, inputs, span))
        assert node.leaf
        outputs = tuple([self._new(node.graph.types[tensor]) for tensor in call.outputs])
        measured = tuple([t for tensor in call.measured if (t := tensors[tensor]) is not None])
        self.stages.append(Stage(node.path, node.leaf, call, span, inputs, outputs, measured))
        return iter(outputs)
