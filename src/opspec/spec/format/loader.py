"""Reads spec files. Nothing else sees a TOML dict."""

from __future__ import annotations

import re
import tomllib
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

from attrs import evolve

from opspec.base.diagnostics import Error, Span, error
from opspec.spec.format.forms import ListOf, Record, TableError, keys_of
from opspec.spec.format.helpers import Read, own_files
from opspec.spec.format.inheritance import merge, tree_of, values
from opspec.spec.format.model import TEXT, File, Spec, Tree, Upgrade

_loads = lru_cache(maxsize=64)(tomllib.loads)  # many specs extend the same fragment
_UPGRADES = ("upgrades",)
_NOT_INHERITED = ("examples", "extends", "related", "upgrades")


# Gives the file that a name means to the file which extends it, or raises `TableError`.
Find = Callable[[str, File], File]


def load(name: str, file: File, find: Find, read: Read) -> Spec:
    """The spec in `file`, with the keys of those that it extends."""
    files: list[File] = []
    try:
        tree = _read(file, find, files, ())
        table = values(tree)
        body = table.get("body")
        builtin = any(f.is_builtin and parse_toml(f).get("body") == body for f in files)
        spec: Spec = Record(Spec).read(
            table,
            (),
            name=name,
            files=tuple(files),
            tree=tree,
            has_builtin_body=bool(body and builtin),
        )
        if not file.is_builtin:
            spec = evolve(spec, own_helper_files=own_files(spec, read))
        return _with_upgrades(spec)
    except TableError as caught:
        raise located(caught, files) from None


def _with_upgrades(spec: Spec) -> Spec:
    """Each file's upgrades, which know the file that they are from."""
    has_own_version = "version" in parse_toml(spec.files[0])
    upgrades = [
        evolve(upgrade, owner=file.path.stem, counts=file is spec.files[0] or not has_own_version)
        for file in reversed(spec.files)
        for upgrade in ListOf(Record(Upgrade)).read(parse_toml(file).get("upgrades", []), _UPGRADES)
    ]
    return evolve(spec, upgrades=tuple(upgrades)) if upgrades else spec


def located(caught: TableError, files: Sequence[File]) -> Error:
    """The error for a bad key, on that key's line."""
    key, helps = caught.key, caught.helps
    spans = [span for file in files if (span := file.locate(key))]
    last = next((part for part in reversed(key) if isinstance(part, str)), "")
    span = next((span for span in spans if last in span.text), spans[0] if spans else None)
    if len(key) > 1 and last in keys_of(Spec) and "not a known key" in str(caught):
        helps = (f"move `{last}` above the first [table]: TOML reads it as part of that table",)
    dotted = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in key)[1:]
    message = f"{files[0].path.name}: `{dotted}`: {caught}"
    return error(caught.code, message, span or files[0].span(0, 1), *helps)


def _read(file: File, find: Find, seen: list[File], chain: tuple[File, ...]) -> Tree:
    if file in chain:
        circle = " -> ".join(link.path.stem for link in (*chain, file))
        raise TableError(("extends",), f"goes in a circle: {circle}")
    if file in seen:
        return {}
    seen.append(file)
    table = parse_toml(file)
    merged: Tree = {}
    for name in ListOf(TEXT).read(table.get("extends", []), ("extends",)):
        base = _read(find(name, file), find, seen, (*chain, file))
        merged = merge(merged, {k: v for k, v in base.items() if k not in _NOT_INHERITED})
    return merge(merged, tree_of(table, file))


def parse_toml(file: File, code: str = "E_SPEC") -> dict[str, Any]:
    try:
        return _loads(file.text)
    except RecursionError:
        raise error("E_LIMIT", f"{file.path} is nested too deeply") from None
    except ValueError as caught:
        lines = file.text.split("\n")
        place = re.search(r"at line (\d+), column (\d+)", str(caught))
        line, column = map(int, place.groups()) if place else (len(lines), 1)
        text = lines[line - 1]
        unclosed = text.count("{") > text.count("}")
        helps = ["an inline table { ... } must fit on one line"] if unclosed else []
        helps += ["replace the no-break space with an ordinary one"] * ("\xa0" in text)
        message = f"{file.path.name} is not valid TOML: {caught}"
        raise error(code, message, Span(str(file.path), line, column, 1, text), *helps) from None
