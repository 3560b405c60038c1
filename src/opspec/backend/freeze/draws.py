"""Watches and puts back the random generators that a model on some device can draw from.

All threads share those. So for a model that draws nothing they are left alone: another thread's
draws must be neither taken for the model's nor undone.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

_Result = TypeVar("_Result")
_IS_WATCHED = ContextVar("is_watched", default=True)


def same_draws(device: torch.device) -> AbstractContextManager[None]:
    """Puts the generators back afterwards, so that every run draws the same random numbers."""
    devices = [device] if device.type == "cuda" else []
    return torch.random.fork_rng(devices, enabled=_IS_WATCHED.get())


def generators(device: torch.device) -> list[bytes]:
    """Their states, which change with every draw."""
    return [state.numpy().tobytes() for state in _states(device)] if _IS_WATCHED.get() else []


@contextmanager
def first_run(run: Callable[[], _Result], device: torch.device) -> Iterator[_Result]:
    """What `run` gives. Within, generators are watched only if it draws, and are as it met them."""
    watch = _Watch()  # type: ignore[no-untyped-call]
    before, result = _states(device), run()
    if not all(map(torch.equal, before, _states(device))):
        with watch:
            run()
    if watch.saw_draws:
        torch.set_rng_state(before[0])
        for state in before[1:]:
            torch.cuda.set_rng_state(state, device)
    earlier = _IS_WATCHED.set(watch.saw_draws)
    try:
        yield result
    finally:
        _IS_WATCHED.reset(earlier)


def _states(device: torch.device) -> list[Tensor]:
    on_gpu = [torch.cuda.get_rng_state(device)] if device.type == "cuda" else []
    return [torch.get_rng_state(), *on_gpu]


class _Watch(TorchDispatchMode):
    """Sees this thread's operators alone."""

    saw_draws = False

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if torch.Tag.nondeterministic_seeded in func.tags:
            parameters = func._schema.arguments
            given = {each.name: each.default_value for each in parameters}
            given |= dict(zip(given, args, strict=False)) | (kwargs or {})
            self.saw_draws |= given.get("dropout_p") != 0  # attention is tagged in any case
        return func(*args, **kwargs or {})
