"""Merges a spec with those that it extends, and keeps where each key came from."""

from __future__ import annotations

from collections.abc import Mapping

from opspec.spec.format.forms import Key
from opspec.spec.format.model import Entry, File, Tree

_ACCUMULATED = (("relations",), ("torch", "helpers"), ("verify", "helpers"))


def tree_of(table: Mapping[str, object], file: File, key: Key = ()) -> Tree:
    """A file's keys, each with its origin."""
    tree: Tree = {}
    for name, value in table.items():
        here = (*key, name)
        if here not in _ACCUMULATED:
            tree[name] = (
                tree_of(value, file, here) if isinstance(value, dict) else Entry(value, file, here)
            )
        elif isinstance(value, list):
            tree[name] = [Entry(item, file, (*here, index)) for index, item in enumerate(value)]
        else:
            tree[name] = [Entry(value, file, here)]
    return tree


def merge(base: Tree, own: Tree) -> Tree:
    merged = dict(base)
    for name, value in own.items():
        old = base.get(name)
        if isinstance(value, dict) and isinstance(old, dict):
            value = merge(old, value)
        elif isinstance(value, list) and isinstance(old, list):
            value = [*old, *value]
        merged[name] = value
    return merged


def values(tree: Tree) -> dict[str, object]:
    """The tree as the table that one file with all its keys would give."""
    table: dict[str, object] = {}
    for name, node in tree.items():
        if isinstance(node, dict):
            table[name] = values(node)
        elif isinstance(node, list):
            table[name] = [entry.value for entry in node]
        else:
            table[name] = node.value
    return table
