"""Runs the Python of a spec that is no part of a model: references and upgrades."""

from __future__ import annotations

import ast
import math
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from typing import cast

import torch
from attrs import frozen
from torch import nn
from torch.nn import functional

from opspec.base.dtypes import COMPUTE
from opspec.ir.graph import Instance
from opspec.spec.format import python
from opspec.spec.format.helpers import Table, definitions, entries
from opspec.spec.format.model import Spec
from opspec.symbolic.show import plain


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
        on_first = indent + self.column - 1
        for node in ast.walk(tree):
            if isinstance(node, ast.expr | ast.stmt):
                node.col_offset += on_first if node.lineno == 1 else indent
                node.end_col_offset = node.end_col_offset or 0
                node.end_col_offset += on_first if node.end_lineno == 1 else indent
        return ast.increment_lineno(tree, self.line - 1).body


@lru_cache(maxsize=1024)
def namespace(helpers: tuple[Snippet, ...]) -> dict[str, object]:
    """The globals of a spec's code."""
    names: dict[str, object] = {"torch": torch, "nn": nn, "F": functional, "math": math}
    names |= {"inf": math.inf, "nan": math.nan}
    for helper in helpers:
        exec(compile(ast.Module(helper.statements(), []), helper.file, "exec"), names)
    return names


@lru_cache(maxsize=4096)
def function(
    name: str,
    parameters: Sequence[str],
    snippet: Snippet,
    helpers: tuple[Snippet, ...],
) -> Callable[..., object]:
    """`def name(parameters):`, with the snippet as its body."""
    tree = ast.parse(f"def {name}({', '.join(parameters)}):\n    pass")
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
    made: dict[str, object] = {}
    exec(compile(tree, snippet.file, "exec"), namespace(helpers), made)
    return cast("Callable[..., object]", made[name])


def run_code(instance: Instance, code: str, names: Mapping[str, object]) -> None:
    """Run statements of the instance's spec, which see its arguments and sizes and `names`."""
    spec = instance.op.spec
    scope = {name: plain(value) for name, value in instance.values.items()}
    scope |= {COMPUTE: getattr(torch, instance.compute), **names}
    read = tuple(sorted(python.names(code)[0] & scope.keys()))
    run = function("run", read, Snippet.of(spec, code), Snippet.helpers(spec, "torch"))
    run(*[scope[name] for name in read])
