"""Prints an expression. Unlike `ast.unparse`, it keeps a division inside a product bracketed."""

from __future__ import annotations

import ast

ARITHMETIC: dict[type[ast.AST], str] = {
    ast.Add: "+",
    ast.Sub: "-",
    ast.Mult: "*",
    ast.Div: "/",
    ast.FloorDiv: "//",
    ast.Mod: "%",
    ast.Pow: "**",
}
SIGNS: dict[type[ast.AST], str] = {
    ast.Eq: "==",
    ast.NotEq: "!=",
    ast.GtE: ">=",
    ast.Gt: ">",
    ast.LtE: "<=",
    ast.Lt: "<",
    ast.In: "in",
    ast.NotIn: "not in",
    ast.Is: "is",
    ast.IsNot: "is not",
}
_CHOICE, _OR, _AND, _NOT, _COMPARE, _SUM, _QUOTIENT, _PRODUCT, _MINUS, _POWER, _ATOM = range(11)
# For each operator: how tightly it binds, and how tightly its left and right operands must.
_BINDING = {
    "+": (_SUM, _SUM, _QUOTIENT),
    "-": (_SUM, _SUM, _QUOTIENT),
    "*": (_PRODUCT, _PRODUCT, _MINUS),
    "**": (_POWER, _ATOM, _MINUS),
} | dict.fromkeys(("/", "//", "%"), (_QUOTIENT, _PRODUCT, _MINUS))


def unparse(node: ast.expr | None, needed: int = _CHOICE) -> str:
    text, binding = _print(node)
    return text if binding >= needed else f"({text})"


def _print(node: ast.expr | None) -> tuple[str, int]:
    match node:
        case None:
            return "", _ATOM
        case ast.Name(name):
            return name, _ATOM
        case ast.BinOp(left, operator, right):
            sign = ARITHMETIC[type(operator)]
            own, before, after = _BINDING[sign]
            return f"{unparse(left, before)} {sign} {unparse(right, after)}", own
        case ast.UnaryOp(ast.Not(), operand):
            return f"not {unparse(operand, _NOT)}", _NOT
        case ast.UnaryOp(_, operand):
            return f"-{unparse(operand, _MINUS)}", _MINUS
        case ast.BoolOp(operator, values):
            word, own = (" and ", _AND) if isinstance(operator, ast.And) else (" or ", _OR)
            return word.join(unparse(value, own + 1) for value in values), own
        case ast.Compare(left, operators, rights):
            pairs = zip(operators, rights, strict=True)
            rest = "".join(f" {SIGNS[type(sign)]} {unparse(right, _SUM)}" for sign, right in pairs)
            return unparse(left, _SUM) + rest, _COMPARE
        case ast.IfExp(test, then, otherwise):
            return (
                f"{unparse(then, _OR)} if {unparse(test, _OR)} else {unparse(otherwise)}",
                _CHOICE,
            )
        case ast.Call(function, arguments, keywords):
            parts = [*map(unparse, arguments), *(f"{k.arg}={unparse(k.value)}" for k in keywords)]
            return f"{unparse(function)}({', '.join(parts)})", _ATOM
        case ast.List(items) | ast.Tuple(items):
            return f"[{', '.join(map(unparse, items))}]", _ATOM
        case ast.Starred(value):
            return f"*{unparse(value, _SUM)}", _ATOM
        case ast.Subscript(value, index):
            return f"{unparse(value, _ATOM)}[{unparse(index)}]", _ATOM
        case ast.Slice(lower, upper, step):
            return f"{unparse(lower)}:{unparse(upper)}" + (
                f":{unparse(step)}" if step else ""
            ), _ATOM
    return ast.unparse(node), _ATOM
