"""The ops that `+`, `-`, `*`, `/`, `@` and indexing stand for: the only op names in the engine."""

from __future__ import annotations

import ast
from typing import TypeAlias

from opspec.frontend.calls.builder import Builder
from opspec.frontend.values import Tensor, TextError
from opspec.spec.format.arguments import brief
from opspec.spec.registry import builtin

# An op's name, and its arguments by keyword.
Spelling: TypeAlias = tuple[str, dict[str, object]]
Sign: TypeAlias = ast.operator | ast.cmpop

_BETWEEN_TENSORS: dict[type[ast.AST], str] = {
    ast.Add: "add",
    ast.Sub: "sub",
    ast.Mult: "mul",
    ast.Div: "div",
    ast.MatMult: "matmul",
}
_TIMES_NUMBER, _PICK_ONE, _PICK_RANGE, _NEW_AXIS = "scale", "select", "narrow", "unsqueeze"


def binary(builder: Builder, node: ast.AST, sign: Sign, a: object, b: object) -> Tensor:
    """The result of an operator or a comparison with at least one tensor."""
    tensors = [side for side in (a, b) if isinstance(side, Tensor)]
    return _call(builder, node, _binary_op(node, sign, a, b), tensors)


def unary(builder: Builder, node: ast.UnaryOp, tensor: Tensor) -> Tensor:
    if isinstance(node.op, ast.Invert):
        raise TextError("E_SYNTAX", node, "`~` is not part of the network language")
    is_plus = isinstance(node.op, ast.UAdd)
    return tensor if is_plus else binary(builder, node, ast.Mult(), tensor, -1)


def index(builder: Builder, node: ast.AST, tensor: Tensor, entries: object) -> Tensor:
    for spelling in _indexing(node, entries):
        tensor = _call(builder, node, spelling, [tensor])
    return tensor


def _call(builder: Builder, node: ast.AST, spelling: Spelling, tensors: list[Tensor]) -> Tensor:
    name, arguments = spelling
    named = {keyword: (value, node) for keyword, value in arguments.items()}
    result = builder.call(builtin(name), node, tensors, [], named)
    assert isinstance(result, Tensor)
    return result


def _binary_op(node: ast.AST, sign: Sign, a: object, b: object) -> Spelling:
    if isinstance(sign, ast.cmpop):
        raise TextError("E_SYNTAX", node, "only constants can be compared, not tensors")
    if isinstance(a, Tensor) and isinstance(b, Tensor):
        if type(sign) not in _BETWEEN_TENSORS:
            raise TextError("E_SYNTAX", node, "tensors take only the operators +, -, *, / and @")
        return _BETWEEN_TENSORS[type(sign)], {}
    number = b if isinstance(a, Tensor) else a
    if isinstance(number, int | float) and not isinstance(number, bool):
        if isinstance(sign, ast.Mult):
            return _TIMES_NUMBER, {"factor": number}
        if isinstance(sign, ast.Div) and number is b and number:
            return _TIMES_NUMBER, {"factor": 1 / number}
    raise TextError(
        "E_ARGUMENT",
        node,
        f"this operator cannot combine a tensor with {brief(number)}",
        "a tensor can be multiplied or divided by a number; otherwise both sides are tensors",
    )


def _indexing(node: ast.AST, index: object) -> list[Spelling]:
    """The ops for `h[:, 0]`, `h[..., 1:]` and the like, in the order to apply them."""
    entries = index if isinstance(index, tuple) else (index,)
    if entries.count(...) > 1:
        raise TextError("E_SYNTAX", node, "an index has at most one `...`")
    split = entries.index(...) if ... in entries else len(entries)
    spellings: list[Spelling] = []
    for run, axis, step in ((entries[:split], 0, 1), (entries[:split:-1], -1, -1)):
        for entry in run:
            if type(entry) is int:
                spellings.append((_PICK_ONE, {"dim": axis, "index": entry}))
                continue
            if entry is None:
                spellings.append((_NEW_AXIS, {"dim": axis}))
            elif not isinstance(entry, slice) or entry.step not in (None, 1):
                message = "an index takes whole numbers, None, `...` and slices without a step"
                raise TextError("E_ARGUMENT", node, message)
            elif entry.start is not None or entry.stop is not None:
                ends = {"start": entry.start or 0, "stop": entry.stop}
                spellings.append((_PICK_RANGE, {"dim": axis, **ends}))
            axis += step
    return spellings
