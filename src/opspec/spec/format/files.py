"""The files of a spec, their keys, and which file each key of the whole came from."""

from __future__ import annotations

import re
import tomllib
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

from attrs import frozen

from opspec.base import resources
from opspec.base.diagnostics import Span, error
from opspec.base.toml_places import Key, Place, line_starts, places

# What the built-in specs of the first release gave to the specs that extended them.
RELEASED = resources.OPS.parent / "released.toml"
_loads = lru_cache(maxsize=64)(tomllib.loads)  # many specs extend the same fragment


@frozen
class File:
    """A file as it was read. With `table`, it stands for that one table of the file."""

    path: Path
    text: str
    table: str = ""

    @property
    def name(self) -> str:
        return self.table or self.path.stem

    @property
    def is_builtin(self) -> bool:
        return self.path == RELEASED or self.path.is_relative_to(resources.OPS)

    def locate(self, where: Key) -> Span | None:
        """A key, or its nearest parent that the file has."""
        place = self._nearest(where)[1]
        return self.span(*place.name) if place else None

    def value_lines(self, where: Key) -> list[Span]:
        """Each line of the string under a key."""
        place = self._nearest(where)[1]
        if place is None or self.text[place.value[0]] not in "\"'":
            return [self.locate(where) or self.span(0, 1)]
        starts = line_starts(self.text, place.value)
        stops = [*(start - 1 for start in starts[1:]), place.value[1] - 1]
        return [self.span(*ends) for ends in zip(starts, stops, strict=True)]

    def line_span(self, number: int) -> Span:
        lines = self.text.split("\n")
        number = min(number, len(lines))
        line = lines[number - 1]
        return Span(str(self.path), number, len(line) - len(line.lstrip()) + 1, len(line), line)

    def span(self, start: int, stop: int) -> Span:
        line_start = self.text.rfind("\n", 0, start) + 1
        line_end = self.text.find("\n", start)
        line = self.text[line_start : line_end if line_end >= 0 else None]
        number, column = self.text.count("\n", 0, start) + 1, start - line_start
        return Span(str(self.path), number, column + 1, min(stop - start, len(line) - column), line)

    def _nearest(self, where: Key) -> tuple[int, Place | None]:
        """How many parts of the key the file has, and the place of the last."""
        known = places(self.text)
        key: Key = (self.table,) if self.table else ()
        depth = 0
        for part in where:
            if (*key, part) in known:
                key = (*key, part)
            elif part != 0:  # a list's only item may stand without its brackets
                break
            depth += 1
        return depth, known.get(key)


@frozen
class Entry:
    """A value, and the key under which a file has it."""

    value: object
    file: File
    key: Key


# A spec's keys with those that it inherits. A list holds what several files may add to.
Tree = dict[str, "Node"]
Node = Entry | list[Entry] | Tree


def origin(tree: Tree, where: Key) -> tuple[File, Key] | None:
    """The file that gave a key, and the key there. Files may share a table, so that has none."""
    node: Node | None = tree
    for depth, part in enumerate(where, 1):
        if isinstance(node, dict):
            node = node.get(str(part))
        elif isinstance(node, list) and isinstance(part, int) and part < len(node):
            node = node[part]
        if isinstance(node, Entry):
            return node.file, (*node.key, *where[depth:])
    return None


def locate(where: Key, files: Sequence[File], tree: Tree) -> Span:
    """A key of a merged spec: where it was given, or else in the file that has most of it."""
    nearest = origin(tree, where) or (max(files, key=lambda f: f._nearest(where)[0]), where)
    return nearest[0].locate(nearest[1]) or files[0].span(0, 1)


def parse_toml(file: File, code: str = "E_SPEC") -> dict[str, Any]:
    try:
        return _loads(file.text)[file.table] if file.table else _loads(file.text)
    except RecursionError:
        raise error("E_LIMIT", f"{file.path} is nested too deeply") from None
    except ValueError as caught:
        lines = file.text.split("\n")
        place = re.search(r"at line (\d+), column (\d+)", str(caught))
        line, column = map(int, place.groups()) if place else (len(lines), 1)
        text = lines[line - 1]
        helps = []
        if text.count("{") > text.count("}"):
            helps.append("an inline table { ... } must fit on one line")
        if "\xa0" in text:
            helps.append("replace the no-break space with an ordinary one")
        message = f"{file.path.name} is not valid TOML: {caught}"
        raise error(code, message, Span(str(file.path), line, column, 1, text), *helps) from None
