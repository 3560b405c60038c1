"""The conditions under which weights are drawn, so that a seed always means the same."""

from __future__ import annotations

import operator
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext

import torch
from torch import nn
from torch.overrides import TorchFunctionMode

from opspec.base.diagnostics import error
from opspec.spec.format.arguments import brief

CPU = torch.device("cpu")
_DRAWS = (nn.init.uniform_, nn.init.normal_, nn.init.kaiming_uniform_)
# Builds use torch's one global generator and its default dtype, so they take turns.
_DRAWING = threading.RLock()


@contextmanager
def drawing(seed: int | None = None) -> Iterator[None]:
    """Draws are in float32. With a seed they repeat, and the global generator ends as it began."""
    if seed is not None and (
        isinstance(seed, bool) or not hasattr(seed, "__index__") or not -(2**63) <= seed < 2**64
    ):
        raise error("E_ARGUMENT", f"`seed` must be a 64-bit whole number, not {brief(seed)}")
    with _DRAWING, torch.random.fork_rng(devices=[], enabled=seed is not None):
        if seed is not None:
            torch.default_generator.manual_seed(operator.index(seed))
        default = torch.get_default_dtype()
        torch.set_default_dtype(torch.float32)
        try:
            yield
        finally:
            torch.set_default_dtype(default)


def on_device(device: torch.device) -> AbstractContextManager[object]:
    """A context in which new tensors go to `device`. It slows calls, so is used only if needed."""
    return nullcontext() if device == torch.get_default_device() else device


class _SkipDraws(TorchFunctionMode):
    def __torch_function__(
        self,
        func: Callable[..., object],
        types: object,
        args: tuple[object, ...] = (),
        kwargs: Mapping[str, object] | None = None,
    ) -> object:
        kwargs = kwargs or {}
        return kwargs["tensor"] if func in _DRAWS else func(*args, **kwargs)


@contextmanager
def undrawn() -> Iterator[None]:
    """Modules built here leave their weights' memory untouched, for stored ones to replace.

    The meta device would do that too, but it would lose whatever a module computes and does not
    store, and its first use imports torch's compiler, which takes longer than the whole load.
    """
    with drawing(0), on_device(CPU), _SkipDraws():
        yield
