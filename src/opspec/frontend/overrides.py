"""Holds a constant's override to the kind of the value that it replaces."""

from __future__ import annotations

import ast

from opspec.frontend.calls.builder import Builder
from opspec.frontend.values import TextError
from opspec.spec.format.arguments import brief

_KINDS = {
    bool: "True or False",
    int: "a number",
    float: "a number",
    str: "a string",
    tuple: "a list",
    dict: "a dict",
    type(None): "None",
}
_NOTHING = ("none", "null", "false", "no", "off")  # as strings, these are true


def check_override(target: ast.Name, old: object, new: object, builder: Builder) -> None:
    """`"no"` for `True` would be true, and `"2"` for `2` would equal nothing that it should."""
    clash = _clash(old, new)
    if clash and not _goes_only_to_ops(target.id, builder):
        wanted, given = clash
        what = f"`{target.id}`" if given is new else f"an item of `{target.id}`"
        message = f"{what} is {_KINDS[type(wanted)]}, so it cannot be set to {brief(given)}"
        helps = [f"put it in quotes: '{given}'"] if isinstance(wanted, str) else []
        raise TextError("E_ARGUMENT", target, message, *helps)


def _clash(old: object, new: object) -> tuple[object, object] | None:
    """The first part of `new` that is of another kind, after the part that it replaces."""
    if old is None:
        return (old, new) if isinstance(new, str) and new.lower() in _NOTHING else None
    if type(old) not in _KINDS or new is None or (type(old) is bool and new in (0, 1)):
        return None
    if _KINDS[type(old)] != _KINDS.get(type(new)):
        return old, new
    pairs: list[tuple[object, object]] = []
    if isinstance(old, dict) and isinstance(new, dict):
        pairs = [(old[key], new[key]) for key in old if key in new]
    elif isinstance(old, tuple) and isinstance(new, tuple):
        if len({_KINDS.get(type(item)) for item in old}) == 1:
            pairs = [(old[0], item) for item in new]
        elif not any(isinstance(item, str) for item in old):  # such as [64, "M", 128] is free
            pairs = list(zip(old, new, strict=False))
        else:
            pairs = [(a, b) for a, b in zip(old, new, strict=False) if type(a) is bool]
    return next(filter(None, (_clash(*pair) for pair in pairs)), None)


def _goes_only_to_ops(name: str, builder: Builder) -> bool:
    """An op checks its own arguments, and may take several kinds, as in `padding="same"`."""
    nodes = [node for statement in builder.source.statements for node in ast.walk(statement)]
    blocks = {node.name for node in nodes if isinstance(node, ast.FunctionDef)}
    arguments = {
        argument
        for node in nodes
        if isinstance(node, ast.Call) and isinstance(node.func, ast.Name)
        if node.func.id in builder.registry and node.func.id not in blocks
        for argument in (*node.args, *(keyword.value for keyword in node.keywords))
    }
    reads = [
        n for n in nodes if isinstance(n, ast.Name) and n.id == name and type(n.ctx) is ast.Load
    ]
    return bool(reads) and arguments.issuperset(reads)
