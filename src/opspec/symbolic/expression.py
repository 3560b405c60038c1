"""A spec's expressions: a checked subset of Python's, compiled once to run on symbolic sizes."""

from __future__ import annotations

import ast
import warnings
from collections.abc import Iterable, Mapping
from functools import cached_property, lru_cache
from types import CodeType
from typing import Any

from attrs import field, frozen

from opspec.base.diagnostics import did_you_mean
from opspec.symbolic.condition import Truth, negate
from opspec.symbolic.functions import COMPARISONS, FUNCTIONS, SCOPED_FUNCTIONS
from opspec.symbolic.pack import Pack, subscript
from opspec.symbolic.scope import Scope, truth
from opspec.symbolic.unparse import ARITHMETIC, SIGNS, unparse

# The file name to parse under. Python's own warnings about users' text would only confuse.
QUIET = "<opspec>"
warnings.filterwarnings("ignore", module=QUIET)

_NODES: tuple[type[ast.AST], ...] = (
    *(ast.Name, ast.Constant, ast.BinOp, ast.UnaryOp, ast.BoolOp, ast.Compare, ast.IfExp),
    *(ast.Call, ast.keyword, ast.List, ast.Tuple, ast.Starred, ast.Subscript, ast.Slice),
    *(ast.Load, ast.And, ast.Or, ast.Not, ast.USub),
    *ARITHMETIC,
    *SIGNS,
)

_BUILTINS: dict[str, object] = {
    "_pack": Pack,
    "_subscript": subscript,
    "_slice": slice,
    "_not": lambda value: negate(truth(value)),
    **{f"_{kind.__name__}": COMPARISONS[sign] for kind, sign in SIGNS.items()},
    **{f"_call_{name}": function for name, function in (FUNCTIONS | SCOPED_FUNCTIONS).items()},
}


class NotationError(ValueError):
    """Text that is not a valid expression or pattern."""

    def __init__(self, message: str, *helps: str) -> None:
        super().__init__(message)
        self.helps = helps


@frozen(slots=False, eq=False)
class Expression:
    """A parsed expression. `str()` prints it; `parse(str(e)) == e`."""

    tree: ast.expr = field(repr=False)
    names: frozenset[str]

    @staticmethod
    @lru_cache(maxsize=4096)
    def parse(text: str) -> Expression:
        try:
            tree = ast.parse(f"({text.strip()}\n)", QUIET, "eval").body
        except (SyntaxError, ValueError, RecursionError, MemoryError) as caught:
            reason = getattr(caught, "msg", "it is nested too deeply")
            helps = ["write `==` to compare"] if "=" in text and "==" not in text else []
            raise NotationError(f"cannot read `{text.strip()}`: {reason}", *helps) from None
        if not text.strip():
            raise NotationError("the expression is empty")
        return Expression.of(tree)

    @staticmethod
    def of(tree: ast.expr) -> Expression:
        names, functions = set(), set()
        for node in nodes(tree):
            if not isinstance(node, _NODES):
                what = ast.unparse(node) or type(node).__name__
                raise NotationError(f"`{what}` is not part of the expression language")
            if isinstance(node, ast.Call):
                _check_function(node.func)
                functions.add(node.func)
            elif isinstance(node, ast.Name) and node not in functions:
                names.add(node.id)
        return Expression(tree, frozenset(names))

    @cached_property
    def code(self) -> CodeType:
        """Run it with `eval(code, environment(scope) | values)`."""
        return compile(_lower(self.tree), "<relation>", "eval")

    def evaluate(self, env: dict[str, object]) -> Any:
        return eval(self.code, env)

    @cached_property
    def name(self) -> str | None:
        """The name that this expression is, if it is nothing more."""
        return self.tree.id if isinstance(self.tree, ast.Name) else None

    @cached_property
    def sides(self) -> tuple[Expression, Expression] | None:
        """Both sides, if this is one equation."""
        match self.tree:
            case ast.Compare(left, [ast.Eq()], [right]):
                return Expression.of(left), Expression.of(right)
        return None

    @property
    def measured(self) -> str | None:
        """`S`, if this is `len(S)`."""
        match self.tree:
            case ast.Call(ast.Name("len"), [ast.Name(name)]):
                return name
        return None

    @property
    def divisions(self) -> list[tuple[str, str]]:
        """Each exact division, as the texts of its divisor and its dividend, left to right."""
        found = [
            node
            for node in nodes(self.tree)
            if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Div)
        ]
        found.sort(key=lambda node: (node.lineno, node.col_offset))
        return [(unparse(node.right), unparse(node.left)) for node in found]

    @cached_property
    def text(self) -> str:
        return unparse(self.tree)

    def __str__(self) -> str:
        return self.text

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Expression) and self.text == other.text

    def __hash__(self) -> int:
        return hash(self.text)

    def __reduce__(self) -> tuple[object, ...]:
        return Expression.parse, (self.text,)


def nodes(tree: ast.AST) -> list[ast.AST]:
    """What `ast.walk` gives, several times sooner: loading specs is most of a command's work."""
    found = [tree]
    for node in found:
        # Not its `__dict__`: pyflakes leaves a parent there, even on nodes that all trees share.
        for name in node._fields:
            value = getattr(node, name, None)
            if isinstance(value, ast.AST):
                found.append(value)
            elif type(value) is list:
                found += [item for item in value if isinstance(item, ast.AST)]
    return found


def environment(scope: Scope) -> dict[str, Any]:
    """An empty namespace for expressions, which record their needs in `scope`."""
    return {"__builtins__": _BUILTINS, "_scope": scope}


def namespace(values: Mapping[str, object]) -> dict[str, object]:
    """One that holds `values`, for expressions whose needs nobody collects."""
    return {**values, **environment(Scope())}


def applies(when: Expression | None, env: dict[str, object]) -> Truth:
    """Whether an entry's `when` holds in a namespace. It is open if it depends on an open size."""
    return True if when is None else truth(eval(when.code, env))


def escape(text: str) -> str:
    """Text that a need's template shows as it is."""
    return text.replace("{", "{{").replace("}", "}}")


def _check_function(function: ast.expr) -> None:
    known = FUNCTIONS | SCOPED_FUNCTIONS
    name = ast.unparse(function)
    if name not in known:
        helps = did_you_mean(name, known) or (f"the functions are {', '.join(sorted(known))}",)
        raise NotationError(f"`{name}` is not a function", *helps)


def _lower(node: ast.expr | None) -> str:
    """Python source for `node`, in which whatever may meet an open size is a call."""
    match node:
        case None:
            return "None"
        case ast.Name(name):
            return name
        case ast.BinOp(left, ast.Div(), right):
            divisor = (
                "{0}" if isinstance(right, ast.Constant) else f"{escape(unparse(right))} ({{0}})"
            )
            template = f"{divisor} must divide {escape(unparse(left))} ({{1}})"
            return f"_scope.divide({_lower(left)}, {_lower(right)}, {template!r})"
        case ast.BinOp(left, operator, right):
            return f"({_lower(left)} {ARITHMETIC[type(operator)]} {_lower(right)})"
        case ast.UnaryOp(operator, operand):
            return f"{'_not' if isinstance(operator, ast.Not) else '-'}({_lower(operand)})"
        case ast.BoolOp(operator, values):
            return _chain(
                "both" if isinstance(operator, ast.And) else "either", map(_lower, values)
            )
        case ast.Compare(left, operators, rights):
            operands = [_lower(operand) for operand in (left, *rights)]
            pairs = zip(operators, operands, operands[1:], strict=False)
            return _chain("both", [f"_{type(sign).__name__}({a}, {b})" for sign, a, b in pairs])
        case ast.IfExp(test, then, otherwise):
            branches = f"lambda: {_lower(then)}, lambda: {_lower(otherwise)}"
            return f"_scope.branch({_lower(test)}, {branches})"
        case ast.Call(ast.Name(name), arguments, keywords):
            parts = ["_scope"] if name in SCOPED_FUNCTIONS else []
            parts += map(_lower, arguments)
            parts += [f"{keyword.arg}={_lower(keyword.value)}" for keyword in keywords]
            return f"_call_{name}({', '.join(parts)})"
        case ast.List(items) | ast.Tuple(items):
            return f"_pack([{', '.join(map(_lower, items))}])"
        case ast.Starred(value):
            return f"*{_lower(value)}"
        case ast.Subscript(value, index):
            return f"_subscript({_lower(value)}, {_lower(index)})"
        case ast.Slice(lower, upper, step):
            return f"_slice({_lower(lower)}, {_lower(upper)}, {_lower(step)})"
    return ast.unparse(node)


def _chain(method: str, operands: Iterable[str]) -> str:
    text, *rest = operands
    for operand in rest:
        text = f"_scope.{method}({text}, lambda: {operand})"
    return text
