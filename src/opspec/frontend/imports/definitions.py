"""What a file of blocks and constants offers, and the mistakes that show without calling any."""

from __future__ import annotations

import ast
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from opspec.base.diagnostics import Diagnostic
from opspec.frontend.calls.options import INITIALIZERS
from opspec.frontend.calls.unknown_names import unknown_op, unknown_variable
from opspec.frontend.constants import FUNCTIONS
from opspec.frontend.overrides import constant_names, unused_overrides
from opspec.frontend.source import Source
from opspec.frontend.statements import Runner
from opspec.frontend.unfold import within_limits
from opspec.frontend.values import Reading, Text, TextError, Variables
from opspec.spec.op import Catalog


class Definitions(NamedTuple):
    """`blocks` has the first line of each `def`, without that word."""

    blocks: list[str]
    constants: dict[str, object]
    diagnostics: tuple[Diagnostic, ...]


def definitions_in(
    source: Source, ops: Catalog, overrides: Mapping[str, object], reading: Reading
) -> Definitions | None:
    """`None` if the file defines nothing, or works on a tensor outside its blocks."""
    variables = Variables(Text(source, ops, overrides=dict(overrides)))
    runner = Runner(variables, reading)
    builder = runner.builder
    variables["x"] = builder.current = builder.new_tensor()
    with within_limits(builder):
        runner.run(source.statements)
        blocks = [node for node in source.statements if isinstance(node, ast.FunctionDef)]
        constants = {name: variables.get(name) for name in constant_names(variables)}
        if any(call.inputs or call.op for call in builder.calls) or not (blocks or constants):
            return None
        around = {*variables, *variables.blocks} - ({"x"} - constants.keys())
        for block in blocks:
            for mistake in _unknown_names(block, around, ops):
                builder.report(mistake)
    found = (*source.diagnostics, *builder.diagnostics.values(), *unused_overrides(variables))
    return Definitions([f"{b.name}({ast.unparse(b.args)})" for b in blocks], constants, found)


def _unknown_names(block: ast.FunctionDef, around: set[str], ops: Catalog) -> Iterator[TextError]:
    nodes = list(ast.walk(block))
    names = [node for node in nodes if isinstance(node, ast.Name)]
    known = around | {node.id for node in names if isinstance(node.ctx, ast.Store)}
    known |= {node.arg for node in nodes if isinstance(node, ast.arg)}
    known |= {node.name for node in nodes if isinstance(node, ast.FunctionDef)}
    callable_names = {*known, *FUNCTIONS, *INITIALIZERS}
    called = dict.fromkeys(node.func for node in nodes if isinstance(node, ast.Call))
    methods = [node for node in called if isinstance(node, ast.Attribute)]
    skipped = {part for method in methods for part in ast.walk(method)}
    yield from (unknown_op(method, callable_names, ops) for method in methods)
    for node in [node for node in names if node.id not in ops and node not in skipped]:
        if node in called and node.id not in callable_names:
            yield unknown_op(node, callable_names, ops)
        elif node not in called and node.id not in known:
            yield unknown_variable(node, known, ops)
