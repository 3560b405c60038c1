"""Replaces a constant, or an item of one, with a value of its kind."""

from __future__ import annotations

import ast
import re
from collections.abc import Callable

from opspec.base.diagnostics import Diagnostic, counted, did_you_mean, listing
from opspec.frontend.measures import Measured
from opspec.frontend.values import Callee, Text, TextError, Variables, tensors_in, whole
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
_ITEM = re.compile(r"""\[\s*(?:(-?\d{1,9})|["']?([^\[\]"']*?)["']?)\s*\]""")


def overridden(
    target: ast.Name, value: object, text: Text, named: Callable[[str], object], checks: bool
) -> object:
    """`value` under the overrides for its name, which are used up. `named` finds an op or block."""

    def replaced(old: object, path: list[int | str], new: object, key: str) -> object:
        if not path:
            if isinstance(old, Callee) and isinstance(new, str):
                return named(new)
            if checks:
                _check_kind(target, key, old, new, text)
            return whole(new) if checks and type(old) is int else new
        step, *rest = path
        if isinstance(old, tuple) and isinstance(step, int) and -len(old) <= step < len(old):
            items = list(old)
            items[step] = replaced(old[step], rest, new, key)
            return tuple(items)
        if isinstance(old, dict) and str(step) in old:
            return old | {str(step): replaced(old[str(step)], rest, new, key)}
        raise TextError("E_ARGUMENT", target, f"there is no `{key[:80]}` to set: {_contents(old)}")

    keys = sorted(key for key in text.overrides if key.partition("[")[0].strip() == target.id)
    for key, new in [(key, text.overrides.pop(key)) for key in keys]:
        items = key.removeprefix(target.id)
        if _ITEM.sub("", items).strip():
            message = f"cannot set `{key[:80]}`: an item is written as in `{target.id}[1]`"
            raise TextError("E_ARGUMENT", target, message)
        path = [int(number) if number else word for number, word in _ITEM.findall(items)]
        value = replaced(value, path, new, key)
    return value


def constant_names(variables: Variables) -> list[str]:
    """The names that a file assigns at its top level, and that hold no tensor."""
    return [
        target.id
        for node in variables.text.source.statements
        if isinstance(node, ast.Assign)
        for target in node.targets
        if isinstance(target, ast.Name) and not tensors_in(variables.get(target.id))
    ]


def unused_overrides(variables: Variables) -> list[Diagnostic]:
    if not variables.text.overrides:
        return []
    constants = constant_names(variables)
    known = f"its constants are {listing(constants)}" if constants else "it has none"
    names = [key.partition("[")[0] for key in variables.text.overrides]
    return [
        Diagnostic(
            "E_NAME",
            f"the network has no constant `{name}` to set",
            helps=did_you_mean(name, constants, known),
        )
        for name in names
    ]


def _contents(value: object) -> str:
    if isinstance(value, tuple):
        return f"the list has {counted(len(value), 'item')}, counted from 0"
    if isinstance(value, dict):
        return f"the dict has the keys {listing(map(repr, value))}"
    return f"{brief(value)} has no items"


def _check_kind(target: ast.Name, key: str, old: object, new: object, text: Text) -> None:
    """`"no"` for `True` would be true, and `"2"` for `2` would equal nothing that it should."""
    clash = _clash(old, new)
    if clash and not _goes_only_to_ops(target.id, text):
        wanted, given = clash
        what = f"`{key}`" if given is new else f"an item of `{key}`"
        message = f"{what} is {_KINDS[type(wanted)]}, so it cannot be set to {brief(given)}"
        helps = (
            [f"put it in quotes, and in a shell in two pairs: \"'{given}'\""]
            if isinstance(wanted, str)
            else []
        )
        raise TextError("E_ARGUMENT", target, message, *helps)


def _clash(old: object, new: object) -> tuple[object, object] | None:
    """The first part of `new` that is of another kind, after the part that it replaces."""
    if old is None:
        return (old, new) if isinstance(new, str) and new.lower() in _NOTHING else None
    if type(old) not in _KINDS or new is None or (type(old) is bool and new in (0, 1)):
        return None
    if isinstance(new, Measured):
        new = 1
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


def _goes_only_to_ops(name: str, text: Text) -> bool:
    """An op checks its own arguments, and may take several kinds, as in `padding="same"`."""
    nodes = [node for statement in text.source.statements for node in ast.walk(statement)]
    blocks = {node.name for node in nodes if isinstance(node, ast.FunctionDef)}
    arguments = {
        argument
        for node in nodes
        if isinstance(node, ast.Call) and isinstance(node.func, ast.Name)
        if node.func.id in text.ops and node.func.id not in blocks
        for argument in (*node.args, *(keyword.value for keyword in node.keywords))
    }
    reads = [
        n for n in nodes if isinstance(n, ast.Name) and n.id == name and type(n.ctx) is ast.Load
    ]
    return bool(reads) and arguments.issuperset(reads)
