"""Writes the values that examples really give into their spec, and changes nothing else."""

from __future__ import annotations

import sys
from typing import Any

import tomlkit
from attrs import evolve
from tomlkit.items import InlineTable, Item, Table

from opspec.base.diagnostics import Error, error
from opspec.base.files import replacing
from opspec.plan.plan import Plan
from opspec.spec.format.model.testing import Example, values_text
from opspec.spec.op import Op
from opspec.verify.checks.accepted import laboratory
from opspec.verify.examples import resolve_example
from opspec.verify.failure import Failure
from opspec.verify.figures import agree, figures
from opspec.verify.values import matches, outputs_of, written

_BOM = "\ufeff"
_WIDTH = 80


def update(op: Op) -> tuple[list[str], tuple[Example, ...]]:
    """Rewrite the op's file. Gives a line for each change, and the examples as they now are."""
    changes = {
        index: _changes(op, index, example) for index, example in enumerate(op.spec.examples)
    }
    if not any(changes.values()):
        return [], op.spec.examples
    path = op.spec.path
    stored = path.read_bytes().decode()
    text = stored.removeprefix(_BOM)
    document = tomlkit.parse(text)
    if document.as_string() != text:
        message = f"{path.name} cannot be updated without moving its lines"
        raise error("E_SPEC", message, None, "put all of its [[examples]] together, at the end")
    tables: Any = document["examples"]
    newline = "\r\n" if "\r\n" in text else "\n"
    for index, values in changes.items():
        _write(tables[index] if isinstance(tables, list) else tables, values, newline)
    with replacing(path) as scratch:
        mark = "" if text == stored else _BOM
        scratch.write_bytes((mark + document.as_string()).encode())
    lines = [
        f"example {index + 1}: {key} = {_text(key, value, sys.maxsize)}"
        for index, values in changes.items()
        for key, value in values.items()
    ]
    return lines, tuple([_changed(e, changes[i]) for i, e in enumerate(op.spec.examples)])


def _changes(op: Op, index: int, example: Example) -> dict[str, Any]:
    """Wrong values, and missing ones that say something. No example starts or stops failing."""
    try:
        plan = resolve_example(op, example)
    except Error as caught:
        is_other = example.error not in (None, caught.code) and caught.code != "E_SPEC"
        return {"error": caught.code} if is_other else {}
    if example.error:
        return {}
    contract = plan.request.shape.outputs[0]
    obvious = {"output": contract.pattern.removeprefix(contract.name), "macs": 0}
    changes = {
        key: value
        for key, value in figures(plan).items()
        if value is not None
        if not agree(obvious.get(key) if (old := getattr(example, key)) is None else old, value)
    }
    return (
        changes | _values(op, index, example, plan) if example.given or example.gives else changes
    )


def _values(op: Op, index: int, example: Example, plan: Plan) -> dict[str, Any]:
    """The outputs' values that are wrong, or all of them where the example has none yet."""
    try:
        with laboratory():
            outputs = outputs_of(op.spec, index, example, plan)
    except Failure:
        return {}  # its test says why
    return {
        f"gives.{name}": written(tensor)
        for name, tensor in outputs.items()
        if name in example.gives or not example.gives
        if not matches(example.gives.get(name), tensor)
    }


def _changed(example: Example, values: dict[str, Any]) -> Example:
    gives = {k.removeprefix("gives."): v for k, v in values.items() if k.startswith("gives.")}
    others = {key: value for key, value in values.items() if not key.startswith("gives.")}
    return evolve(example, gives={**example.gives, **gives}, **others)


def _text(key: str, value: object, width: int = _WIDTH) -> str:
    if isinstance(value, str) or not key.startswith("gives."):
        return tomlkit.item(value).as_string()
    return values_text(value, width, len(f"{key} = ["))


def _write(table: Any, values: dict[str, object], newline: str) -> None:
    lines = []
    for key, value in values.items():
        text = _text(key, value).replace("\n", newline)
        group, _, name = key.rpartition(".")
        holder = table.get(group, {}) if group else table
        if name in holder or isinstance(holder, InlineTable):
            holder[name] = tomlkit.value(text)
        elif isinstance(table, InlineTable):
            table[group] = tomlkit.value(f"{{ {name} = {text} }}")
        else:
            lines.append(f"{key} = {text}")
    # tomlkit would append them below the comments that introduce the next table.
    for line in lines:
        last = _last_value(table).trivia
        line = last.indent + line
        last.trail += f"{line}{newline}" if last.trail.endswith("\n") else f"{newline}{line}"


def _last_value(table: Table) -> Item:
    """That of the table's last line, which may have a dotted key."""
    *_, item = (
        item
        for key, item in table.value.body
        if key and (key.is_dotted() or not isinstance(item, Table))
    )
    return _last_value(item) if isinstance(item, Table) else item
