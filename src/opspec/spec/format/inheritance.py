"""Merges a spec with its parents and its groups of arguments, and finds where they disagree."""

from __future__ import annotations

import ast
import json
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress

from attrs import frozen

from opspec.base.diagnostics import Diagnostic, Label, Span, did_you_mean, listing
from opspec.spec.format.files import RELEASED, Entry, File, Node, Tree, parse_toml
from opspec.spec.format.forms import Key, ListOf, TableError, TableOf
from opspec.spec.format.helpers import imported_path
from opspec.spec.format.left_out import fitted
from opspec.spec.format.model.values import TEXT
from opspec.spec.format.statements import PARSE_ERRORS, statements

# Gives the file that a name means to the file which uses it, or raises `TableError`.
Find = Callable[[str, File], File]
GROUP_SUFFIX = ".args"
_HELPERS = (("torch", "helpers"), ("verify", "helpers"), ("stands_for", "helpers"))
_ACCUMULATED = (("relations",), ("upgrades",), *_HELPERS)
_NOT_INHERITED = ("examples", "extends", "known_as", "related", "stands_for", "takes")
_GROUP_KEYS = ("args", "relations", "let", "presets", "verify")
# A table with one of these is a whole definition, and not a change to another's.
_DEFINING = ("type", "shape", "code")


@frozen
class Conflict:
    """A key or a helper that two parents define differently. `kept` is what merging gives."""

    key: Key
    kept: Entry
    other: Entry
    helper: str = ""

    def diagnostic(self, spec: File) -> Diagnostic:
        what = f"the helper `{self.helper}`" if self.helper else f"`{dotted(self.key)}`"
        kept, other = self.kept.file, self.other.file
        message = f"{spec.path.name}: `{other.name}` and `{kept.name}` define {what} differently"
        spans = [
            _helper_span(entry, self.helper) if self.helper else entry.file.locate(entry.key)
            for entry in (self.other, self.kept)
        ]
        labels = tuple(Label(span, "defined here") for span in spans if span)
        if self.helper:
            fix = f"define or import the one that it means in its own `{dotted(self.key)}`"
        else:
            table = f"under [{self.key[0]}]" if len(self.key) > 1 else "at its top"
            line = f"{dotted(self.key[1:] or self.key)} = {toml_value(self.kept.value)}"
            fix = f"choose in {spec.path.name}. To keep that of `{kept.name}`, add {table}: {line}"
        span = spec.locate(("extends",)) or spec.locate(("takes",))
        return Diagnostic("E_SPEC", message, span, labels, helps=(fix,))


@frozen
class Merged:
    """`files` has the spec's own file first."""

    tree: Tree
    files: tuple[File, ...]
    conflicts: tuple[Conflict, ...] = ()


class Merger:
    def __init__(self, find: Find) -> None:
        self._find = find
        self._done: dict[File, Merged] = {}
        self.chain: list[File] = []  # after an error, it ends in the file that has the mistake

    def merged(self, file: File) -> Merged:
        if file in self.chain:
            circle = " -> ".join(link.name for link in (*self.chain, file))
            raise TableError(("extends",), f"goes in a circle: {circle}")
        if file not in self._done:
            self.chain.append(file)
            self._done[file] = self._merge(file)
            self.chain.pop()
        return self._done[file]

    def _merge(self, file: File) -> Merged:
        table = parse_toml(file)
        names = ListOf(TEXT).read(table.get("extends", []), ("extends",))
        groups = TableOf(ListOf(TEXT)).read(table.get("takes", {}), ("takes",))
        parents = [self.merged(self._find(name, file)) for name in names]
        parents += [self._group(name, listed, file) for name, listed in groups.items()]
        base = Merged({}, ())
        for parent in parents:
            base = _joined(base, parent)
        own = _tree_of(table, file)
        if not file.is_builtin:
            base = _without_stale_stream(base, own)
        tree = _overlaid(fitted(base.tree, own), own)
        # In RELEASED, today's op follows the fragments that it once extended, and wins over them.
        unsettled = [c for c in base.conflicts if file.path != RELEASED and not _settles(own, c)]
        return Merged(tree, (file, *base.files), tuple(unsettled))

    def _group(self, name: str, listed: tuple[str, ...], user: File) -> Merged:
        try:
            file = self._find(f"_{name}{GROUP_SUFFIX}", user)
        except TableError as caught:
            message = f"there is no group of arguments in a file `_{name}{GROUP_SUFFIX}.toml`"
            raise TableError(("takes", name), message, *caught.helps) from None
        table = parse_toml(file)
        if stray := [key for key in table if key not in _GROUP_KEYS]:
            self.chain.append(file)
            message = f"a group of arguments may only have {listing(_GROUP_KEYS)}"
            raise TableError((stray[0],), message, "move it to the op, or to its parent")
        arguments = table["args"] if isinstance(table.get("args"), dict) else {}
        if unknown := [argument for argument in listed if argument not in arguments]:
            helps = did_you_mean(unknown[0], arguments) or (f"it has {listing(arguments)}",)
            key = ("takes", name, listed.index(unknown[0]))
            raise TableError(key, f"`{unknown[0]}` is not an argument of this group", *helps)
        return self.merged(file)


def is_group(file: File) -> bool:
    return file.name.endswith(GROUP_SUFFIX)


def values(node: Node) -> object:
    """What one file with all these keys would give."""
    if isinstance(node, dict):
        return {name: values(child) for name, child in node.items()}
    return [entry.value for entry in node] if isinstance(node, list) else node.value


def entries_in(node: Node) -> Iterator[Entry]:
    if isinstance(node, Entry):
        yield node
    else:
        for child in node.values() if isinstance(node, dict) else node:
            yield from entries_in(child)


def dotted(key: Key) -> str:
    """A key as TOML writes it."""
    words = map(str, key)
    return ".".join(w if re.fullmatch(r"[\w-]+", w, re.ASCII) else toml_value(w) for w in words)


def toml_value(value: object) -> str:
    """A value as TOML writes it on one line."""
    if isinstance(value, dict):
        pairs = [f"{dotted((name,))} = {toml_value(item)}" for name, item in value.items()]
        return f"{{ {', '.join(pairs)} }}" if pairs else "{}"
    if isinstance(value, list):
        return f"[{', '.join(map(toml_value, value))}]"
    if isinstance(value, str | bool):
        return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")
    return str(value)


def _tree_of(table: Mapping[str, object], file: File, key: Key = ()) -> Tree:
    tree: Tree = {}
    for name, value in table.items():
        here = (*key, name)
        if here in _ACCUMULATED:
            items = value if isinstance(value, list) else [value]
            tree[name] = [Entry(item, file, (*here, index)) for index, item in enumerate(items)]
        elif isinstance(value, dict):
            tree[name] = _tree_of(value, file, here)
        else:
            tree[name] = Entry(value, file, here)
    return tree


def _overlaid(base: Tree, own: Tree) -> Tree:
    merged = dict(base)
    for name, value in own.items():
        old = base.get(name)
        if isinstance(value, dict) and isinstance(old, dict):
            value = _overlaid(old, value)
        elif isinstance(value, list) and isinstance(old, list):
            value = [*old, *value]
        merged[name] = value
    return merged


def _joined(base: Merged, parent: Merged) -> Merged:
    """`base` and one more parent. What both have from one ancestor counts once."""
    inherited = {name: node for name, node in parent.tree.items() if name not in _NOT_INHERITED}
    shared = [file for file in parent.files if file in base.files]
    new = _without(inherited, shared)
    conflicts = _conflicts(_without(base.tree, shared), new, ())
    return Merged(
        _overlaid(base.tree, new),
        tuple(dict.fromkeys(base.files + parent.files)),
        (*base.conflicts, *parent.conflicts, *conflicts),
    )


def _without_stale_stream(base: Merged, own: Tree) -> Merged:
    """A built-in's `[stream]` tells of its own code, so it holds for no spec that changes that."""
    others = [conflict for conflict in base.conflicts if conflict.key[0] != "stream"]
    if len(others) == len(base.conflicts) and own.keys().isdisjoint(("torch", "shape", "body")):
        return base
    tree = dict(base.tree)
    stream = {"stream": tree.pop("stream")} if "stream" in tree else {}
    tree |= _without(stream, [file for file in base.files if file.is_builtin])
    conflicts = [c for c in base.conflicts if c in others or not c.kept.file.is_builtin]
    return Merged(tree, base.files, tuple(conflicts))


def _without(tree: Tree, files: list[File]) -> Tree:
    if not files:
        return tree
    kept: Tree = {}
    for name, node in tree.items():
        if isinstance(node, list):
            kept[name] = [entry for entry in node if entry.file not in files]
        elif isinstance(node, Entry):
            if node.file not in files:
                kept[name] = node
        elif (rest := _without(node, files)) or not node:
            kept[name] = rest
    return kept


def _conflicts(old: Node, new: Node, key: Key) -> Iterator[Conflict]:
    if isinstance(old, dict) and isinstance(new, dict):
        for name in [name for name in new if name in old]:
            yield from _conflicts(old[name], new[name], (*key, name))
        for word in [word for word in _DEFINING if len(key) > 1 and word in old and word in new]:
            for name in sorted((old.keys() ^ new.keys()) - {"doc"}):
                having, lacking = (old, new) if name in old else (new, old)
                yield from _differences((*key, name), having[name], lacking[word])
    elif isinstance(old, list) and isinstance(new, list):
        if key in _HELPERS:
            before = _helper_meanings(old)
            for name, (meaning, entry) in _helper_meanings(new).items():
                if name in before and before[name][0] != meaning:
                    yield Conflict(key, entry, before[name][1], name)
    elif _in_full(old) != _in_full(new):
        yield from _differences(key, new, old)


def _in_full(node: Node) -> object:
    """A value, which is the same whether or not it is written as a table of one key."""
    match values(node):
        case {"shape": value, **rest} | {"code": value, **rest} if not rest:
            return value
        case value:
            return value


def _differences(key: Key, kept: Node, other: Node) -> Iterator[Conflict]:
    first, second = next(entries_in(kept), None), next(entries_in(other), None)
    if first and second:
        yield Conflict(key, Entry(values(kept), first.file, first.key), second)


def _settles(own: Tree, conflict: Conflict) -> bool:
    node: Node | None = own
    for part in conflict.key:
        if isinstance(node, dict):
            node = node.get(str(part))
    if conflict.helper:
        return isinstance(node, list) and conflict.helper in _helper_meanings(node)
    return node is not None


def _helper_meanings(entries: list[Entry]) -> dict[str, tuple[object, Entry]]:
    """For each helper's name, something that is equal where its definitions are."""
    meanings: dict[str, tuple[object, Entry]] = {}
    for entry in entries:
        with suppress(*PARSE_ERRORS):  # the checks report these
            for statement in statements(str(entry.value)):
                node = statement.node
                path = imported_path(node, entry.file.path)
                meaning: object = statement.imports or ast.dump(node)
                if path and isinstance(node, ast.ImportFrom):
                    meaning = path, node.names[0].name
                meanings |= dict.fromkeys(statement.binds, (meaning, entry))
    return meanings


def _helper_span(entry: Entry, name: str) -> Span:
    line = max(s.line for s in statements(str(entry.value)) if name in s.binds)
    return entry.file.value_lines(entry.key)[line - 1]
