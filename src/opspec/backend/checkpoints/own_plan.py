"""Uses the plan in a file from `opspec.save`, as a config.json is used for other checkpoints."""

from __future__ import annotations

from collections.abc import Collection, Iterator

from opspec.backend.checkpoints.config import ON_PURPOSE
from opspec.backend.checkpoints.planned import Planned
from opspec.base.diagnostics import Diagnostic, Error
from opspec.ir.nodes import Node
from opspec.plan.plan import Plan

_SHOWN = 6


def plan_in(text: str, target: Plan) -> Plan | None:
    """`None` if it uses an op that the target's registry lacks, as a part left behind may."""
    try:
        return target.sibling(text)
    except Error as caught:
        if caught.code == "E_NAME":
            return None
        raise


def compare_plans(stored: Plan, target: Planned, loaded: Collection[str], label: str) -> None:
    """Raises if a layer gets all its weights from one that computed something else with them."""
    theirs = Planned(stored).nodes()
    notes = [
        note
        for path, node in target.nodes().items()
        if node.leaf and node.weight_keys
        if all(key.removeprefix(target.prefix) in loaded for key in node.weight_keys)
        if (other := theirs.get(path)) and other.op == node.op
        for note in _differences(other, node)
    ]
    if notes:
        message = f"the weights in {label} are for a network that is set up differently"
        helps = ("set those arguments in the network's text, or use `opspec.load`", ON_PURPOSE)
        raise Error(Diagnostic("E_WEIGHTS", message, notes=tuple(notes[:_SHOWN]), helps=helps))


def _differences(stored: Node, target: Node) -> Iterator[str]:
    if not (stored.leaf and target.leaf and stored.leaf.op.spec.path == target.leaf.op.spec.path):
        return
    given = zip(target.leaf.op.names, stored.leaf.given_args, target.leaf.given_args, strict=True)
    old, new = stored.args, target.args
    for name, then, now in given:
        # One that both leave out follows from the sizes, which may differ.
        matters = then != now and not target.leaf.op.spec.args[name].incidental
        if matters and old[name] != new[name]:
            yield f"`{target.path}` was saved with {name}={old[name]!r}, but has {new[name]!r}"
