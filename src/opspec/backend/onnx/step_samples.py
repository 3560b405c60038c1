"""The sequences on which an exported step is checked, and where they are cut."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from torch import Tensor

from opspec.backend.model.block import Network
from opspec.backend.model.refusal import is_known
from opspec.backend.model.samples import fix, sample_sizes
from opspec.backend.onnx.check import random_inputs
from opspec.ir.network import ResolvedNetwork
from opspec.ir.stream.schedule import Schedule

Inputs = Mapping[str, Tensor]
# The least lengths of the chunks in each random sequence.
_SPLITS = ((4, 3, 1, 1, 6), (1, 1, 2, 17, 1))
_FURTHEST = 4096  # how far past such a length to look for one that the network takes


class Sample(NamedTuple):
    inputs: Inputs
    cuts: list[int]


def samples_for(model: Network, schedule: Schedule, example: Inputs) -> list[Sample]:
    """The first has sizes that suit tracing, and the second a batch of one."""
    plan, along, samples = model.plan, schedule.along, []
    usual = sample_sizes(plan)
    single = usual | {plan.batch: 1} if plan.batch else usual
    choices = usual, single if _takes(plan, single) else usual
    for seed, (sizes, lengths) in enumerate(zip(choices, _SPLITS, strict=True)):
        cuts = _cuts(schedule, sizes, lengths) or [sizes[along]]
        drawn = random_inputs(model, sizes | {along: cuts[-1]}, seed)
        pairs = zip(plan.input_types, drawn, strict=True)
        samples.append(Sample({n: x for n, x in pairs if n in schedule.flat.inputs}, cuts))
    if example:
        sizes = sizes_in(plan, example)
        cuts = [cut for cut in _cuts(schedule, sizes, _SPLITS[0]) if cut < sizes[along]]
        samples.append(Sample(example, [*cuts[:-1], sizes[along]]))
    return samples


def sizes_in(plan: ResolvedNetwork, inputs: Inputs) -> dict[str, int]:
    places = plan.size_axes.items()
    return {name: inputs[port].shape[axis] for name, (port, axis) in places if port in inputs}


def _takes(plan: ResolvedNetwork, sizes: dict[str, int]) -> bool:
    needs = [entry.condition for entry in plan.requirements if is_known(entry.condition, sizes)]
    return all(fix(need, sizes) is True for need in needs)


def _cuts(schedule: Schedule, sizes: Mapping[str, int], lengths: Sequence[int]) -> list[int]:
    """Lengths that the whole pass takes, each of which gives every layer more positions."""
    along, unit, cuts = schedule.along, schedule.symbol.step, [0]

    def fits(total: int) -> bool:
        now, then = {**sizes, along: total}, {**sizes, along: cuts[-1]}
        grow = (fix(n, now) > (fix(n, then) if cuts[-1] else 0) for n in schedule.clocks)
        return _takes(schedule.network, now) and all(grow)

    for length in lengths:
        least = cuts[-1] + length * unit
        ways = range(least, least + _FURTHEST * unit, unit), range(least, cuts[-1], -unit)
        if (total := next(filter(fits, itertools.chain(*ways)), None)) is None:
            break
        cuts.append(total)
    return cuts[1:]
