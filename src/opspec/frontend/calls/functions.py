"""Tells a `def` that computes a constant from a block that takes the current tensor."""

from __future__ import annotations

import ast
from collections.abc import Callable
from typing import NamedTuple
from weakref import WeakKeyDictionary

from opspec.frontend.calls.binding import Given
from opspec.frontend.constants import FUNCTIONS
from opspec.frontend.values import Block, tensors_in

_TENSOR_NAMES = ("x", "h")
Spend = Callable[[int], None]


class _Names(NamedTuple):
    """What a `def` calls, and reads, from around it."""

    called: set[str]
    read: set[str]


_names: WeakKeyDictionary[ast.FunctionDef, _Names] = WeakKeyDictionary()


def computes_constant(
    block: Block, values: list[Given], named: dict[str, Given], is_statement: bool, spend: Spend
) -> bool:
    """For a call whose first value is no tensor. A statement has no use for a constant."""
    if not _fits(block, len(values), named):
        return False
    given = [value for value, _ in (*values, *named.values())]
    if tensors_in(tuple(given)) or not _is_arithmetic(block, {block}, spend):
        return False
    if not _fits(block, len(values) + 1, named):
        return True
    # Defaults let `scaled(3)` be read both ways.
    names_a_tensor = block.positional[0] in _TENSOR_NAMES and not _names_of(block.node).called
    return not (is_statement or names_a_tensor)


def _fits(block: Block, count: int, named: dict[str, Given]) -> bool:
    """Whether that many values, with the keywords, fill each parameter once."""
    filled, rest = block.positional[:count], block.parameters[count:]
    is_complete = all(name in named or name in block.defaults for name in rest)
    return len(filled) == count and named.keys().isdisjoint(filled) and is_complete


def _is_arithmetic(block: Block, seen: set[Block], spend: Spend) -> bool:
    """Whether it calls no op, at any depth, and reads no tensor from around it."""
    called, read = _names_of(block.node)
    spend(len(called) + len(read) // 4)
    for name in called:
        callee = block.outer.callee(name)
        if not isinstance(callee, Block):
            if callee or name not in FUNCTIONS:
                return False
        elif callee not in seen:
            seen.add(callee)
            if not _is_arithmetic(callee, seen, spend):
                return False
    return not any(tensors_in(block.outer.find(name)) for name in read)


def _names_of(definition: ast.FunctionDef) -> _Names:
    if definition not in _names:
        nodes = list(ast.walk(definition))
        names = [node for node in nodes if isinstance(node, ast.Name)]
        own = {node.id for node in names if isinstance(node.ctx, ast.Store)}
        own.update(node.arg for node in nodes if isinstance(node, ast.arg))
        inner = {node.name for node in nodes[1:] if isinstance(node, ast.FunctionDef)}
        called = {ast.unparse(node.func) for node in nodes if isinstance(node, ast.Call)}
        # A variable may hold an op, whatever its name.
        called = {"" if name in own else name for name in called - inner}
        _names[definition] = _Names(called, {node.id for node in names} - own)
    return _names[definition]
