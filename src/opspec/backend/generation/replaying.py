"""Runs the step for one token as a recording, such as a CUDA graph, which needs fixed shapes.

Each cache gets padding at its start, which the model's own mask hides, and loses one position of
that at each step. The first replays of each recording are compared with the ordinary step.
"""

from __future__ import annotations

import warnings
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from opspec.backend.freeze.cuda import has_hooks, replayed
from opspec.backend.generation.whole_passes import are_alike
from opspec.backend.stream.session import Session
from opspec.backend.stream.steps import Run, Steps, Variant
from opspec.ir.stream.schedule import Slot

# For a kind of device: from a function and its inputs to one that replays it, if there can be one.
RECORDERS: dict[str, Callable[[Run, Sequence[Tensor]], Any]] = {"cuda": replayed}
_ROOM = 256  # how many steps one recording serves
_TRIALS = 2  # the second shows a value that the recording took for a constant


def can_replay(steps: Steps, context: Collection[str], ids: str, mask: str | None) -> bool:
    """Whether every cache of floats is that of a call which is given the mask."""
    schedule = steps.schedule(frozenset([*context, ids, *filter(None, [mask])]))
    flags = schedule.chunks.get(mask or "")
    masked = {stage for stage, form in schedule.forms.items() if flags in form.histories}
    caches = [
        key[1]
        for key, slot in schedule.slots.items()
        if slot.grows is not None and slot.dtype not in ("int64", "bool")
    ]
    return masked.issuperset(caches) and len(schedule.clocks) == 1 and not has_hooks(steps.network)


class ReplayingSession(Session):
    """For one sequence that `can_replay`, whose `output` is compared. It cannot be reset."""

    def __init__(self, steps: Steps, context: Mapping[str, Tensor], output: int) -> None:
        super().__init__(steps, context)
        self._output, self._is_given_up = output, False
        self._replay: Run | None = None
        self._replays = 0
        self._padded: Sequence[Tensor] = ()  # the replays' state, until it is trusted

    def _step(self, variant: Variant) -> Run:
        step, schedule = super()._step(variant), self.steps.schedule(variant.given)
        if self._is_given_up or variant.first or not variant.single:
            return step
        if self._replay and _TRIALS <= self._replays < _ROOM:
            self._replays += 1
            return self._replay
        return partial(self._on_trial, step, list(schedule.slots.values()))

    def _on_trial(self, step: Run, slots: list[Slot], *inputs: Tensor) -> tuple[Tensor, ...]:
        """The ordinary step's results, and after the last trial the replay's."""
        chunks, state = _parted(inputs, slots)
        wanted = step(*inputs)
        try:
            if self._replays in (0, _ROOM):
                self._padded, self._replays = list(map(_padded, state, slots)), 0
                record = RECORDERS[chunks[0].device.type]
                self._replay = record(partial(_shifting, step, slots), [*chunks, *self._padded])
            found = self._replay(*chunks, *self._padded) if self._replay else None
        except RuntimeError as caught:
            warnings.warn(f"the step cannot be recorded, so it is slower: {caught}", stacklevel=1)
            found = None
        if found is None or not are_alike(found[self._output], wanted[self._output]):
            self._is_given_up, self._replay, self._padded = True, None, ()
            return wanted
        self._replays += 1
        self._padded = _parted(found, slots)[1]
        return found if self._replays == _TRIALS else wanted


def _parted(
    tensors: Sequence[Tensor], slots: list[Slot]
) -> tuple[Sequence[Tensor], Sequence[Tensor]]:
    """What comes before the state, and the state."""
    return tensors[: len(tensors) - len(slots)], tensors[len(tensors) - len(slots) :]


def _padded(tensor: Tensor, slot: Slot) -> Tensor:
    if slot.grows is None:
        return tensor
    shape = list(tensor.shape)
    shape[slot.grows] = _ROOM if slot.keep is None else min(_ROOM, slot.keep - shape[slot.grows])
    return torch.cat((tensor.new_zeros(shape), tensor), slot.grows)


def _shifting(step: Run, slots: list[Slot], *inputs: Tensor) -> tuple[Tensor, ...]:
    """The step, after which each cache is as long as before."""
    outputs, state = _parted(step(*inputs), slots)
    kept = []
    for old, new, slot in zip(_parted(inputs, slots)[1], state, slots, strict=True):
        if (axis := slot.grows) is not None:
            new = new.narrow(axis, new.shape[axis] - old.shape[axis], old.shape[axis])
        kept.append(new)
    return (*outputs, *kept)
