"""Keeps Python's cycle collector from walking a large graph again and again while it is built."""

from __future__ import annotations

import gc


class collector_paused:
    """Without this, the time for each node grows with the size of the network."""

    def __enter__(self) -> None:
        self._was_on = gc.isenabled()
        if self._was_on:  # otherwise another thread may own the pause, and end it at any moment
            gc.disable()

    def __exit__(self, *_: object) -> None:
        if self._was_on:
            gc.enable()
