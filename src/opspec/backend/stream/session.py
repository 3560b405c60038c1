"""One sequence, which a model is given in chunks."""

from __future__ import annotations

import threading
from collections.abc import Mapping
from typing import Any, NamedTuple, NoReturn, Self

import torch
from torch import Tensor

from opspec.backend.stream.chunks import UNCHANGED, Contract, named_inputs
from opspec.backend.stream.splitting import with_columns
from opspec.backend.stream.steps import Run, Steps, Variant
from opspec.base.diagnostics import error

PAST_THE_END = "an id or a position is past the end of its table"


class _Progress(NamedTuple):
    """A step makes a new one, so one that fails changes nothing.

    `done` of the `position`s have been run. The others are `held`, until the model takes them.
    `outputs` has the last step's that have no time axis.
    """

    contract: Contract
    state: tuple[Tensor, ...]
    position: int = 0
    done: int = 0
    held: tuple[Tensor, ...] = ()
    outputs: tuple[Tensor | None, ...] = ()


class Session:
    """Call it with each chunk, as the model is called with the whole sequence."""

    def __init__(self, steps: Steps, context: Mapping[str, Tensor] | None = None) -> None:
        self.steps, self.along = steps, steps.along
        self.inputs = tuple(steps.schedule(frozenset(steps.plan.input_types)).chunks)
        self._lock = threading.Lock()
        self._context: dict[str, Tensor] = {}
        self._progress: _Progress | None = None
        self.reset(**context or {})

    @property
    def position(self) -> int:
        """How many positions it has been given."""
        return self._progress.position if self._progress else 0

    @property
    def state(self) -> dict[str, Tensor]:
        """What it holds for the next step, by the layers' paths. It is empty before the first."""
        if not (progress := self._progress):
            return {}
        slots = progress.contract.schedule.slots.values()
        return {slot.name: tensor for slot, tensor in zip(slots, progress.state, strict=True)}

    def reset(self, **context: Tensor) -> None:
        """Start another sequence. Context that `stream` was given stays, unless it is replaced."""
        given = named_inputs(self.steps, self.inputs, (), context)
        if name := next((name for name in given if name in self.inputs), None):
            message = f"`{name}` has the time axis {self.along}, so it comes in chunks"
            raise error("E_ARGUMENT", message, None, "give it to each call of the session")
        with self._lock:
            self._context, self._progress = self._context | given, None

    def fork(self) -> Self:
        """An independent session that goes on from the same place."""
        twin = type(self)(self.steps, self._context)
        if progress := self._progress:
            twin._progress = progress._replace(state=tuple([t.clone() for t in progress.state]))
        return twin

    def __copy__(self) -> Self:
        return self.fork()

    def __deepcopy__(self, memo: object) -> Self:
        return self.fork()

    def __reduce_ex__(self, protocol: object) -> NoReturn:
        fix = "`fork()` keeps a place in this process; elsewhere, give the sequence again"
        raise error("E_ARGUMENT", "a session cannot be pickled", None, fix)

    def __repr__(self) -> str:
        return f"<session along {self.along}, at position {self.position}>"

    def __call__(
        self, /, *inputs: Tensor | None, last: bool = False, **named: Tensor | None
    ) -> Any:
        """The outputs for the chunk's positions, or with `last` for its last one alone."""
        given = named_inputs(self.steps, self.inputs, inputs, named)
        with self._lock, torch.no_grad():
            try:
                outputs, self._progress = self._advanced(self._progress, given, last)
            except IndexError as caught:
                message = f"{PAST_THE_END}: {caught}"
                span = self.steps.failing_call(caught)
                raise error("E_RUNTIME", message, span, UNCHANGED) from caught
        return outputs[0] if len(outputs) == 1 else tuple(outputs)

    def _advanced(
        self, progress: _Progress | None, given: dict[str, Tensor], last: bool
    ) -> tuple[list[Tensor | None], _Progress]:
        if progress is None:
            self.steps.refresh()
            every = self._context | given
            every = {name: every[name] for name in self.steps.plan.input_types if name in every}
            contract = Contract(self.steps, every)
            length = contract.length_of(given, 0)
            state = self.steps.start(contract.given)(*(every | contract.context).values())
            progress = _Progress(contract, state)
        else:
            contract = progress.contract
            length = contract.length_of(given, progress.position)
        position = progress.position + length
        done = contract.longest_valid(progress.done, position)
        chunks, held = [given[name] for name in contract.timings], tuple[Tensor, ...]()
        if progress.held or done < position:
            chunks, rest = _regrouped(contract, progress, chunks, done)
            held = tuple(rest) if done < position else ()
        progress, count = progress._replace(position=position, held=held), done - progress.done
        if not count:
            return self._no_outputs(progress, chunks[0].device), progress
        variant = Variant(contract.given, not progress.done, count == 1, last and count > 1)
        if last and len(contract.schedule.clocks) > 1:  # one position may give several
            variant = variant._replace(last=True)
        results = self._step(variant)(*chunks, *progress.state)
        tensors = contract.schedule.flat.outputs.values()
        timeless = tuple(
            [
                None if tensor is None or contract.schedule.timing(tensor) else result
                for tensor, result in zip(tensors, results, strict=False)
            ]
        )
        # Those are part of the state, which the caller must not be able to change.
        outputs: list[Tensor | None] = [
            result if kept is None else kept.clone()
            for result, kept in zip(results, timeless, strict=False)
        ]
        return outputs, progress._replace(
            state=results[len(tensors) :], done=done, outputs=timeless
        )

    def _step(self, variant: Variant) -> Run:
        return self.steps.step(variant)

    def _no_outputs(self, progress: _Progress, device: torch.device) -> list[Tensor | None]:
        schedule, outputs = progress.contract.schedule, list[Tensor | None]()
        for index, tensor in enumerate(schedule.flat.outputs.values()):
            if tensor is not None and schedule.timing(tensor):
                shape, name = schedule.flat.types[tensor]
                follows = name == self.steps.plan.dtype
                dtype = self.steps.network.compute if follows else getattr(torch, name)
                size = progress.contract.shape_of(shape, 0)
                outputs.append(torch.empty(size, dtype=dtype, device=device))
            else:
                kept = progress.outputs[index] if progress.outputs else None
                outputs.append(None if kept is None else kept.clone())
        return outputs


def _regrouped(
    contract: Contract, progress: _Progress, chunks: list[Tensor], done: int
) -> tuple[list[Tensor], list[Tensor]]:
    """What to run now, of the held positions and the new ones, and what to hold."""
    now, later = [], []
    for index, (chunk, timing) in enumerate(zip(chunks, contract.timings.values(), strict=True)):
        if progress.held:
            earlier = progress.held[index]
            if timing.columns is not None:
                earlier = with_columns(earlier, timing.columns, chunk.shape[timing.columns])
            chunk = torch.cat((earlier, chunk), timing.axis)
        count = done - progress.done
        ready, rest = chunk.tensor_split([count], timing.axis)
        now.append(ready if timing.columns is None else ready.narrow(timing.columns, 0, done))
        later.append(rest.clone())
    return now, later
