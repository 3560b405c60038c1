"""A property that is worked out once, when it is first read."""

from __future__ import annotations

from collections.abc import Callable
from typing import Generic, TypeVar

_Owner = TypeVar("_Owner")
_Value = TypeVar("_Value")


class lazy(Generic[_Owner, _Value]):
    """Python 3.11's `cached_property` takes one lock for all instances, so that two which read
    each other can deadlock. Without it, two threads may at worst both work out the value.
    """

    def __init__(self, compute: Callable[[_Owner], _Value]) -> None:
        self._compute, self.__doc__ = compute, compute.__doc__

    def __get__(self, instance: _Owner, owner: object = None) -> _Value:
        if instance is None:
            return self  # type: ignore[return-value]
        value: _Value = vars(instance).setdefault(self._compute.__name__, self._compute(instance))
        return value
