"""Turns the weights that were stored for earlier versions of ops into the present ones'."""

from __future__ import annotations

from collections.abc import Collection, Mapping

import torch
from torch import Tensor

from opspec.backend.snippets import run_code
from opspec.base.diagnostics import error
from opspec.ir.nodes import Node
from opspec.plan.plan import Plan
from opspec.spec.format.model.spec import Upgrade
from opspec.spec.upgrades import renamed


class Upgrader:
    """The layers of a stored plan that have upgrades, outermost first, but for `replaced` ones."""

    def __init__(self, plan: Plan, replaced: Collection[str] = ()) -> None:
        stored = plan.request.stored
        prefixes = tuple(f"{path}." if path else "" for path in replaced)
        self.layers: list[tuple[Node, list[Upgrade]]] = [
            (node, upgrades)
            for node in plan.walk()
            if not node.is_repeat
            if stored and node.instance and (upgrades := stored.weight_upgrades(node.instance.op))
            if not f"{node.path}.".startswith(prefixes)
        ]

    def name(self, old: str) -> str:
        """The present key of a weight, or path of a layer."""
        for node, upgrades in self.layers:
            if old.startswith(prefix := f"{node.path}."):
                old = prefix + renamed(old.removeprefix(prefix), upgrades)
        return old

    def weights(self, stored: Mapping[str, Tensor]) -> dict[str, Tensor]:
        result = dict(stored)
        for node, upgrades in self.layers:
            prefix = f"{node.path}."
            own = {
                k.removeprefix(prefix): result.pop(k) for k in list(result) if k.startswith(prefix)
            }
            for upgrade in upgrades:
                own = _next_version(node, upgrade, own)
            result |= {prefix + key: tensor for key, tensor in own.items()}
        return result


def _next_version(node: Node, upgrade: Upgrade, stored: dict[str, Tensor]) -> dict[str, Tensor]:
    assert node.instance
    weights = {renamed(key, [upgrade]): tensor for key, tensor in stored.items()}
    if upgrade.weights is None:
        return weights
    weights = {key: tensor.clone() for key, tensor in weights.items()}  # some are tied, or mapped
    try:
        with torch.no_grad():
            run_code(node.instance, upgrade.weights, {"weights": weights})
        if wrong := [key for key, value in weights.items() if not isinstance(value, Tensor)]:
            raise TypeError(f"`{wrong[0]}` is not a tensor")
    except Exception as caught:
        message = (
            f"cannot upgrade the weights of `{node.path}` from {upgrade.identity}: "
            f"{type(caught).__name__}: {caught}"
        )
        raise error("E_SPEC", message, node.instance.op.spec.find(upgrade.weights)) from caught
    return weights
