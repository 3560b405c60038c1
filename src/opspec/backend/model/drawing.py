"""The conditions under which weights are drawn, so that a seed always means the same."""

from __future__ import annotations

import operator
import threading
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from opspec.base.diagnostics import error
from opspec.spec.format.arguments import brief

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
