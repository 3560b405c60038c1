"""Holds an op's `stream.pairs.value` to what the op gives for inputs of one value throughout."""

from __future__ import annotations

import random
from collections.abc import Sequence

import torch

from opspec.ir.stream.bounds import Bounds
from opspec.ir.stream.masks import in_cell
from opspec.ir.stream.stages import Flat
from opspec.spec.format.model.stream import COLUMN, ROW, UNKNOWN
from opspec.symbolic.expression import Expression
from opspec.symbolic.show import plain
from opspec.verify.cases.case import Case
from opspec.verify.checks.watched_model import as_tensors
from opspec.verify.failure import Failure, blaming, shown_with

_KEY = "stream", "pairs", "value"
_MOST_CASES, _DRAWS, _VALUES = 4, 8, (0, 1, 2, -3)


def check_cells(cases: Sequence[Case], chance: random.Random, thorough: bool) -> None:
    stream = cases[0].op.spec.stream if cases else None
    if stream and stream.pairs.value:
        for case in cases if thorough else cases[:_MOST_CASES]:
            with shown_with(case.text):
                _check(case, stream.pairs.value, chance)


@torch.no_grad()
def _check(case: Case, formula: Expression, chance: random.Random) -> None:
    plan, spec = case.resolve(), case.op.spec
    flat, model = Flat(plan, plan.input_types), plan.build(device="cpu", seed=0).eval()
    stage = flat.stages[-1]
    for _ in range(_DRAWS):
        inputs = {
            tensor: torch.full(plain(shape), chance.choice(_VALUES)).to(getattr(torch, dtype))
            for tensor in flat.inputs.values()
            for shape, dtype in [flat.types[tensor]]
        }
        out = as_tensors(model(*inputs.values()))[0]
        if out.is_complex() or not all(x.numel() for x in (out, *inputs.values())):
            return
        index = [chance.randrange(size) for size in out.shape]
        row, column = [0, 0, *index][-2:] if out.ndim > 1 else (sum(index), 0)
        names = dict.fromkeys([UNKNOWN, *stage.instance.weights], Bounds())
        names |= {port: Bounds.of(inputs[t].flatten()[0].item()) for port, t in stage.given}
        names |= {ROW: Bounds.of(row), COLUMN: Bounds.of(column)}
        with blaming("stream", spec, _KEY, f"cannot work out `{formula}`"):
            bounds = in_cell(stage, formula, names).as_dtype(flat.types[stage.outputs[0]][1])
        if (found := out[tuple(index)].item()) < bounds.low or found > bounds.high:
            given = {port: names[port].low for port, _ in stage.given}
            message = f"for inputs that hold {given}, the output at {index} is not `{formula}`"
            raise Failure("stream", spec, _KEY, message, [bounds.low, bounds.high], found)
