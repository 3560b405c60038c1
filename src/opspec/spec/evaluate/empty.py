"""Which calls may be given tensors with no values."""

from __future__ import annotations

import math
from collections.abc import Sequence

from opspec.spec.evaluate.evaluation import Evaluation
from opspec.spec.op import Op
from opspec.symbolic.condition import at_least
from opspec.symbolic.size import Dim, Shape, Size, may_be_zero, quotient, unknowns


def require_values(ev: Evaluation, op: Op, ports: Sequence[str], shapes: Sequence[Shape]) -> None:
    """An axis may be empty where the spec says so, or where every output is then empty too.

    No value of an empty output can be wrong. A composite leaves the question to its parts.
    """
    if op.spec.takes_empty or op.spec.body or unknowns(tuple(ev.outputs)):
        return
    allowed = [ev.env.get(name) for name in op.spec.may_be_zero]
    for port, shape in zip(ports, shapes, strict=True):
        # torch takes an empty batch, but mostly not a second empty axis that it must work along.
        zeros = shape.count(0)
        is_worked = zeros > 1 and (
            bool(op.spec.weights) or any(output.count(0) < zeros for output in ev.outputs)
        )
        for axis, size in enumerate(shape):
            if not may_be_zero(size) or size in allowed:
                continue
            if not _empties(size, ev.outputs) or (is_worked and axis > shape.index(0)):
                _require_value(ev, port, axis, size)


def refuse_empty(ev: Evaluation, ports: Sequence[str], shapes: Sequence[Shape]) -> None:
    """A formula divided by zero. Where an axis is empty, the caller is to blame."""
    for port, shape in zip(ports, shapes, strict=True):
        if 0 in shape:
            _require_value(ev, port, shape.index(0), 0)


def _require_value(ev: Evaluation, port: str, axis: int, size: Dim) -> None:
    template = f"axis {axis} of `{port}` is {{0}}, but it must not be empty"
    ev.scope.require(at_least(size, 1), template, size)


def _empties(size: Dim, outputs: Sequence[Shape]) -> bool:
    if isinstance(size, Size):
        return all(quotient(math.prod(shape), size) is not None for shape in outputs)
    return all(0 in shape for shape in outputs)
