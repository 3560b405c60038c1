"""Joins definitions into one text, and gives each a name that nothing else has or hides."""

from __future__ import annotations

import ast
import builtins
import keyword
import re
import symtable
import sys
from collections.abc import Iterable, Iterator, Sequence
from typing import Self

from attrs import frozen

from opspec.backend.emit.source.layout import laid_out
from opspec.backend.emit.source.signatures import without_defaults
from opspec.backend.emit.source.units import MARK, RESERVED, STRING, Line, Origin, Title, Unit

_STANDARD = {
    "math": "import math",
    "torch": "import torch",
    "nn": "from torch import nn",
    "F": "from torch.nn import functional as F",
}
# What a built model's code is given, beside those.
_HOSTS = """
    _Block _FollowsDtype _Generated _Network _Tensor _adapts _checkpointed _isinstance _len _refuse
    _require _torch
"""
_TAKEN = frozenset({*vars(builtins), *keyword.kwlist, *RESERVED, *_HOSTS.split(), "_"})


@frozen(cache_hash=True)
class Program:
    """Python source, whose last definition is `main`. `origins` has one entry for each line."""

    text: str
    main: str
    origins: tuple[Origin | None, ...]
    titles: tuple[tuple[str, Title], ...]

    def __deepcopy__(self, memo: object) -> Self:
        return self


def linked(main: Unit, docstring: Sequence[str] = ()) -> Program:
    units: dict[str, Unit] = {}
    _gather(main, units)
    names = _names(main, list(units.values()))

    def named(line: Line) -> Line:
        text = MARK.sub(lambda match: names.get(match[0], match[0]), line.text)
        text = without_defaults(text)
        return line if text == line.text else line._replace(text=text)

    imports, definitions = [], []
    for unit in units.values():
        lines = list(map(named, unit.lines))
        if len(lines) == 1 and lines[0].text.startswith(("import ", "from ")):
            imports.append(lines[0].text)
        else:
            definitions.append(lines)
    code = "\n".join(line.text for lines in definitions for line in lines)
    code = STRING.sub(lambda match: match[0] if match[0][0] == "f" else "", code)
    used = {name for name in _STANDARD if re.search(rf"(?<![\w.]){name}\b", code)}
    own = {name for unit in units.values() for name in unit.locals}
    if used & own:
        used &= _globals_read(definitions)
    head = [
        *docstring,
        *([""] if docstring else []),
        *_import_lines([*imports, *(_STANDARD[name] for name in used)]),
    ]
    rows: list[tuple[str, Origin | None]] = [(row, None) for row in head]
    gap = 1
    for lines in definitions:
        is_definition = lines[0].text.startswith(("def ", "class ", "@"))
        rows += [("", None)] * (2 if is_definition else gap)
        gap = 2 if is_definition else 0
        rows += [(row, line.origin) for line in lines for row in laid_out(line)]
    titles = [(names[unit.mark], unit.title) for unit in units.values() if unit.title]
    text = "".join(f"{row}\n" for row, _ in rows)
    return Program(text, names[main.mark], tuple([origin for _, origin in rows]), tuple(titles))


def _gather(unit: Unit, found: dict[str, Unit]) -> None:
    if unit.mark not in found:
        for other in unit.uses:
            _gather(other, found)
        found[unit.mark] = unit


def _names(main: Unit, units: list[Unit]) -> dict[str, str]:
    wishes: dict[str, str] = {}
    hidden: dict[str, set[str]] = {}
    taken = set(_TAKEN)
    for unit in units:
        text = "\n".join(line.text for line in unit.lines)
        taken.update(re.findall(r"^import (\w+)\.[\w.]+$", text))
        for mark, wish in {match[0]: match[1] for match in MARK.finditer(text)}.items():
            wishes[mark] = re.sub("^_+", "_", wish)
            # Its own name is not used inside it, so nothing there can hide that.
            hidden.setdefault(mark, set()).update(() if mark == unit.mark else unit.locals)
    names = {}
    for mark in dict.fromkeys([main.mark, *wishes]):
        stem = wishes[mark] if wishes[mark].isidentifier() else f"Block{wishes[mark]}"
        name, number = stem, 1
        while name in taken or name in hidden[mark]:
            number += 1
            name = f"{stem}{'_' if stem[-1].isdigit() or stem.islower() else ''}{number}"
        names[mark] = name
        taken.add(name)
    return names


def _globals_read(definitions: list[list[Line]]) -> set[str]:
    text = "\n".join("    " * line.depth + line.text for lines in definitions for line in lines)
    tables, found = [symtable.symtable(text, "<model>", "exec")], set()
    for table in tables:
        tables += table.get_children()
        found |= {s.get_name() for s in table.get_symbols() if s.is_global() and s.is_referenced()}
    return found


def _import_lines(statements: Iterable[str]) -> Iterator[str]:
    """In isort's order: Python's own modules first, and in each part `import` before `from`."""
    found: dict[tuple[bool, bool, str, str], set[str]] = {}
    for node in ast.parse("\n".join(statements)).body:
        assert isinstance(node, ast.Import | ast.ImportFrom)
        alias = node.names[0]
        module = (node.module or "") if isinstance(node, ast.ImportFrom) else alias.name
        renamed = f" as {alias.asname}" if alias.asname not in (None, alias.name) else ""
        is_other = module.partition(".")[0] not in sys.stdlib_module_names
        if isinstance(node, ast.Import):
            found[is_other, False, module, renamed] = set()
        else:
            key = is_other, True, module, renamed and alias.name + renamed
            found.setdefault(key, set()).add(alias.name + renamed)
    was_other = None
    for key in sorted(found, key=lambda key: (key[:2], key[2].lower(), key[3])):
        is_other, is_from, module, renamed = key
        if was_other is False and is_other:
            yield ""
        was_other = is_other
        names = sorted(found[key], key=lambda n: (not n.isupper(), not n[0].isupper(), n.lower()))
        yield f"from {module} import {', '.join(names)}" if is_from else f"import {module}{renamed}"
