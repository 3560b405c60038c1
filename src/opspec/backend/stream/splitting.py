"""Cuts whole inputs into chunks and joins the outputs, to compare steps with the whole pass."""

from __future__ import annotations

import random
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from opspec.backend.model.samples import fix, sample_sizes
from opspec.ir.stream.schedule import Schedule
from opspec.plan.plan import Plan

# A long window may have to fit a whole number of times.
_MORE_POSITIONS = (*range(10, 0, -1), *range(11, 1025))
_CHUNK_LENGTHS = (1, 1, 2, 3, 5)


def sizes_for_steps(plan: Plan, schedule: Schedule) -> dict[str, int]:
    """Small sizes that the plan takes, with room along time for several chunks."""
    sizes, along, unit = sample_sizes(plan), schedule.along, schedule.symbol.step
    for more in _MORE_POSITIONS:
        longer = sizes | {along: sizes[along] + more * unit}
        if all(fix(entry.condition, longer) is True for entry in plan.requirements):
            return longer
    return sizes


def random_cuts(total: int, chance: random.Random) -> list[int]:
    """Where chunks end. Most are short, and the last ends at `total`."""
    cuts = [0]
    while cuts[-1] < total:
        scale = max(total // 16, 1) if chance.random() < 0.5 else 1
        cuts.append(min(cuts[-1] + chance.choice(_CHUNK_LENGTHS) * scale, total))
    return cuts[1:]


def chunks_of(
    schedule: Schedule, inputs: Mapping[str, Tensor], cuts: list[int]
) -> Iterator[dict[str, Tensor]]:
    """The inputs that have time, cut as a session takes them."""
    for start, stop in zip([0, *cuts], cuts, strict=False):
        chunk = {}
        for name, tensor in schedule.chunks.items():
            timing = schedule.timing(tensor)
            assert timing
            part = inputs[name].narrow(timing.axis, start, stop - start)
            chunk[name] = (
                part if timing.columns is None else part.narrow(timing.columns, 0, stop)
            ).clone()
        yield chunk


def joined(schedule: Schedule, results: Sequence[Sequence[Any]]) -> list[Any]:
    """Each output of the whole pass, from those of the steps."""
    outputs = []
    for own, parts in zip(schedule.flat.outputs.values(), zip(*results, strict=True), strict=True):
        timing = None if own is None else schedule.timing(own)
        if timing and timing.columns is not None:
            total = max(part.shape[timing.columns] for part in parts)
            parts = tuple([with_columns(part, timing.columns, total) for part in parts])
        outputs.append(torch.cat(parts, timing.axis) if timing else parts[-1])
    return outputs


def with_columns(table: Tensor, axis: int, count: int) -> Tensor:
    """Rows of a table of pairs, with zeros for the later positions, which they never see."""
    shape = list(table.shape)
    shape[axis] = count - shape[axis]
    return torch.cat((table, table.new_zeros(shape)), axis)


def is_close(found: Tensor, wanted: Tensor) -> bool:
    """Whether they differ by no more than rounding would, beside the largest value."""
    if found.shape != wanted.shape or found.is_meta or not found.numel():
        return found.shape == wanted.shape
    if not (wanted.is_floating_point() or wanted.is_complex()):
        return torch.equal(found, wanted)
    share = 5e-2 if wanted.element_size() == 2 else 2e-4
    largest = wanted.abs().nan_to_num(0, 0, 0).max().item()
    return torch.allclose(found, wanted, 0, share * largest + 1e-7, equal_nan=True)
