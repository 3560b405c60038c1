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
from opspec.spec.format.model.spec import Spec
from opspec.symbolic.show import plain


@frozen(cache_hash=True)
class Snippet:
    """Python source, and the line and column in a file at which each of its lines begins."""

    code: str
    file: str
    starts: tuple[tuple[int, int], ...]

    @staticmethod
    def of(spec: Spec, code: str) -> Snippet:
        spans = python.lines_of(spec, code)
        return Snippet(code, spans[0].file, tuple([(s.line, s.column - 1) for s in spans]))

    @staticmethod
    def helpers(spec: Spec, table: Table) -> tuple[Snippet, ...]:
        names = [name for code in entries(spec, table) for name in python.names(code)[1]]
        return tuple(
            Snippet(found.text, found.file, tuple([(line, 0) for line in found.lines]))
            for found in definitions(spec, names, table)
        )

    @property
    def line(self) -> int:
        return self.starts[0][0]

    def statements(self) -> list[ast.stmt]:
        tree = python.parse(self.code)
        first = self.code.strip("\n")
        indent = len(first) - len(first.lstrip())

        def in_file(number: int, offset: int) -> tuple[int, int]:
            line, column = self.starts[min(number, len(self.starts)) - 1]
            return line, column + indent + offset

        for node in ast.walk(tree):
            if "lineno" in (at := vars(node)):
                start = in_file(at["lineno"], at["col_offset"])
                end = max(start, in_file(at["end_lineno"], at["end_col_offset"]))
                at.update(lineno=start[0], col_offset=start[1])
                at.update(end_lineno=end[0], end_col_offset=end[1])
        return tree.body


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


def verify_code(spec: Spec, code: str, scope: Mapping[str, object]) -> object:
    """The value of a reference, or of code under `[verify]`, which sees the names in `scope`."""
    read = tuple(sorted(python.names(code)[0] & scope.keys()))
    run = function("run", read, Snippet.of(spec, code), Snippet.helpers(spec, "verify"))
    return run(*[scope[name] for name in read])
