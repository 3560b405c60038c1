"""Writes the values that examples really give into their spec, and changes nothing else."""

from __future__ import annotations

from typing import Any

import tomlkit
from attrs import evolve
from tomlkit.items import InlineTable

from opspec.base.diagnostics import Error, error
from opspec.base.files import replacing
from opspec.spec.format.model.testing import Example
from opspec.spec.op import Op
from opspec.verify.examples import agree, figures, resolve_example

_BOM = "\ufeff"


def update(op: Op) -> tuple[list[str], tuple[Example, ...]]:
    """Rewrite the op's file. Gives a line for each change, and the examples as they now are."""
    changes = {index: _changes(op, example) for index, example in enumerate(op.spec.examples)}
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
        f"example {index + 1}: {key} = {tomlkit.item(value).as_string()}"
        for index, values in changes.items()
        for key, value in values.items()
    ]
    return lines, tuple([evolve(e, **changes[i]) for i, e in enumerate(op.spec.examples)])


def _changes(op: Op, example: Example) -> dict[str, Any]:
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
    return {
        key: value
        for key, value in figures(plan).items()
        if value is not None
        if not agree(obvious.get(key) if (old := getattr(example, key)) is None else old, value)
    }


def _write(table: Any, values: dict[str, object], newline: str) -> None:
    new = {k: v for k, v in values.items() if k not in table and not isinstance(table, InlineTable)}
    for key in [key for key in values if key not in new]:
        table[key] = values[key]
    # tomlkit would append them below the comments that introduce the next table.
    last = table.item(list(table)[-1]).trivia
    for key, value in new.items():
        line = f"{last.indent}{key} = {tomlkit.item(value).as_string()}"
        last.trail += f"{line}{newline}" if last.trail.endswith("\n") else f"{newline}{line}"
