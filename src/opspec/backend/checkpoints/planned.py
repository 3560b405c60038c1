"""What a plan says of a module that is a whole network: a model, or a part that one imported."""

from __future__ import annotations

from collections.abc import Iterator

from attrs import frozen
from torch import nn

from opspec.backend.model.block import Network
from opspec.backend.model.construction import Holder
from opspec.frontend.imports.library import ZOO, is_in_zoo
from opspec.ir.nodes import Node
from opspec.plan.plan import Plan


@frozen
class Planned:
    """A part has its `path` in the plan, and the `key` of the file that it was imported from."""

    plan: Plan
    path: str = ""
    key: str = ""

    @property
    def prefix(self) -> str:
        return f"{self.path}." if self.path else ""

    @property
    def text(self) -> str:
        return self.plan.imports[self.key] if self.key else self.plan.source

    @property
    def zoo(self) -> str | None:
        if not self.key:
            return self.plan.zoo
        return self.key.removeprefix(f"{ZOO}/") if is_in_zoo(self.key) else None

    @property
    def has_all_weights(self) -> bool:
        return all(key.startswith(self.prefix) for key in self.plan.weights)

    def calls(self) -> Iterator[tuple[str, Node]]:
        """Each call inside it, with the path that its module has in this network alone."""
        for node in self.plan.walk():
            if node.path.startswith(self.prefix):
                yield node.path.removeprefix(self.prefix), node

    def nodes(self) -> dict[str, Node]:
        """The first call of each module."""
        return {path: node for path, node in self.calls() if not node.is_repeat}


def planned(module: nn.Module) -> Planned | None:
    if isinstance(module, Network):
        return Planned(module.plan)
    return Planned(*module._imported) if isinstance(module, Holder) and module._imported else None
