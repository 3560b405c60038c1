"""What the converter knows of each tensor in the captured graph."""

from __future__ import annotations

from collections.abc import Callable, Mapping

from attrs import define
from torch import Tensor

from opspec.backend.importer.program import Weight


@define(eq=False)
class Value:
    """`fake` has its type, and stands for it in rules.

    `number` is its tensor in the program. One that has none is a `weight`, and gets a call
    wherever it is read. `constant` has its values, where no input, size or state decides them.

    A view has its `base`, and `view` makes it from that. It is stale unless `seen` is the number
    of `writes` to the tensor that owns the memory.
    """

    fake: Tensor
    number: int | None = None
    weight: Weight | None = None
    constant: Tensor | None = None
    size: object = None  # the run-time size that a tensor with no axes holds
    has_gradient: bool = False
    base: Value | None = None
    view: View | None = None
    seen: int = 0
    writes: int = 0

    @property
    def owner(self) -> Value:
        return self.base.owner if self.base else self

    def take(self, other: Value) -> None:
        """Hold what `other` holds."""
        self.number, self.weight, self.size = other.number, other.weight, other.size
        self.constant, self.has_gradient = other.constant, other.has_gradient


@define
class Made:
    """The call that gave a tensor, for a rule that says it and the next in one."""

    inputs: list[Tensor]
    args: Mapping[str, object]

    @property
    def x(self) -> Tensor:
        return self.inputs[0]


@define
class View:
    """`call` is the ATen call, and `args` its arguments after the base."""

    call: object
    args: tuple[object, ...]
    of: Callable[[Tensor], Tensor]
