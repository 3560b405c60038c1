"""The bytes that a network's tensors take during one forward pass."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from typing import NamedTuple

from opspec.base.dtypes import BYTES
from opspec.ir.graph import Block, Graph, Instance, TensorType
from opspec.ir.liveness import dead_after
from opspec.symbolic.size import Dim


def total_bytes(types: Iterable[TensorType]) -> Dim:
    total: Dim = 0
    for shape, dtype in types:
        total += math.prod(shape, start=BYTES[dtype])
    return total


class Activations:
    """Counts what the ops give. `known` puts in the sizes that have values, such as the batch."""

    def __init__(self, known: Callable[[Dim], Dim]) -> None:
        self.known = known
        self._totals: dict[Instance, Dim] = {}
        self._peaks: dict[Instance, int | None] = {}

    def total(self, graph: Graph) -> Dim:
        """Every output of every op, with a composite counted by its parts."""
        total: Dim = 0
        for instance in graph.instances():
            if instance not in self._totals:
                own = self.total(instance.body) if instance.body else total_bytes(instance.outputs)
                self._totals[instance] = self.known(own)
            total += self._totals[instance]
        return total

    def peak(self, graph: Graph) -> int | None:
        """The most that is alive at once, if each tensor goes after its last use.

        The inputs are left out: the caller holds them. `None` if a run-time size decides it.
        """
        calls: list[_OpCall] = []
        outputs = _flatten(graph, [object() for _ in graph.inputs], calls)
        alive: dict[object, int] = {}
        now = peak = 0
        for call, dead in zip(calls, dead_after(calls, outputs), strict=True):
            if (working := self._working(call.instance)) is None:
                return None
            peak = max(peak, now + working)
            for tensor, kind in zip(call.outputs, call.instance.outputs, strict=True):
                if not isinstance(size := self.known(total_bytes([kind])), int):
                    return None
                alive[tensor] = size
                now += size
            now -= sum(alive.pop(tensor, 0) for tensor in dead)
        return peak

    def _working(self, instance: Instance) -> int | None:
        """What an op adds to the memory in use while it runs."""
        if instance not in self._peaks:
            body = instance.body
            size = self.peak(body) if body else self.known(total_bytes(instance.outputs))
            self._peaks[instance] = size if isinstance(size, int) else None
        return self._peaks[instance]


class _OpCall(NamedTuple):
    instance: Instance
    inputs: list[object]
    outputs: list[object]


def _flatten(graph: Graph, inputs: list[object], calls: list[_OpCall]) -> list[object]:
    """Add the graph's op calls, with its blocks opened, and give its outputs."""
    tensors = dict(zip(graph.inputs.values(), inputs, strict=True))
    for call in graph.calls:
        given = [tensors[tensor] for tensor in call.inputs]
        if isinstance(call.callee, Block):
            results = _flatten(call.callee.graph, given, calls)
        else:
            calls.append(_OpCall(call.callee, given, results := [object() for _ in call.outputs]))
        tensors.update(zip(call.outputs, results, strict=True))
    return [tensors[tensor] for tensor in graph.outputs.values()]
