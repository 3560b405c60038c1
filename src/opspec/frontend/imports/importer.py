"""Runs `import` statements."""

from __future__ import annotations

import ast
from collections.abc import Callable

from opspec.base.diagnostics import Error, did_you_mean, listing
from opspec.frontend.calls.builder import Builder
from opspec.frontend.imports.library import SUFFIX, ZOO, Library, is_in_zoo, key_of
from opspec.frontend.values import FollowOnError, LimitError, Network, TextError, Variables
from opspec.spec.op import Catalog

# Gives the variables and the blocks that a file defines.
Definitions = Callable[[ast.AST, Network], Variables]


class Importer:
    def __init__(
        self, builder: Builder, library: Library | None, ops: Catalog, definitions: Definitions
    ) -> None:
        self.builder, self.library, self.ops = builder, library, ops
        self._definitions = definitions
        self._defined: dict[str, Variables] = {}
        self.open: list[str] = []  # the files being run, outermost first

    def run(self, node: ast.Import | ast.ImportFrom, variables: Variables) -> None:
        for alias in node.names:
            name = alias.asname or alias.name.rpartition(".")[2]
            try:
                self._check_form(node, alias, variables)
                self._bring(node, alias, name, variables)
            except (TextError, FollowOnError) as caught:
                self.builder.report(caught if isinstance(caught, TextError) else None)
                variables[name] = variables.blocks[name] = self.builder.broken(node, [])

    def check_acyclic(self, site: ast.AST, key: str) -> None:
        assert self.library
        if key in self.open or self.library.is_first(key):
            start = self.open.index(key) if key in self.open else 0
            circle = [*([] if key in self.open else [key]), *self.open[start:], key]
            message = "files import each other: " + " -> ".join(n + SUFFIX for n in circle)
            raise TextError("E_NAME", site, message, "move what they share to another file")

    def _check_form(self, node: ast.stmt, alias: ast.alias, variables: Variables) -> None:
        if self.library is None or variables.text.source.origin:
            raise TextError("E_SYNTAX", node, "a spec's body cannot import", "make the part an op")
        if node.col_offset and node not in variables.text.source.statements:
            raise TextError("E_SYNTAX", node, "an import stands outside any block, loop or `if`")
        if alias.name == "*":
            raise TextError("E_SYNTAX", node, "an import names what it takes, and has no `*`")
        if isinstance(node, ast.ImportFrom) and node.level > 1:
            raise TextError("E_NAME", node, "imports reach only this file's folder, and below it")

    def _bring(
        self, node: ast.Import | ast.ImportFrom, alias: ast.alias, name: str, variables: Variables
    ) -> None:
        assert self.library
        here, wanted = variables.text.key, alias.name
        is_relative = isinstance(node, ast.ImportFrom) and node.level == 1
        module = (node.module or "") if isinstance(node, ast.ImportFrom) else ""
        words = module.split(".") if module else []
        file = key_of(here, words, is_relative)
        whole = key_of(here, [*words, *wanted.split(".")], is_relative)
        if not words or file == ZOO or not self.library.has(file):
            is_folder = not words or self.library.has(whole) or self.library.names_beside(whole)
            key = whole if is_folder or file == ZOO else file
            variables.blocks[name] = self._callable(alias, self._network(node, key))
            return
        network = self._network(node, file)
        if file not in self._defined:
            self._defined[file] = self._definitions(alias, network)
        defined = self._defined[file]
        if wanted in defined.blocks:
            variables.blocks[name] = defined.blocks[wanted]
        if wanted in defined:
            variables[name] = defined[wanted]
        if wanted not in defined and wanted not in defined.blocks:
            if wanted != network.name:
                known = [*defined.blocks, *defined]
                has = f"it has {listing(known[:20]) or 'nothing to import'}"
                message = f"{network.source.file} defines no `{wanted}`"
                raise TextError("E_NAME", alias, message, *did_you_mean(wanted, known, has))
            variables.blocks[name] = self._callable(alias, network)

    def _callable(self, site: ast.AST, network: Network) -> Network:
        if network.source.contract is None:
            if network.source.diagnostics:
                raise FollowOnError
            message = f"{network.source.file} has no contract line, so it is not a whole network"
            fix = f"import its blocks by name: `from {network.name} import ...`"
            raise TextError("E_NAME", site, message, fix)
        return network

    def _network(self, site: ast.AST, key: str) -> Network:
        assert self.library
        self.check_acyclic(site, key)
        if not self.library.has(key):
            raise self._missing(site, key)
        try:
            source = self.library.source(key)
        except Error as caught:
            found = caught.diagnostics[0]
            if found.code == "E_LIMIT":
                raise LimitError(site, found.message) from None
            raise TextError(found.code, site, found.message, *found.helps) from None
        for diagnostic in source.diagnostics:
            self.builder.diagnostics[None, f"{key} {diagnostic.span}"] = diagnostic
        ops = self.ops.built_in() if is_in_zoo(key) else self.ops
        return Network(key.rpartition("/")[2], source, ops, key)

    def _missing(self, site: ast.AST, key: str) -> TextError:
        assert self.library
        name, path = key.rpartition("/")[2], self.library.path(key)
        beside = self.library.names_beside(key)
        if self.library.stored is not None:
            return TextError("E_NAME", site, f"the stored plan has no text of {key}{SUFFIX}")
        if is_in_zoo(key):
            helps = did_you_mean(name, beside, f"it has {listing(beside)}")
            return TextError("E_NAME", site, f"the zoo has no network `{name}`", *helps)
        if path is None:
            message = f"there is no folder in which to find {key}{SUFFIX}: the network is only text"
            return TextError("E_NAME", site, message, "save it as a file, and pass its path")
        what = "a network imports `.opnet` files and the zoo, and no Python"
        return TextError(
            "E_NAME", site, f"there is no file {path}", *did_you_mean(name, beside, what)
        )
