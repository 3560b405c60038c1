"""The ops that operators, comparisons and indexing stand for: the only op names in the engine."""

from __future__ import annotations

import ast
from typing import TypeAlias

from opspec.frontend.calls.builder import Builder
from opspec.frontend.measures import Measured, formula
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
    ast.FloorDiv: "floor_divide",
    ast.Mod: "remainder",
    ast.Pow: "pow",
    ast.MatMult: "matmul",
    ast.BitAnd: "logical_and",
    ast.BitOr: "logical_or",
    ast.BitXor: "logical_xor",
    ast.Eq: "eq",
    ast.NotEq: "ne",
    ast.Lt: "lt",
    ast.LtE: "le",
    ast.Gt: "gt",
    ast.GtE: "ge",
}
# `0 < h` is `h > 0`.
_MIRRORED: dict[type[ast.AST], type[ast.AST]] = {
    ast.Lt: ast.Gt,
    ast.LtE: ast.GtE,
    ast.Gt: ast.Lt,
    ast.GtE: ast.LtE,
}
_TIMES_NUMBER, _PLUS_NUMBER, _NUMBER_MINUS, _NUMBER_OVER = "scale", "shift", "rsub", "rdiv"
_PICK_ONE, _PICK_RANGE, _PICK_STEPS, _NEW_AXIS = "select", "narrow", "strided_slice", "unsqueeze"
INVERT, _UNCHANGED = "logical_not", "identity"


def binary(builder: Builder, node: ast.AST, sign: Sign, a: object, b: object) -> Tensor:
    """The result of an operator or a comparison with at least one tensor."""
    tensors = [side for side in (a, b) if isinstance(side, Tensor)]
    return _call(builder, node, binary_op(node, sign, a, b), tensors)


def unary(builder: Builder, node: ast.UnaryOp, tensor: Tensor) -> Tensor:
    if isinstance(node.op, ast.Invert):
        return _call(builder, node, (INVERT, {}), [tensor])
    is_plus = isinstance(node.op, ast.UAdd)
    return tensor if is_plus else binary(builder, node, ast.Mult(), tensor, -1)


def passed_on(builder: Builder, node: ast.AST, tensor: Tensor) -> Tensor:
    return _call(builder, node, (_UNCHANGED, {}), [tensor])


def index(builder: Builder, node: ast.AST, tensor: Tensor, entries: object) -> Tensor:
    for spelling in indexing(node, entries):
        tensor = _call(builder, node, spelling, [tensor])
    return tensor


def _call(builder: Builder, node: ast.AST, spelling: Spelling, tensors: list[Tensor]) -> Tensor:
    name, arguments = spelling
    named = {keyword: (value, node) for keyword, value in arguments.items()}
    result = builder.call(builtin(name), node, tensors, [], named)
    assert isinstance(result, Tensor)
    return result


def binary_op(node: ast.AST, sign: Sign, a: object, b: object) -> Spelling:
    if type(sign) not in _BETWEEN_TENSORS:
        signs = "+ - * / // % ** @ & | ^ == != < <= > >="
        raise TextError("E_SYNTAX", node, f"tensors take only the operators {signs}")
    if isinstance(a, Tensor) and isinstance(b, Tensor):
        return _BETWEEN_TENSORS[type(sign)], {}
    is_first = isinstance(b, Tensor)
    other = a if is_first else b
    is_number = isinstance(other, int | float | Measured) and not isinstance(other, bool)
    if is_number and not isinstance(sign, ast.MatMult | ast.BitAnd | ast.BitOr | ast.BitXor):
        assert isinstance(other, int | float | Measured)
        return _with_number(node, sign, other, is_first)
    message = f"this operator cannot combine a tensor with {brief(other)}"
    raise TextError("E_ARGUMENT", node, message, _instead(sign, other))


def _with_number(node: ast.AST, sign: Sign, number: float | Measured, is_first: bool) -> Spelling:
    kind = type(sign)
    match sign:
        case ast.Add():
            return _PLUS_NUMBER, {"offset": number}
        case ast.Sub() if is_first:
            return _NUMBER_MINUS, {"other": number}
        case ast.Sub() if isinstance(number, Measured):
            return _PLUS_NUMBER, {"offset": formula(node, ast.Mult(), number, -1)}
        case ast.Div() if isinstance(number, Measured):
            return _NUMBER_OVER, {"other": number, "reverse": not is_first}
        case ast.Sub() if not isinstance(number, Measured):
            return _PLUS_NUMBER, {"offset": -number}
        case ast.Mult():
            return _TIMES_NUMBER, {"factor": number}
        case ast.Div() if is_first:
            return _NUMBER_OVER, {"other": number}
        case ast.Div() | ast.FloorDiv() | ast.Mod() if number == 0 and not is_first:
            raise TextError("E_ARGUMENT", node, "a tensor cannot be divided by 0")
        case ast.Div() if not isinstance(number, Measured):
            return _TIMES_NUMBER, {"factor": 1 / number}
        case ast.FloorDiv() | ast.Mod():
            return _BETWEEN_TENSORS[kind], {"other": number, "reverse": is_first}
        case ast.Pow():
            return _BETWEEN_TENSORS[kind], {"exponent": number, "reverse": is_first}
    return _BETWEEN_TENSORS[_MIRRORED.get(kind, kind) if is_first else kind], {"other": number}


def _instead(sign: Sign, other: object) -> str:
    """What to write where a tensor meets a value that the operator does not take."""
    if isinstance(sign, ast.BitAnd | ast.BitOr | ast.BitXor):
        return "both sides are masks; a comparison needs brackets, as in `(x > 0) & keep`"
    if isinstance(sign, ast.MatMult):
        return "both sides of `@` are tensors; to multiply by a number, write `*`"
    if isinstance(sign, ast.Eq | ast.NotEq) and other is None:
        return "a spec's body tests an optional input with `is None`; a network passes it to an op"
    if isinstance(sign, ast.Eq | ast.NotEq) and isinstance(other, bool):
        return "write the mask itself, or `~mask` for its opposite"
    return "the other side must be a tensor or a number"


def indexing(node: ast.AST, index: object) -> list[Spelling]:
    """The ops for `h[:, 0]`, `h[..., 1:]` and the like, in the order to apply them."""
    entries = index if isinstance(index, tuple) else (index,)
    if entries.count(...) > 1:
        raise TextError("E_SYNTAX", node, "an index has at most one `...`")
    split = entries.index(...) if ... in entries else len(entries)
    spellings: list[Spelling] = []
    for run, axis, step in ((entries[:split], 0, 1), (entries[:split:-1], -1, -1)):
        for entry in run:
            if type(entry) is int or isinstance(entry, Measured):
                spellings.append((_PICK_ONE, {"dim": axis, "index": entry}))
                continue
            if entry is None:
                spellings.append((_NEW_AXIS, {"dim": axis}))
            elif not isinstance(entry, slice):
                message = "an index takes whole numbers, None, `...` and slices"
                raise TextError("E_ARGUMENT", node, message)
            else:
                spellings += _slicing(node, axis, entry)
            axis += step
    return spellings


def _slicing(node: ast.AST, axis: int, entry: slice) -> list[Spelling]:
    """No op at all for a whole axis."""
    ends = {"dim": axis, "start": entry.start or 0, "stop": entry.stop}
    if entry.step in (None, 1):
        return [] if entry.start is None and entry.stop is None else [(_PICK_RANGE, ends)]
    if isinstance(entry.step, int) and entry.step < 1:
        message = f"a slice's step must be 1 or more, as in torch, not {brief(entry.step)}"
        raise TextError("E_ARGUMENT", node, message)
    return [(_PICK_STEPS, {**ends, "step": entry.step})]
