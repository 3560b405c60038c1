"""Module classes whose `forward` is compiled at run time, and which still pickle."""

from __future__ import annotations

from collections.abc import Iterable
from functools import lru_cache
from typing import Any, ClassVar, Protocol, Self

import torch
from torch import nn

from opspec.backend.model.tensors import is_sharded
from opspec.base.dtypes import PLAN_DTYPES

_FLOATS = tuple([getattr(torch, name) for name in PLAN_DTYPES])


class Recipe(Protocol):
    """Plain, hashable data from which a class can be made again in any process."""

    def __hash__(self) -> int: ...

    def members(self) -> tuple[str, tuple[type, ...], dict[str, Any]]:
        """The class's name, its bases and its attributes."""

    @property
    def behaviour(self) -> Any:
        """What its modules compute, for comparison: without names, places and tuning."""


class Generated(nn.Module):
    _recipe: ClassVar[Any]

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        return blank, (self._recipe,), self.__getstate__()  # type: ignore[no-untyped-call]


class FollowsDtype(Generated):
    """Keeps `compute`, the plan's dtype, in step with `.to()`, `.half()` and the like.

    FSDP's mixed precision and `functional_call` cast weights without those, so the blocks around
    an op tell it with `follow_weights`. An op that was cast apart from its model stays as cast.
    """

    compute: torch.dtype
    _cast_apart = False
    _weights_dtype: torch.dtype | None = None

    @property
    def _current_dtype(self) -> torch.dtype:
        return self.compute if self._cast_apart else self._weights_dtype or self.compute

    def _apply(self, fn: Any, recurse: bool = True) -> Self:
        self._weights_dtype = None
        self.compute = fn(torch.empty(0, dtype=self.compute, device="cpu")).dtype
        return super()._apply(fn, recurse)  # type: ignore[no-any-return, no-untyped-call]


def follow_weights(block: nn.Module, ops: Iterable[FollowsDtype]) -> None:
    """Have `ops` make tensors in the dtype of the block's weights, where none has the ops' own."""
    for op in ops:
        # Setting an attribute is slow, and a side effect to whatever traces the model.
        if isinstance(block, FollowsDtype) and op._cast_apart == (op.compute is block.compute):
            op._cast_apart = not op._cast_apart
        found = _dtype_in(block, op.compute)
        if found is not None and found is not (op._weights_dtype or op.compute):
            op._weights_dtype = found


def _dtype_in(block: nn.Module, preferred: torch.dtype) -> torch.dtype | None:
    first = None
    for weight in block.parameters():
        # A weight that is still sharded belongs to an inner block, which casts its own inputs.
        if weight.dtype in _FLOATS and not is_sharded(weight):
            if weight.dtype is preferred:
                return preferred
            first = first or weight.dtype
    return first


@lru_cache(maxsize=4096)
def class_for(recipe: Recipe) -> Any:
    name, bases, members = recipe.members()
    return type(name, bases, {**members, "_recipe": recipe, "__module__": __name__})


def blank(recipe: Recipe) -> Any:
    """An instance with no state yet, for pickle and `copy` to fill."""
    return object.__new__(class_for(recipe))
