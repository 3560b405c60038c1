"""Makes room in a session's caches before a program, which then writes their ends."""

from __future__ import annotations

import weakref
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from opspec.backend.freeze.native.programs import rows
from opspec.backend.freeze.native.programs.program import MismatchError
from opspec.backend.stream.cache import extended, room_behind


class _Latest(NamedTuple):
    cache: weakref.ref[Tensor]
    shape: list[int]
    strides: tuple[int, ...]
    room: int  # in chunks
    end: Sequence[Any]


class Growth:
    """Of one cache, by chunks of `shape`. It gives the longer cache, and the layout of its end.

    A model has dozens of caches, and asking torch about each would be a tenth of a token's time.
    A step is nearly always given the tensor that the last one made, of which all is known.
    """

    def __init__(self, shape: torch.Size, axis: int) -> None:
        self._like = torch.empty((), dtype=torch.float32, device="cpu").expand(shape)
        self._axis, self._count = axis % len(shape), shape[axis]
        self._latest: _Latest | None = None

    def __call__(self, cache: Tensor) -> tuple[Tensor, Sequence[Any]]:
        latest, axis, count = self._latest, self._axis, self._count
        if latest and latest.room and latest.cache() is cache:
            _, [*shape], strides, room, [address, *steps] = latest
            shape[axis] += count
            longer = cache.as_strided(shape, strides)
            room, end = room - 1, [address + 4 * count * strides[axis], *steps]
        else:
            longer = extended(cache, self._like, axis)
            shape, strides = list(longer.shape), longer.stride()
            if strides[-1] != 1 or longer.dtype is not torch.float32 or not longer.is_cpu:
                raise MismatchError
            address = longer.data_ptr() + 4 * (shape[axis] - count) * strides[axis]
            room, end = room_behind(longer, axis) // count, rows.layout(address, strides)
        self._latest = _Latest(weakref.ref(longer), shape, strides, room, end)
        return longer, end
