"""Gathers the helpers that a spec's code needs, from its `helpers` and the files that they import.

It reads text and runs nothing.
"""

from __future__ import annotations

import ast
import builtins
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Literal

from attrs import define, field, frozen

from opspec.base import resources
from opspec.base.diagnostics import Error, Span, did_you_mean, error, read_text
from opspec.spec.format.files import File
from opspec.spec.format.model.spec import Spec
from opspec.spec.format.statements import PARSE_ERRORS, Statement, statements

Table = Literal["torch", "verify", "stands_for"]
TABLES: tuple[Table, ...] = ("torch", "verify", "stands_for")
Read = Callable[[Path], File]
BUILTIN_PACKAGE = "opspec.ops"
_PROVIDED = {"torch": "torch", "nn": "torch.nn", "F": "torch.nn.functional", "math": "math"}


@frozen
class Definition:
    """A top-level statement, which binds `names`. `lines` places each line of `text` in `file`.

    `reads` has the global names in it. An import has one name, and is never of a helper file.
    """

    names: tuple[str, ...]
    text: str
    file: str
    lines: tuple[int, ...]
    reads: frozenset[str]
    is_import: bool

    @property
    def line(self) -> int:
        return self.lines[0]


def definitions(spec: Spec, names: Iterable[str], table: Table = "torch") -> tuple[Definition, ...]:
    """The statements that `names` need, in an order in which they run in one namespace.

    Names that are not helpers are ignored. The namespace is taken to have `torch`, `nn`, `F` and
    `math`, and annotations to be postponed. Where two files use a name for different things, one
    of them is renamed, but never one of `names`.
    """
    return _Program(spec, table, _reader(spec)).definitions(frozenset(names))


def helper_files(spec: Spec, table: Table | None = None) -> tuple[File, ...]:
    """The Python files that the spec imports, directly or not. Those that are missing are not."""
    found: dict[File, None] = {}
    for name in (table,) if table else TABLES:
        found |= dict.fromkeys(_reached(spec, entries(spec, name), _reader(spec), lambda _: True))
    return tuple(found)


def own_files(spec: Spec, read: Read) -> tuple[File, ...]:
    """Reads the helper files that are not built in, so that they stay as the spec found them."""
    codes = [code for table in TABLES for code in entries(spec, table)]
    return tuple(_reached(spec, codes, read, lambda path: not path.is_relative_to(resources.OPS)))


def check_imports(spec: Spec, table: Table) -> None:
    """Raise `E_SPEC` where an import of a helper file cannot work."""
    _Program(spec, table, _reader(spec))


def imports_files(spec: Spec) -> bool:
    """Whether `[torch]` imports a helper file in text that is not built in."""
    own = [code for code in entries(spec, "torch") if not spec.file_of(code).is_builtin]
    return any(imported_path(s.node, spec.path) for code in own for s in statements(code))


def entries(spec: Spec, table: Table) -> tuple[str, ...]:
    if table == "verify":
        return spec.verify.helpers
    if table == "stands_for":
        return spec.stands_for.helpers
    return spec.torch.helpers if spec.torch else ()


def imported_path(node: ast.AST, importer: Path) -> Path | None:
    """The helper file that a statement imports from, if it is such a statement."""
    if not isinstance(node, ast.ImportFrom):
        return None
    module = node.module or ""
    if node.level:
        folder = Path(os.path.normpath(importer.parent.joinpath(*[".."] * (node.level - 1))))
    elif f"{module}.".startswith(f"{BUILTIN_PACKAGE}."):
        folder, module = resources.OPS, module[len(BUILTIN_PACKAGE) + 1 :]
    else:
        return None
    return folder / f"{module.replace('.', '/') or '__init__'}.py"


@cache
def builtin_file(path: Path) -> File:
    return File(path, read_text(path, "E_SPEC"))


def _reader(spec: Spec) -> Read:
    own = {file.path: file for file in spec.own_helper_files}

    def read(path: Path) -> File:
        if path.is_relative_to(resources.OPS):
            return builtin_file(path)
        return own.get(path) or File(path, read_text(path, "E_SPEC"))

    return read


def _reached(
    spec: Spec, codes: Iterable[str], read: Read, wanted: Callable[[Path], bool]
) -> Iterator[File]:
    queue = [(code, spec.file_of(code).path) for code in codes]
    seen: set[Path] = set()
    for code, importer in queue:
        with suppress(*PARSE_ERRORS):
            for statement in statements(code) if wanted(importer) else ():
                path = imported_path(statement.node, importer)
                if path and path not in seen and wanted(path):
                    seen.add(path)
                    with suppress(Error):
                        file = read(path)
                        queue.append((file.text, path))
                        yield file


@frozen(eq=False)
class _Placed:
    """A statement of a helper file or, with `code`, of that `helpers` entry."""

    statement: Statement
    file: File
    code: str | None = None


@define(eq=False)
class _Module:
    """One namespace: a helper file, or all of a spec's `helpers`."""

    body: list[_Placed]
    symbols: dict[str, _Symbol] = field(factory=dict)


@define(eq=False)
class _Symbol:
    """What a global name stands for, in every module that shares it."""

    name: str
    binders: list[tuple[_Module, _Placed]] = field(factory=list)


class _Program:
    def __init__(self, spec: Spec, table: Table, read: Read) -> None:
        self._spec, self._read = spec, read
        self._files: dict[Path, _Module | None] = {}  # None while it is being read
        self._modules: list[_Module] = []  # each after those that it imports
        self._imports = {(n, meaning): _Symbol(n) for n, meaning in _PROVIDED.items()}
        self._aliased: dict[_Placed, _Symbol] = {}
        body = [p for code in entries(spec, table) for p in self._split(spec.file_of(code), code)]
        self._top = self._link(body, is_top=True)

    def definitions(self, names: frozenset[str]) -> tuple[Definition, ...]:
        symbols, needed = self._needed(names)
        flat = self._flat_names(symbols)
        found: dict[object, Definition] = {}
        for module in self._modules:
            for placed in module.body:
                if placed in needed:
                    made = self._definition(module, placed, flat)
                    found.setdefault(made.text if made.is_import else placed, made)
        return tuple(found.values())

    def _split(self, file: File, code: str | None = None) -> list[_Placed]:
        try:
            found = statements(file.text if code is None else code)
        except PARSE_ERRORS as caught:
            span = self._span(file, code, getattr(caught, "lineno", None) or 1)
            reason = getattr(caught, "msg", caught)
            raise error("E_SPEC", f"{file.path.name}: invalid Python: {reason}", span) from None
        return [_Placed(statement, file, code) for statement in found]

    def _span(self, file: File, code: str | None, line: int) -> Span:
        return file.line_span(line) if code is None else self._spec.find_line(code, line)

    def _refusal(self, placed: _Placed, message: str, *helps: str) -> Error:
        span = self._span(placed.file, placed.code, placed.statement.line)
        return error("E_SPEC", f"{placed.file.path.name}: {message}", span, *helps)

    def _link(self, body: list[_Placed], is_top: bool = False) -> _Module:
        module = _Module(body)
        bound = [name for placed in body for name in placed.statement.binds]
        for placed in body:
            statement = placed.statement
            target = self._imported(placed)
            for name in statement.binds:
                is_shared = bound.count(name) == 1
                # A later `helpers` entry replaces a helper for all its callers, in files too.
                if target and target.name == name and (is_shared or is_top):
                    module.symbols[name] = target
                    continue
                if target:
                    self._aliased[placed] = target
                elif (meaning := statement.imports) and (is_shared or name not in module.symbols):
                    module.symbols[name] = self._imports.setdefault((name, meaning), _Symbol(name))
                module.symbols.setdefault(name, _Symbol(name)).binders.append((module, placed))
        self._modules.append(module)
        return module

    def _imported(self, placed: _Placed) -> _Symbol | None:
        """What an import from a helper file gives."""
        node = placed.statement.node
        path = imported_path(node, placed.file.path)
        if path is None:
            return None
        assert isinstance(node, ast.ImportFrom)
        name = node.names[0].name
        if name == "*" or not node.module:
            example = f"write `from {'.' * node.level}{node.module or name} import NAME, ...`"
            raise self._refusal(placed, "helpers must be imported by their names", example)
        if path not in self._files:
            self._files[path] = None
            try:
                file = self._read(path)
            except Error as caught:
                near = did_you_mean(path.stem, [other.stem for other in path.parent.glob("*.py")])
                raise self._refusal(placed, caught.diagnostics[0].message, *near) from None
            self._files[path] = self._link(self._split(file))
        module = self._files[path]
        if module is None:
            message = f"helper files import each other in a circle, through {path.name}"
            raise self._refusal(placed, message, "move what they share to a third file")
        if name not in module.symbols:
            message = f"{path.name} does not define `{name}`"
            raise self._refusal(placed, message, *did_you_mean(name, module.symbols))
        return module.symbols[name]

    def _needed(self, names: frozenset[str]) -> tuple[list[_Symbol], set[_Placed]]:
        placings = [(module, placed) for module in self._modules for placed in module.body]
        used_at_once = {
            module.symbols.get(name) for module, p in placings for name in p.statement.reads_at_once
        } | set(self._aliased.values())
        queue = [(module, p) for module, p in placings if not p.statement.only_defines]
        symbols: dict[_Symbol, None] = {}

        def need(symbol: _Symbol | None) -> None:
            if symbol and symbol not in symbols:
                symbols[symbol] = None
                last = symbol.binders[-1][1].statement.node
                is_replaced = isinstance(last, ast.FunctionDef) and symbol not in used_at_once
                queue.extend(symbol.binders[-1:] if is_replaced else symbol.binders)

        for name in sorted(names):
            need(self._top.symbols.get(name))
        for module, placed in queue:
            need(self._aliased.get(placed))
            for name in (*placed.statement.binds, *sorted(placed.statement.reads)):
                need(module.symbols.get(name))
        return list(symbols), {placed for _, placed in queue}

    def _flat_names(self, symbols: list[_Symbol]) -> dict[_Symbol, str]:
        flat = {self._imports[pair]: pair[0] for pair in _PROVIDED.items()}
        flat |= {symbol: name for name, symbol in self._top.symbols.items()}
        taken = {*flat.values(), *vars(builtins)}
        texts = [placed.statement.text for module in self._modules for placed in module.body]
        for symbol in symbols:
            if symbol not in flat:
                name, number = symbol.name, 1
                while name in taken or (number > 1 and any(name in text for text in texts)):
                    number += 1
                    name = f"{symbol.name}_{number}"
                flat[symbol] = name
                taken.add(name)
        return flat

    def _definition(self, module: _Module, placed: _Placed, flat: dict[_Symbol, str]) -> Definition:
        statement = placed.statement
        touched = {*statement.binds, *statement.reads} & module.symbols.keys()
        new = {name: flat[module.symbols[name]] for name in touched}
        names = tuple(new[name] for name in statement.binds)
        reads = frozenset(new.get(name, name) for name in statement.reads)
        changed = {old: name for old, name in new.items() if name != old}
        is_import = isinstance(statement.node, ast.Import | ast.ImportFrom)
        if target := self._aliased.get(placed):
            text, reads, is_import = f"{names[0]} = {flat[target]}", reads | {flat[target]}, False
        else:
            text = statement.renamed(changed) if changed else statement.text
        lines = tuple(range(statement.line, statement.line + text.count("\n") + 1))
        if placed.code is not None:
            spans = self._spec.lines_of(placed.code)
            lines = tuple([spans[min(number, len(spans)) - 1].line for number in lines])
        return Definition(names, text, str(placed.file.path), lines, reads, is_import)
