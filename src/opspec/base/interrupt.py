"""Lets an editor give up a long solve that a newer question has overtaken."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_is_overtaken: ContextVar[Callable[[], bool] | None] = ContextVar("is_overtaken", default=None)


class Interrupted(BaseException):
    """Not an `Exception`, so that nothing takes it for a mistake in a formula."""


@contextmanager
def interrupted_when(is_overtaken: Callable[[], bool]) -> Iterator[None]:
    token = _is_overtaken.set(is_overtaken)
    try:
        yield
    finally:
        _is_overtaken.reset(token)


def stop_if_overtaken() -> None:
    if (is_overtaken := _is_overtaken.get()) and is_overtaken():
        raise Interrupted
