"""What is known of a Python expression before it runs."""

from __future__ import annotations

import ast
import math
from enum import IntEnum
from typing import NamedTuple

from opspec.backend.emit.source.units import source_of

UNKNOWN = object()
_ATOMS = (bool, int, float, str, type(None), type(...))


class Kind(IntEnum):
    ANYTHING = 0
    NOT_NONE = 1
    TENSOR = 2


class Value(NamedTuple):
    """`node` computes it. A value may be `known` and yet be written by name, as a parameter is."""

    node: ast.expr
    known: object = UNKNOWN
    is_literal: bool = False
    kind: Kind = Kind.ANYTHING
    items: tuple[Value, ...] | None = None  # of a tuple whose length is known

    @property
    def is_known(self) -> bool:
        return self.known is not UNKNOWN

    @property
    def is_switch(self) -> bool:
        """Whether it is a literal that chooses, or turns something off, and does not measure."""
        return self.is_literal and (isinstance(self.known, bool | str) or not self.known)

    @property
    def truth(self) -> bool | None:
        if self.is_known:
            return bool(self.known)
        return None if self.items is None else bool(self.items)

    def under(self, node: ast.expr) -> Value:
        """The same value, read from a variable."""
        items = self.items and tuple(
            item if item.is_literal else item.under(ast.Subscript(node, ast.Constant(index), LOAD))
            for index, item in enumerate(self.items)
        )
        return Value(node, self.known, False, self.kind, items)


LOAD = ast.Load()


def variable(name: str, kind: Kind = Kind.ANYTHING) -> Value:
    return Value(ast.Name(name, LOAD), kind=kind)


def expression(text: str) -> ast.expr:
    return ast.parse(text, mode="eval").body


def is_plain(value: object) -> bool:
    """Whether it can be written as a literal, and cannot change."""
    return all(map(is_plain, value)) if isinstance(value, tuple) else type(value) in _ATOMS


def literal(value: object) -> Value:
    if not is_plain(value):
        return Value(expression(repr(value)), kind=Kind.NOT_NONE)
    if isinstance(value, tuple):
        items = tuple(map(literal, value))
        node = ast.Tuple([item.node for item in items], LOAD)
        return Value(node, tuple([item.known for item in items]), True, Kind.NOT_NONE, items)
    return Value(_constant(value), value, True, Kind.ANYTHING if value is None else Kind.NOT_NONE)


def _constant(value: object) -> ast.expr:
    if isinstance(value, int | float) and repr(value)[0] == "-":
        return ast.UnaryOp(ast.USub(), _constant(-value))
    if isinstance(value, float) and not math.isfinite(value):
        return expression(f"float('{value}')")
    assert value is None or value is ... or isinstance(value, int | float | str)
    return ast.Constant(value)


def literal_source(value: object) -> str:
    return repr(value) if type(value) is int else source_of(literal(value).node)


def is_pure(node: ast.AST) -> bool:
    """Whether nothing is lost if it is not evaluated."""
    effects = ast.Call | ast.NamedExpr | ast.Yield | ast.YieldFrom | ast.Await
    parts = [part for part in ast.walk(node) if isinstance(part, effects)]
    return all(isinstance(part, ast.Call) and dotted(part.func) == "super" for part in parts)


def dotted(node: ast.AST) -> str:
    """`a.b.c` as that text, and any other expression as none."""
    if isinstance(node, ast.Attribute):
        return (start := dotted(node.value)) and f"{start}.{node.attr}"
    return node.id if isinstance(node, ast.Name) else ""
