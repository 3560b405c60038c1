"""Lets a spec's own `shape` leave out ports that its parent does not always have.

So a parent can gain such a port, and the specs that extend it go on as they were.
"""

from __future__ import annotations

from contextlib import suppress

from opspec.spec.format.files import Entry, Node, Tree
from opspec.symbolic.expression import Expression, NotationError
from opspec.symbolic.pattern import Signature


def fitted(base: Tree, own: Tree) -> Tree:
    """`base` without the ports that `own` leaves out. Such an input is then always `None`."""
    old, new = _signature(base), _signature(own)
    if not (old and new):
        return base
    kept = {port.name for port in (*new.inputs, *new.outputs)}
    ports, hints, lets = (_table(base, name) for name in ("ports", "verify", "let"))
    inputs = [port for port in old.inputs if port.optional and port.name not in kept]
    outputs = [p for p in old.outputs if "when" in _table(ports, p.name) and p.name not in kept]
    gone = {port.name for port in (*inputs, *outputs)}
    if not gone:
        return base
    others = [port for port in (*old.inputs, *old.outputs) if port.name not in gone]
    sizes = {name for port in inputs for name in port.variables}
    sizes -= {name for port in others for name in port.variables}

    absent = {port.name for port in inputs}
    absent |= sizes & {name for formula in lets.values() for name in _names(formula)}
    absent -= {*_table(own, "args"), *(name for port in new.inputs for name in port.variables)}
    shape = own["shape"]
    assert isinstance(shape, Entry)
    result = dict(base)
    result["let"] = lets | dict.fromkeys(sorted(absent), Entry("None", shape.file, shape.key))
    result["ports"] = _less(ports, gone)
    if isinstance(stretched := base.get("stretch"), Entry) and isinstance(stretched.value, list):
        left = [name for name in stretched.value if name not in gone]
        result["stretch"] = Entry(left if left[1:] else [], stretched.file, stretched.key)
    result["verify"] = {
        key: _less(hint, gone | sizes) if isinstance(hint, dict) else hint
        for key, hint in hints.items()
        if key != "padding_mask" or _names(hint).isdisjoint(gone)
    }
    if isinstance(relations := base.get("relations"), list):
        result["relations"] = [entry for entry in relations if _names(entry).isdisjoint(sizes)]
    return result


def _signature(tree: Tree) -> Signature | None:
    match tree.get("shape"):
        case Entry(value=str(text)):
            with suppress(NotationError):  # the loader reports it
                return Signature.parse(text)
    return None


def _names(node: Node) -> frozenset[str]:
    """Those in a formula, or in what a relation requires."""
    match node:
        case Entry(value=str(text)) | Entry(value={"require": str(text)}):
            with suppress(NotationError):
                return Expression.parse(text).names
    return frozenset()


def _table(tree: Tree, name: str) -> Tree:
    found = tree.get(name)
    return found if isinstance(found, dict) else {}


def _less(table: Tree, names: set[str]) -> Tree:
    return {name: node for name, node in table.items() if name not in names}
