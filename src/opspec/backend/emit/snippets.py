"""Compiles the Python in a spec so that tracebacks point at the spec's own lines."""

from __future__ import annotations

import ast
import math
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from typing import Any

import torch
from attrs import frozen
from torch import nn
from torch.nn import functional

from opspec.spec.format import python
from opspec.spec.format.helpers import Table, definitions, entries
from opspec.spec.format.model import Spec


@frozen(cache_hash=True)
class Snippet:
    """Python source, and the place in a spec file where it begins."""

    code: str
    file: str
    line: int
    column: int

    @staticmethod
    def of(spec: Spec, code: str) -> Snippet:
        span = spec.find(code)
        return Snippet(code, span.file, span.line, span.column)

    @staticmethod
    def helpers(spec: Spec, table: Table) -> tuple[Snippet, ...]:
        names = [name for code in entries(spec, table) for name in python.names(code)[1]]
        return tuple(Snippet(d.text, d.file, d.line, 1) for d in definitions(spec, names, table))

    def statements(self) -> list[ast.stmt]:
        tree = python.parse(self.code)
        first = self.code.strip("\n")
        indent = len(first) - len(first.lstrip())
        for node in ast.walk(tree):
            if isinstance(node, ast.expr | ast.stmt):
                node.col_offset += indent + (self.column - 1) * (node.lineno == 1)
                ends_first = node.end_lineno == 1
                node.end_col_offset = (
                    (node.end_col_offset or 0) + indent + (self.column - 1) * ends_first
                )
        return ast.increment_lineno(tree, self.line - 1).body


@lru_cache(maxsize=1024)
def namespace(helpers: tuple[Snippet, ...]) -> dict[str, Any]:
    """The globals of a spec's code."""
    names: dict[str, Any] = {"torch": torch, "nn": nn, "F": functional, "math": math}
    names |= {"inf": math.inf, "nan": math.nan}  # how such arguments are written into a prelude
    for helper in helpers:
        exec(compile(ast.Module(helper.statements(), []), helper.file, "exec"), names)
    return names


@lru_cache(maxsize=4096)
def function(
    name: str,
    parameters: Sequence[str],
    prelude: Iterable[str],
    snippet: Snippet,
    helpers: tuple[Snippet, ...],
) -> Callable[..., Any]:
    """`def name(parameters):`, with the prelude's lines and then the snippet as its body."""
    lines = "".join(f"    {line}\n" for line in prelude)
    tree = ast.parse(f"def {name}({', '.join(parameters)}):\n{lines}    pass")
    for node in ast.walk(tree):
        if hasattr(node, "lineno"):
            node.__dict__.update(
                lineno=snippet.line, end_lineno=snippet.line, col_offset=0, end_col_offset=0
            )
    body = snippet.statements()
    if len(body) == 1 and isinstance(body[0], ast.Expr):
        body = [ast.copy_location(ast.Return(body[0].value), body[0])]
    definition = tree.body[0]
    assert isinstance(definition, ast.FunctionDef)
    definition.body[-1:] = body
    made: dict[str, Any] = {}
    exec(compile(tree, snippet.file, "exec"), namespace(helpers), made)
    compiled: Callable[..., Any] = made[name]
    return compiled
