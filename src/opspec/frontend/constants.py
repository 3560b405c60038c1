"""Arithmetic, comparisons and functions on a network's constants, within fixed limits."""

from __future__ import annotations

import ast
import math
import operator
from collections.abc import Callable
from typing import Any, TypeVar

from opspec.base.limits import MAX_BITS, MAX_DEPTH, MAX_ITEMS, MAX_STEPS
from opspec.frontend.values import Broken, FollowOnError, LimitError, Tensor, TextError, whole
from opspec.spec.format.arguments import brief


def _divide(a: float, b: float) -> float:
    return a // b if type(a) is int and type(b) is int and a % b == 0 else a / b


_OPERATORS: dict[type[ast.AST], Callable[[Any, Any], object]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: _divide,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: operator.pow,
}
_COMPARISONS: dict[type[ast.AST], Callable[[Any, Any], object]] = {
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.Is: operator.is_,
    ast.IsNot: operator.is_not,
    ast.In: lambda item, items: item in items,
    ast.NotIn: lambda item, items: item not in items,
}
FUNCTIONS: dict[str, Callable[..., object]] = {
    "range": range,
    "len": len,
    "min": min,
    "max": max,
    "abs": abs,
    "int": lambda number: int(+number),
    "float": lambda number: float(+number),
    "round": lambda number, digits=None: round(number, digits and max(-40, digits)),
    "ceil": math.ceil,
    "floor": math.floor,
    "sqrt": math.sqrt,
    "list": tuple,
    "tuple": tuple,
    "enumerate": enumerate,
    "reversed": reversed,
    "zip": lambda *lists: zip(*lists, strict=True),
}
_SIZED = frozenset({tuple, str, dict})
_PYTHON_ERRORS = (TypeError, ValueError, ArithmeticError, LookupError)

Constant = TypeVar("Constant")


class Constants:
    """Computes constants, and counts the steps that unfolding takes."""

    def __init__(self) -> None:
        self.steps = 0

    def spend(self, node: ast.AST, steps: int) -> None:
        self.steps += steps
        if self.steps > MAX_STEPS:
            raise LimitError(node, f"unfolding the network takes more than {MAX_STEPS:,} steps")

    def bounded(self, node: ast.AST, value: Constant, depth: int = 0) -> Constant:
        """`value`, once it is known to be small. Each item costs a step, however it is shared."""
        if isinstance(value, int):
            if value.bit_length() > MAX_BITS:
                raise LimitError(node, f"a constant has more than {MAX_BITS} bits")
        elif isinstance(value, tuple | str | dict):
            if len(value) > MAX_ITEMS:
                raise LimitError(node, f"a constant has more than {MAX_ITEMS:,} items")
            if depth > MAX_DEPTH:
                raise LimitError(node, f"a constant is nested more than {MAX_DEPTH} deep")
            self.spend(node, len(value) // (64 if isinstance(value, str) else 4) + 1)
            if not isinstance(value, str):
                for item in value.values() if isinstance(value, dict) else value:
                    if type(item) in _SIZED and (type(item) is not str or len(item) > 64):
                        self.bounded(node, item, depth + 1)
        return value

    def arithmetic(self, node: ast.AST, sign: ast.operator, a: object, b: object) -> object:
        kind = type(sign)
        if kind not in _OPERATORS or (isinstance(a, str) and kind is ast.Mod):
            raise TextError("E_SYNTAX", node, "this operator does not work on constants")
        if kind is ast.Pow and isinstance(a, int) and isinstance(b, int):
            if abs(a) > 1 and b > MAX_BITS:
                raise LimitError(node, f"a constant has more than {MAX_BITS} bits")
        elif kind is ast.Mult:
            for items, times in ((a, b), (b, a)):
                if not (isinstance(items, tuple | str) and isinstance(times, int | float)):
                    continue
                if len(items) * times > MAX_ITEMS:
                    raise LimitError(node, f"a constant has more than {MAX_ITEMS:,} items")
        result = self.apply(node, _OPERATORS[kind], a, b)
        if isinstance(result, complex):
            raise TextError("E_ARGUMENT", node, "the result is not a real number")
        return result

    def compare(self, node: ast.AST, sign: ast.cmpop, a: object, b: object) -> bool:
        same_kind = type(a) is type(b) and (type(a) is int or (type(a) is str and len(a) < 64))
        if same_kind and isinstance(sign, ast.Eq | ast.NotEq | ast.Lt | ast.Gt):
            return bool(_COMPARISONS[type(sign)](a, b))
        identity = isinstance(sign, ast.Is | ast.IsNot)
        if identity and a is not None and b is not None:
            raise TextError("E_SYNTAX", node, "`is` compares only with None", "use `==`")
        if not identity and (type(a) is Tensor or type(b) is Tensor):
            message = "comparisons of tensors cannot be chained"
            raise TextError("E_SYNTAX", node, message, "write `(a < b) & (b < c)`")
        return bool(self.apply(node, _COMPARISONS[type(sign)], a, b))

    def apply(self, node: ast.AST, function: Callable[..., object], *operands: object) -> object:
        for operand in operands:
            if type(operand) is Broken:
                raise FollowOnError
            if isinstance(operand, tuple | str):
                self.bounded(node, operand)
        try:
            try:
                result = function(*operands)
            except TypeError:
                result = function(*map(whole, operands))
            if isinstance(result, range) and result[MAX_ITEMS : MAX_ITEMS + 1]:
                raise LimitError(node, f"a range has more than {MAX_ITEMS:,} items")
            if isinstance(result, range | enumerate | zip | reversed):
                result = tuple(result)
        except OverflowError:
            raise LimitError(node, "a constant is too large") from None
        except _PYTHON_ERRORS as caught:
            shown = " and ".join(map(brief, operands)) or "nothing"
            raise TextError(
                "E_ARGUMENT", node, f"cannot compute this from {shown}: {caught}"
            ) from None
        return self.bounded(node, result)
