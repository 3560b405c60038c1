"""When each tensor of a graph is no longer needed."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Sequence
from typing import Protocol, TypeVar

Tensor = TypeVar("Tensor", bound=Hashable)
_Tensor = TypeVar("_Tensor", covariant=True)


class _Call(Protocol[_Tensor]):
    @property
    def inputs(self) -> Sequence[_Tensor]: ...
    @property
    def outputs(self) -> Sequence[_Tensor]: ...


def dead_after(calls: Sequence[_Call[Tensor]], kept: Iterable[Tensor] = ()) -> list[list[Tensor]]:
    """For each call, the tensors that it reads or gives and that no later call reads."""
    needed, dead = set(kept), []
    for call in reversed(calls):
        own = dict.fromkeys((*call.inputs, *call.outputs))
        dead.append([tensor for tensor in own if tensor not in needed])
        needed.update(call.inputs)
    return dead[::-1]
