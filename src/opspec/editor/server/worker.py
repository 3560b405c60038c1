"""The one thread that touches the workspace, so that the protocol's loop never waits on a solve."""

from __future__ import annotations

import gc
import logging
import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import Any, TypeVar

from opspec.base.interrupt import Interrupted, interrupted_when

_T = TypeVar("_T")
_log = logging.getLogger(__name__)
_SECONDS_BETWEEN_LOOKS = 1.0
_YOUNG_OBJECTS = 10_000
_COLLECTIONS_WITHOUT_PAUSE = 2000


class Worker:
    """Runs jobs in order. When none waits it runs `catch_up`, which gives way to the next job.

    While nothing happens, it runs `look_around` and `catch_up` once a second.
    """

    def __init__(self, catch_up: Callable[[], None], look_around: Callable[[], None]) -> None:
        self._catch_up, self._look_around = catch_up, look_around
        self._jobs: SimpleQueue[tuple[Callable[[], Any], Future[Any]]] = SimpleQueue()
        threading.Thread(target=self._run, name="opspec", daemon=True).start()

    def submit(self, job: Callable[[], _T]) -> Future[_T]:
        future: Future[_T] = Future()
        self._jobs.put((job, future))
        return future

    def _run(self) -> None:
        # Collecting the older objects would be felt in an edit, so that waits for a pause.
        gc.set_threshold(_YOUNG_OBJECTS, _COLLECTIONS_WITHOUT_PAUSE)
        has_garbage = False
        while True:
            try:
                job, future = self._jobs.get(timeout=_SECONDS_BETWEEN_LOOKS)
            except Empty:
                self._unless_wanted(self._look_around)
                if has_garbage:
                    gc.collect()
                has_garbage = False
            else:
                _settle(future, job)
                has_garbage = True
            self._unless_wanted(self._catch_up)

    def _unless_wanted(self, work: Callable[[], None]) -> None:
        if not self._jobs.empty():
            return
        try:
            with suppress(Interrupted), interrupted_when(lambda: not self._jobs.empty()):
                work()
        except Exception:
            _log.exception("cannot bring the diagnostics up to date")


def _settle(future: Future[_T], job: Callable[[], _T]) -> None:
    if future.set_running_or_notify_cancel():
        try:
            future.set_result(job())
        except (Exception, Interrupted) as caught:
            future.set_exception(caught)
