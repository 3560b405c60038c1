"""Finds the operator or the index that a call can be written as.

Each candidate is put to the front end's own table, so the two cannot disagree.
"""

from __future__ import annotations

import ast
import math
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

from attrs import evolve

from opspec.backend.importer.program import Formula, Program
from opspec.backend.importer.text.structure.lists import LIST
from opspec.backend.importer.text.structure.outline import ABSENT, Node, input_rank
from opspec.backend.importer.text.values.arguments import needed_arguments
from opspec.frontend.calls.operators import INVERT, Spelling, binary_op, indexing
from opspec.frontend.measures import Measured
from opspec.frontend.values import Tensor, TextError

_SIGNS = "+ - * / // % ** @ & | ^ == != < <= > >="
_SITE, _TENSOR, _SIZE = ast.Pass(), Tensor(0), Measured("")


def _parsed(sign: str) -> ast.operator | ast.cmpop:
    tree = ast.parse(f"a {sign} b", mode="eval").body
    assert isinstance(tree, ast.BinOp | ast.Compare)
    return tree.op if isinstance(tree, ast.BinOp) else tree.ops[0]


_OPERATORS = {sign: _parsed(sign) for sign in _SIGNS.split()}


class Operator(NamedTuple):
    """`template` has a field for each tensor, and `n` for the `argument` or for its negative."""

    template: str
    argument: str | None = None
    negated: bool = False


class Index(NamedTuple):
    """`arguments` has none for a new axis, one for a position, and three for a slice."""

    axis: int
    arguments: tuple[str, ...]
    from_start: int = -1  # the axis as a positive number, where all calls agree on it


def common_form(program: Program, nodes: list[Node]) -> Operator | Index | None:
    """The best that suits them all."""
    distinct = {
        (repr(n.args), *[t == ABSENT for t in n.inputs], input_rank(program, n)): n for n in nodes
    }
    first, *others = [list(_forms(program, node)) for node in distinct.values()]
    return next((form for form in first if all(form in forms for forms in others)), None)


def _forms(program: Program, node: Node) -> Iterator[Operator | Index]:
    if node.kind == LIST:
        yield Operator(["[]", "[{0}]", "({0}) + [{1}]"][len(node.inputs)])
        return
    if not (node.call and node.call.op.is_builtin) or node.has_weights:
        return
    count = len(node.call.inputs)
    if count == 2 and ABSENT not in node.inputs[:2]:
        for sign in _OPERATORS:
            if _gives(node, sign, _TENSOR, _TENSOR):
                yield Operator(f"({{0}}) {sign} ({{1}})")
    elif count == 1 and node.kind == INVERT:
        yield Operator("~({0})")
    elif count == 1:
        yield from _with_number(node)
        yield from _indexes(node, input_rank(program, node))


def _with_number(node: Node) -> Iterator[Operator]:
    for name, value in node.args.items():
        if isinstance(value, Formula):
            number: Any = _SIZE
        elif type(value) is int or (type(value) is float and math.isfinite(value)):
            number = value
            if value == -1 and _gives(node, "*", _TENSOR, value):
                yield Operator("-({0})")
            if value < 0 and _gives(node, "-", _TENSOR, -value):
                yield Operator("({0}) - ({n})", name, negated=True)
        else:
            continue
        for sign in _OPERATORS:
            if _gives(node, sign, _TENSOR, number):
                yield Operator(f"({{0}}) {sign} ({{n}})", name)
        for sign in _OPERATORS:
            if _gives(node, sign, number, _TENSOR):
                yield Operator(f"({{n}}) {sign} ({{0}})", name)


def _indexes(node: Node, rank: int) -> Iterator[Index]:
    args: dict[str, Any] = _with_sizes(node)
    if type(axis := args.get("dim")) is not int:
        return
    entries = {
        (): None,
        ("index",): args.get("index"),
        ("start", "stop", "step"): slice(
            args.get("start") or None, args.get("stop"), args.get("step")
        ),
    }
    between = (slice(None),) * (axis if axis >= 0 else -axis - 1)
    for names, entry in entries.items():
        with suppress(TextError):
            found = indexing(_SITE, (*between, entry) if axis >= 0 else (..., entry, *between))
            if len(found) == 1 and _is_call(node, found[0]):
                count = rank if names else rank + 1
                from_start = axis % count
                if from_start >= 2 and count - from_start < from_start:
                    yield Index(from_start - count, names, from_start)
                yield Index(axis, names, from_start)
                yield Index(axis, names)
                return


def _gives(node: Node, sign: str, a: object, b: object) -> bool:
    with suppress(TextError):
        return _is_call(node, binary_op(_SITE, _OPERATORS[sign], a, b))
    return False


def _with_sizes(node: Node) -> dict[str, object]:
    return {k: _SIZE if isinstance(value, Formula) else value for k, value in node.args.items()}


def _is_call(node: Node, spelling: Spelling) -> bool:
    name, args = spelling
    assert node.call
    return name == node.kind and needed_arguments(evolve(node.call, args=args)) == _with_sizes(node)
