"""Reads the Python in a spec without running it."""

from __future__ import annotations

import ast
import textwrap
from collections.abc import Iterator
from functools import lru_cache

from opspec.expr.expression import QUIET, nodes
from opspec.spec.forms import Key
from opspec.spec.model import Code, Torch

PROVIDED = frozenset({"torch", "nn", "F", "math"})


def snippets(torch: Torch) -> Iterator[tuple[Key, Code]]:
    """The code that runs when the module is built, with its keys."""
    if torch.module:
        yield ("torch", "module"), torch.module
    for table in ("modules", "parameters", "buffers"):
        for name, code in getattr(torch, table).items():
            yield ("torch", table, name), code
    if torch.setup:
        yield ("torch", "setup"), torch.setup


def parse(code: str) -> ast.Module:
    return ast.parse(textwrap.dedent(code).strip("\n"), QUIET)


parsed = lru_cache(maxsize=1024)(parse)  # shared trees, for those who only read them


@lru_cache(maxsize=4096)
def names(code: str) -> tuple[frozenset[str], frozenset[str]]:
    """The names that code reads, and those that it sets."""
    read: set[str] = set()
    written: set[str] = set()
    for node in nodes(parsed(code)):
        if isinstance(node, ast.Name):
            (read if isinstance(node.ctx, ast.Load) else written).add(node.id)
        elif isinstance(node, ast.AugAssign) and isinstance(node.target, ast.Name):
            read.add(node.target.id)
        elif isinstance(node, ast.FunctionDef | ast.ClassDef):
            written.add(node.name)
        elif isinstance(node, ast.arg):
            written.add(node.arg)
        elif isinstance(node, ast.alias):
            written.add(node.asname or node.name.partition(".")[0])
    return frozenset(read), frozenset(written)


def called(body: str) -> set[str]:
    """The names that a composite's body calls and does not define."""
    parts = nodes(parsed(body))
    calls = [node.func for node in parts if isinstance(node, ast.Call)]
    blocks = {node.name for node in parts if isinstance(node, ast.FunctionDef)}
    return {call.id for call in calls if isinstance(call, ast.Name)} - blocks
