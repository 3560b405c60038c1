"""A spec with all that it inherits, as the text of one file that says where each key came from."""

from __future__ import annotations

import ast
import os
import re
import textwrap
from collections.abc import Iterator
from pathlib import Path

from opspec.base import resources
from opspec.base.toml_places import Key
from opspec.spec.format.files import Entry, File, Node, Tree
from opspec.spec.format.helpers import BUILTIN_PACKAGE, TABLES, helper_files, imported_path
from opspec.spec.format.inheritance import dotted, entries_in, toml_value, values
from opspec.spec.format.model.spec import Spec
from opspec.spec.format.statements import PARSE_ERRORS
from opspec.symbolic.expression import QUIET


def expanded_text(spec: Spec) -> str:
    """A valid spec, for a file in the same folder as a user's own, or anywhere for a built-in."""
    tree = _standalone(spec)
    sections = {name: node for name, node in tree.items() if _is_section(name, node)}
    lines = [f"# {spec.name}, with all that it inherits. Comments say where each key is from."]
    lines += [f"# It imports {_shown(file, spec)}" for file in helper_files(spec)]
    for name, node in tree.items():
        if name not in sections:
            lines += _pairs((name,), node, spec)
    for name, node in sections.items():
        if isinstance(node, dict):
            lines += ["", f"[{dotted((name,))}]"]
            for inner, child in node.items():
                lines += _pairs((inner,), child, spec)
            continue
        for item in _items(node):
            assert isinstance(item.value, dict)
            lines += ["", f"[[{name}]]  # {_place(item, spec)}"]
            lines += [f"{dotted((k,))} = {_value(value)}" for k, value in item.value.items()]
    return "\n".join(lines) + "\n"


def expanded_json(spec: Spec) -> dict[str, object]:
    tree = _standalone(spec)
    origins = [
        {"key": list(key), "file": str(entry.file.path), "line": _line(entry)}
        for key, entry in _leaves(tree, ())
    ]
    files = [str(file.path) for file in helper_files(spec)]
    return {"spec": values(tree), "origins": origins, "helper_files": files}


def _standalone(spec: Spec) -> Tree:
    tree = {name: node for name, node in spec.tree.items() if name not in ("extends", "takes")}
    if isinstance(upgrades := tree.pop("upgrades", None), list):
        # An op that numbers its own versions cannot state those of its parent.
        pairs = zip(upgrades, spec.upgrades, strict=True)
        if counted := [entry for entry, upgrade in pairs if upgrade.counts]:
            tree["upgrades"] = counted
    for name in TABLES:
        table = tree.get(name)
        if isinstance(table, dict) and isinstance(entries := table.get("helpers"), list):
            tree[name] = {**table, "helpers": [_moved(entry, spec) for entry in entries]}
    return tree


def _moved(entry: Entry, spec: Spec) -> Entry:
    """A `helpers` entry whose imports mean the same in the op's own file."""
    source = textwrap.dedent(str(entry.value))
    lines = source.split("\n")
    try:
        body = ast.parse(source, QUIET).body
    except PARSE_ERRORS:
        return entry
    for node in reversed(body):
        if path := imported_path(node, entry.file.path):
            line = lines[node.lineno - 1].encode()
            start, rest = line[: node.col_offset].decode(), line[node.col_offset :].decode()
            module = _module(path, spec.path.parent)
            lines[node.lineno - 1] = start + re.sub(
                r"from\s*[\w.]+", f"from {module}", rest, count=1
            )
    return Entry("\n".join(lines), entry.file, entry.key)


def _module(path: Path, folder: Path) -> str:
    path = path.with_suffix("")
    if path.is_relative_to(resources.OPS):
        return ".".join([BUILTIN_PACKAGE, *path.relative_to(resources.OPS).parts])
    parts = Path(os.path.relpath(path, folder)).parts
    ups = parts.count("..")
    return "." * (ups + 1) + ".".join(parts[ups:])


def _items(node: Entry | list[Entry]) -> list[Entry]:
    if isinstance(node, list):
        return node
    items = node.value if isinstance(node.value, list) else []
    return [Entry(item, node.file, (*node.key, index)) for index, item in enumerate(items)]


def _is_section(name: str, node: Node) -> bool:
    if isinstance(node, dict):
        return True
    items = _items(node)
    return name != "relations" and bool(items) and all(isinstance(i.value, dict) for i in items)


def _leaves(node: Node, key: Key) -> Iterator[tuple[Key, Entry]]:
    if isinstance(node, Entry):
        yield key, node
    else:
        for part, child in node.items() if isinstance(node, dict) else enumerate(node):
            yield from _leaves(child, (*key, part))


def _pairs(key: Key, node: Node, spec: Spec) -> list[str]:
    """The lines of one key. A table is on one line, unless its keys are from several."""
    if isinstance(node, list):
        items = [f"    {_value(entry.value)},  # {_place(entry, spec)}" for entry in node]
        return [f"{dotted(key)} = [", *items, "]"]
    places = {_place(entry, spec) for entry in entries_in(node)}
    if isinstance(node, dict) and len(places) > 1:
        return [line for name, child in node.items() for line in _pairs((*key, name), child, spec)]
    return ["  # ".join([f"{dotted(key)} = {_value(values(node))}", *places])]


def _value(value: object) -> str:
    """Text of several lines keeps them, where a literal string can hold it."""
    is_plain = isinstance(value, str) and value.replace("\n", "").isprintable()
    if is_plain and "\n" in str(value) and "'''" not in f"{value}''":
        return f"'''\n{value}'''"
    return toml_value(value)


def _line(entry: Entry) -> int:
    span = entry.file.locate(entry.key)
    return span.line if span else 1


def _place(entry: Entry, spec: Spec) -> str:
    return f"{_shown(entry.file, spec)}:{_line(entry)}"


def _shown(file: File, spec: Spec) -> str:
    folder = resources.OPS if file.is_builtin else spec.path.parent
    name = toml_value(Path(os.path.relpath(file.path, folder)).as_posix())[1:-1]
    return f"built-in {name}" if file.is_builtin and not spec.files[0].is_builtin else name
