"""Works out as much of an expression as the arguments and fixed sizes decide."""

from __future__ import annotations

import ast
import builtins
import keyword
import math
import operator
import re
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from typing import Any, Protocol

from opspec.backend.emit.source.signatures import with_keywords
from opspec.backend.emit.source.values import (
    LOAD,
    UNKNOWN,
    Kind,
    Value,
    dotted,
    is_plain,
    is_pure,
    literal,
    variable,
)

Variables = dict[str, Value]
TORCH_NAMES = ("torch", "nn", "F")
_PURE = "abs all any bool divmod float int len max min pow round sum tuple"
PURE_BUILTINS = frozenset(_PURE.split())
_LOOPING = frozenset({"enumerate", "range", "reversed", "zip"})
_LONGEST = 64  # of a tuple that is worked out
_MOST_PASSES = 4096
_LAYER = re.compile(r"(torch\.)?nn\.[A-Z]\w*")
_TENSOR_FUNCTION = re.compile(r"(F|torch|torch\.(fft|linalg|special))\.(?!_|get_)\w+")
_OPERATORS: dict[type, Callable[..., object]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: operator.pow,
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.In: lambda a, b: a in b,
    ast.NotIn: lambda a, b: a not in b,
}
Comprehension = ast.ListComp | ast.SetComp | ast.GeneratorExp | ast.DictComp


class Globals(Protocol):
    """The names that a function does not bind."""

    def has(self, name: str) -> bool: ...

    def reference(self, name: str) -> Value: ...

    def call(self, name: str, args: list[Value], keywords: dict[str, Value]) -> Value | None:
        """A call of a version that is made for these arguments, if there can be one."""


class Folder:
    """`variables` has every local name. `lasting` is what a function defined here may assume."""

    def __init__(self, variables: Variables, lasting: Variables, outside: Globals) -> None:
        self.variables, self.lasting, self.outside = variables, lasting, outside

    def value(self, node: ast.expr) -> Value:
        match node:
            case ast.Constant(fixed):
                return literal(fixed) if is_plain(fixed) else Value(node, kind=Kind.NOT_NONE)
            case ast.Name(name, ast.Load()):
                return self.variables.get(name) or self.outside.reference(name)
            case ast.Attribute(inner, name, ast.Load()):
                base = self.value(inner)
                if dotted(base.node) == "math" and self._is_standard("math") and name == "pi":
                    return Value(node, math.pi, kind=Kind.NOT_NONE)
                return Value(ast.Attribute(base.node, name, LOAD))
            case ast.Tuple(parts, ast.Load()):
                return _tuple(self._spread(parts))
            case ast.List(parts, ast.Load()):
                made = ast.List([item.node for item in self._spread(parts)], LOAD)
                return Value(made, kind=Kind.NOT_NONE)
            case ast.UnaryOp(ast.Not(), operand):
                inner_test = self.test(operand)
                if inner_test.truth is None:
                    return Value(ast.UnaryOp(node.op, inner_test.node), kind=Kind.NOT_NONE)
                return literal(not inner_test.truth)
            case ast.UnaryOp(sign, operand):
                value = self.value(operand)
                return _computed(ast.UnaryOp(sign, value.node), _OPERATORS.get(type(sign)), [value])
            case ast.BinOp(left, sign, right):
                return _binary(self.value(left), sign, self.value(right))
            case ast.BoolOp():
                return self._logic(node, is_test=False)
            case ast.Compare():
                return self._comparison(node)
            case ast.IfExp():
                return self._choice(node)
            case ast.Subscript(inner, index, ast.Load()):
                return _element(self.value(inner), self.value(index))
            case ast.Slice():
                return self._slice(node)
            case ast.Call():
                return self._call(node)
            case ast.Lambda(arguments, body):
                own = {name: variable(name) for name in bound_in([node])}
                inside = Folder(self.lasting | own, self.lasting | own, self.outside)
                return Value(ast.Lambda(self.rebuilt(arguments), inside.value(body).node))
            case ast.ListComp() | ast.SetComp() | ast.GeneratorExp() | ast.DictComp():
                return self._comprehension(node)
        return Value(self.rebuilt(node))

    def test(self, node: ast.expr) -> Value:
        """An expression of which only the truth matters."""
        value = self._logic(node, True) if isinstance(node, ast.BoolOp) else self.value(node)
        can_go = value.is_known or is_pure(value.node)
        return value if can_go else value._replace(items=None)

    def rebuilt(self, node: Any) -> Any:
        """Any part of a tree, with the expressions in it folded."""
        if isinstance(node, list):
            return [self._part(item) for item in node]
        made = type(node)(**{key: self._part(part) for key, part in ast.iter_fields(node)})
        if isinstance(made, ast.arg):
            made.annotation = None
        return made

    def _part(self, node: object) -> object:
        if isinstance(node, ast.expr):
            return self.value(node).node
        return self.rebuilt(node) if isinstance(node, ast.AST | list) else node

    def _is_standard(self, name: str) -> bool:
        return name not in self.variables and not self.outside.has(name)

    def is_torch(self, node: ast.expr) -> bool:
        """Whether a folded expression is a name in torch."""
        root, _, rest = dotted(node).partition(".")
        return bool(rest) and root in TORCH_NAMES and root not in self.variables

    def _spread(self, nodes: Iterable[ast.expr]) -> list[Value]:
        values: list[Value] = []
        for node in nodes:
            if not isinstance(node, ast.Starred):
                values.append(self.value(node))
                continue
            inner = self.value(node.value)
            if inner.is_literal and inner.items is not None:
                values += inner.items
            elif isinstance(inner.known, list) and isinstance(inner.node, ast.List):
                values += literal(tuple(inner.known)).items or ()
            else:
                values.append(Value(ast.Starred(inner.node, LOAD)))
        return values

    def _logic(self, node: ast.BoolOp, is_test: bool) -> Value:
        decisive = isinstance(node.op, ast.Or)
        kept: list[Value] = []
        for part in node.values:
            value = self.test(part) if is_test else self.value(part)
            truth = value.truth if is_test or value.is_known else None
            if truth is decisive:
                if is_test and all(is_pure(earlier.node) for earlier in kept):
                    return literal(decisive)
                kept.append(value)
                break
            if truth is None or (part is node.values[-1] and not (is_test and kept)):
                kept.append(value)
        return kept[0] if len(kept) == 1 else Value(ast.BoolOp(node.op, [v.node for v in kept]))

    def _comparison(self, node: ast.Compare) -> Value:
        values = [self.value(part) for part in (node.left, *node.comparators)]
        answers = list(map(_compared, values, node.ops, values[1:]))
        if None not in answers:
            return literal(all(answers))
        made = ast.Compare(values[0].node, node.ops, [value.node for value in values[1:]])
        return Value(made, kind=Kind.NOT_NONE)

    def _choice(self, node: ast.IfExp) -> Value:
        test = self.test(node.test)
        if test.truth is not None:
            return self.value(node.body if test.truth else node.orelse)
        yes, no = self.value(node.body), self.value(node.orelse)
        if yes.is_literal and no.is_literal and repr(yes.known) == repr(no.known):
            return yes if is_pure(test.node) else Value(ast.IfExp(test.node, yes.node, no.node))
        return Value(ast.IfExp(test.node, yes.node, no.node), kind=min(yes.kind, no.kind))

    def _slice(self, node: ast.Slice) -> Value:
        ends = [
            self.value(end) if end else literal(None) for end in (node.lower, node.upper, node.step)
        ]
        made = ast.Slice(*[None if end.known is None else end.node for end in ends])
        if not all(end.is_known for end in ends):
            return Value(made)
        return Value(made, slice(*[end.known for end in ends]), all(e.is_literal for e in ends))

    def _call(self, node: ast.Call) -> Value:
        args = self._spread(node.args)
        named = [(word.arg, self.value(word.value)) for word in node.keywords]
        keywords = {word: value for word, value in named if word}
        is_spelled = len(keywords) == len(named)
        name = node.func.id if isinstance(node.func, ast.Name) else ""
        can_fit = name and is_spelled and name not in self.variables
        if can_fit and (fitted := self.outside.call(name, args, keywords)):
            return fitted
        owner = self.value(node.func.value) if isinstance(node.func, ast.Attribute) else None
        if owner and isinstance(node.func, ast.Attribute):
            function: ast.expr = ast.Attribute(owner.node, node.func.attr, LOAD)
        else:
            function = self.value(node.func).node
        words = [ast.keyword(word, value.node) for word, value in named]
        made = ast.Call(function, [arg.node for arg in args], words)
        if name and self._is_standard(name):
            return _builtin(name, made, args)
        root, _, rest = dotted(function).partition(".")
        if root == "math" and self._is_standard(root) and not named:
            return _computed(made, getattr(math, rest, None), args)
        if self.is_torch(function) and _LAYER.fullmatch(dotted(function)):
            return Value(with_keywords(made), kind=Kind.NOT_NONE)
        is_tensors = self.is_torch(function) and _TENSOR_FUNCTION.fullmatch(dotted(function))
        if is_tensors or (owner and owner.kind is Kind.TENSOR):
            # Few of these give `None`, and nobody asks those whether they did.
            return Value(made, kind=Kind.TENSOR)
        return Value(made)

    def _comprehension(self, node: Comprehension) -> Value:
        names = bound_in([node])
        own = {name: variable(name) for name in names}
        outer = self.lasting if isinstance(node, ast.GeneratorExp) else self.variables
        made = Folder(outer | own, self.lasting | own, self.outside).rebuilt(node)
        made.generators[0].iter = self.value(node.generators[0].iter).node
        read = {n.id for n in ast.walk(node) if isinstance(n, ast.Name)} - names
        given = {name: outer[name].known for name in read & outer.keys()}
        others = read - given.keys()
        is_closed = others <= PURE_BUILTINS | _LOOPING and all(map(self._is_standard, others))
        is_short = not any(type(v) is int and abs(v) > _MOST_PASSES for v in given.values())
        is_known = is_closed and is_short and all(map(is_plain, given.values()))
        if isinstance(node, ast.ListComp) and is_known:
            result = _run(node, given)
            if isinstance(result, list) and len(result) <= _LONGEST and all(map(is_plain, result)):
                if all(outer[name].is_literal for name in given):
                    made = ast.List([literal(item).node for item in result], LOAD)
                return Value(made, result, kind=Kind.NOT_NONE)
        return Value(made, kind=Kind.NOT_NONE)


def bound_in(nodes: Iterable[ast.AST]) -> set[str]:
    """The names that are bound in these trees, but not those of the scopes that they hold."""
    names: set[str] = set()
    stack = [(node, isinstance(node, ast.expr)) for node in nodes]
    while stack:
        node, is_scope = stack.pop()
        match node:
            case ast.Name(name, ast.Store() | ast.Del()) | ast.arg(name):
                names.add(name)
            case ast.alias(name, asname):
                names.add(asname or name.partition(".")[0])
            case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.ClassDef():
                names.add(node.name)
                continue
            case ast.Lambda() if not is_scope:
                continue
            case ast.ExceptHandler(name=str(name)) | ast.MatchAs(name=str(name)):
                names.add(name)
            case ast.MatchStar(str(name)) | ast.MatchMapping(rest=str(name)):
                names.add(name)
        if isinstance(node, Comprehension) and not is_scope:
            names |= {n.target.id for n in ast.walk(node) if isinstance(n, ast.NamedExpr)}
        else:
            stack += [(child, False) for child in ast.iter_child_nodes(node)]
    return names


def _run(node: ast.expr, names: Mapping[str, object]) -> Any:
    with suppress(Exception):
        return eval(ast.unparse(node), dict(names))
    return UNKNOWN


def _has_stars(values: Iterable[Value]) -> bool:
    return any(isinstance(value.node, ast.Starred) for value in values)


def _tuple(items: list[Value]) -> Value:
    if all(item.is_literal and is_plain(item.known) for item in items):
        return literal(tuple([item.known for item in items]))
    node = ast.Tuple([item.node for item in items], LOAD)
    if _has_stars(items):
        return Value(node, kind=Kind.NOT_NONE)
    known = tuple([item.known for item in items])
    return Value(node, known if is_plain(known) else UNKNOWN, False, Kind.NOT_NONE, tuple(items))


def _computed(node: ast.expr, function: Callable[..., object] | None, parts: list[Value]) -> Value:
    """A formula stays as it is written if it has a name in it, or would give a fraction."""
    kind = max([Kind.NOT_NONE, *(part.kind for part in parts)])
    if function and all(part.is_known for part in parts) and not _is_costly(function, parts):
        with suppress(Exception):
            result = function(*[part.known for part in parts])
            if is_plain(result) and not (isinstance(result, tuple) and len(result) > _LONGEST):
                is_short = not isinstance(result, float) or len(repr(result)) < 8
                if isinstance(result, bool) or (is_short and all(p.is_literal for p in parts)):
                    return literal(result)
                return Value(node, result, kind=kind)
    return Value(node, kind=kind)


def _is_costly(function: Callable[..., object], parts: list[Value]) -> bool:
    """A network's numbers must not make writing its source slow."""
    is_large = [type(part.known) is int and part.known > _LONGEST for part in parts]
    if function is operator.mul:
        return any(is_large) and any(isinstance(p.known, tuple | list | str) for p in parts)
    grows = function in (operator.pow, pow, math.factorial, math.comb, math.perm)
    return grows and any(is_large[-1:])


def _binary(left: Value, sign: ast.operator, right: Value) -> Value:
    a, b = left.node, right.node
    if isinstance(sign, ast.Add) and isinstance(a, ast.Tuple) and isinstance(b, ast.Tuple):
        if left.items is not None and right.items is not None:
            return _tuple([*left.items, *right.items])
    elif isinstance(sign, ast.Mult) and isinstance(a, ast.List) and right.is_literal:
        is_short = _is_constant(a) and right.known in range(9)
        repeated = _run(ast.BinOp(a, sign, b), {}) if is_short else None
        if isinstance(repeated, list) and len(repeated) <= 8 and all(map(is_plain, repeated)):
            made = ast.List([literal(item).node for item in repeated], LOAD)
            return Value(made, repeated, kind=Kind.NOT_NONE)
    return _computed(ast.BinOp(a, sign, b), _OPERATORS.get(type(sign)), [left, right])


def _is_constant(node: ast.List) -> bool:
    return all(isinstance(item, ast.Constant) for item in node.elts)


def _compared(left: Value, sign: ast.cmpop, right: Value) -> bool | None:
    if isinstance(sign, ast.Is | ast.IsNot):
        if left.is_known and right.is_known and isinstance(right.known, bool | None):
            return (left.known is right.known) is isinstance(sign, ast.Is)
        if right.known is None and left.kind and is_pure(left.node):
            return isinstance(sign, ast.IsNot)
    elif left.is_known and right.is_known:
        with suppress(Exception):
            return bool(_OPERATORS[type(sign)](left.known, right.known))
    return None


def _element(base: Value, index: Value) -> Value:
    node = ast.Subscript(base.node, index.node, LOAD)
    if base.items is not None and type(at := index.known) is int and not base.is_literal:
        # A choice from a written tuple is made now, even by a parameter: it may pick a class.
        can_pick = index.is_literal or isinstance(base.node, ast.Tuple)
        if can_pick and -len(base.items) <= at < len(base.items) and is_pure(base.node):
            return base.items[at]
    if base.is_known:
        found = _computed(node, operator.getitem, [base, index])
        return found if found.is_known else Value(node)
    return Value(node, kind=Kind.TENSOR if base.kind is Kind.TENSOR else Kind.ANYTHING)


def _builtin(name: str, call: ast.Call, args: list[Value]) -> Value:
    if name == "zip" and not call.keywords and (len(args) > 1 or _has_stars(args)):
        call.keywords = [ast.keyword("strict", ast.Constant(False))]
    if call.keywords or _has_stars(args):
        return Value(call)
    if name == "len" and len(args) == 1:
        (arg,) = args
        if isinstance(arg.known, tuple):
            return literal(len(arg.known))
        if arg.items is not None and is_pure(arg.node):
            return literal(len(arg.items))
    if name == "getattr" and len(args) == 2 and isinstance(word := args[1].known, str):
        is_name = word.isascii() and word.isidentifier() and not keyword.iskeyword(word)
        if is_name and not word.startswith("__"):
            return Value(ast.Attribute(args[0].node, word, LOAD))
    if name in PURE_BUILTINS:
        found = _computed(call, getattr(builtins, name), args)
        return found if found.is_known else Value(call)
    return Value(call)
