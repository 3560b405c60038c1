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
        for axis, size in enumerate(shape):
            if may_be_zero(size) and size not in allowed and not _empties(size, ev.outputs):
                template = f"axis {axis} of `{port}` is {{0}}, but it must not be empty"
                ev.scope.require(at_least(size, 1), template, size)


def _empties(size: Dim, outputs: Sequence[Shape]) -> bool:
    if isinstance(size, Size):
        return all(quotient(math.prod(shape), size) is not None for shape in outputs)
    return all(0 in shape for shape in outputs)
