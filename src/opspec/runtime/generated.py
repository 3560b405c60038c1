"""Module classes whose `forward` is compiled at run time, and which still pickle."""

from __future__ import annotations

from functools import lru_cache
from typing import Any, ClassVar, Protocol, Self

import torch
from torch import nn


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
    """Keeps `compute`, the plan's dtype, in step with `.to()`, `.half()` and the like."""

    compute: torch.dtype

    def _apply(self, fn: Any, recurse: bool = True) -> Self:
        self.compute = fn(torch.empty(0, dtype=self.compute, device="cpu")).dtype
        return super()._apply(fn, recurse)  # type: ignore[no-any-return, no-untyped-call]


@lru_cache(maxsize=4096)
def class_for(recipe: Recipe) -> Any:
    name, bases, members = recipe.members()
    return type(name, bases, {**members, "_recipe": recipe, "__module__": __name__})


def blank(recipe: Recipe) -> Any:
    """An instance with no state yet, for pickle and `copy` to fill."""
    return object.__new__(class_for(recipe))
