"""Keeps Python's cycle collector from walking a large graph again and again while it is built."""

from __future__ import annotations

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def collector_paused() -> Iterator[None]:
    """Without this, the time for each node grows with the size of the network."""
    was_on = gc.isenabled()
    if was_on:  # otherwise another thread may own the pause, and end it at any moment
        gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()
