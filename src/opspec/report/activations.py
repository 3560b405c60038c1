"""The bytes that a plan's tensors take during one forward pass."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable

from opspec.base.dtypes import WEIGHT_BYTES
from opspec.ir.instance import Solution, Step, Type
from opspec.symbolic.size import Dim


def total_bytes(types: Iterable[Type]) -> Dim:
    total: Dim = 0
    for shape, dtype in types:
        total += math.prod(shape, start=WEIGHT_BYTES[dtype])
    return total


class Activations:
    """Counts what the ops give. `settle` puts in the sizes that have values, such as the batch."""

    def __init__(self, settle: Callable[[Dim], Dim]) -> None:
        self.settle = settle
        self._totals: dict[Step, Dim] = {}
        self._peaks: dict[Step, int | None] = {}

    def total(self, solution: Solution) -> Dim:
        """Every output of every op, with a composite counted by its parts."""
        total: Dim = 0
        for step in solution.steps:
            if step not in self._totals:
                own = self.total(step.body) if step.body else total_bytes(step.outputs)
                self._totals[step] = self.settle(own)
            total += self._totals[step]
        return total

    def peak(self, solution: Solution) -> int | None:
        """The most that is alive at once, if each tensor goes after its last use.

        The inputs are left out: the caller holds them. `None` if a run-time size decides it.
        """
        calls = solution.graph.calls
        last_use = {tensor: index for index, call in enumerate(calls) for tensor in call.inputs}
        last_use |= dict.fromkeys(solution.graph.root.outputs, len(calls))
        alive: dict[int, int] = {}
        now = peak = 0
        for index, (call, step) in enumerate(zip(calls, solution.steps, strict=True)):
            if (working := self._working(step)) is None:
                return None
            peak = max(peak, now + working)
            for tensor, kind in zip(call.outputs, step.outputs, strict=True):
                if not isinstance(size := self.settle(total_bytes([kind])), int):
                    return None
                alive[tensor] = size
                now += size
            for tensor in (*call.inputs, *call.outputs):
                if last_use.get(tensor, index) == index:
                    now -= alive.pop(tensor, 0)
        return peak

    def _working(self, step: Step) -> int | None:
        """What a step adds to the memory in use while it runs."""
        if step not in self._peaks:
            size = self.peak(step.body) if step.body else self.settle(total_bytes(step.outputs))
            self._peaks[step] = size if isinstance(size, int) else None
        return self._peaks[step]
