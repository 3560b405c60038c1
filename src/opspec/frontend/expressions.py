"""Evaluates a network's expressions: constants are computed, and tensors add calls."""

from __future__ import annotations

import ast
import operator
from collections.abc import Callable, Generator
from contextlib import closing
from typing import Protocol

from opspec.base.limits import MAX_STEPS
from opspec.frontend import measures
from opspec.frontend.calls import operators
from opspec.frontend.calls.binding import Given, not_called
from opspec.frontend.calls.builder import Builder
from opspec.frontend.calls.dispatch import Dispatcher
from opspec.frontend.calls.options import INITIALIZERS
from opspec.frontend.calls.unknown_names import unknown_variable
from opspec.frontend.constants import FUNCTIONS, Constants
from opspec.frontend.measures import Axes, Measured, SpecValue
from opspec.frontend.values import (
    LEFT_OUT,
    OPTIONAL_HELP,
    Broken,
    Callee,
    FollowOnError,
    Operation,
    Tensor,
    TextError,
    Unusable,
    Variables,
    tensors_in,
    whole,
)
from opspec.spec.format.arguments import brief

_PLAIN = frozenset({int, float, str, bool, type(None), type(...)})
_QUICK = frozenset({int, float, str, bool, Tensor})


class Statements(Protocol):
    """What expressions need of the part that runs statements."""

    def call_block(
        self, callee: Callee, site: ast.Call, values: list[Given], named: dict[str, Given]
    ) -> object: ...

    def iterations(self, loop: ast.For) -> Generator[None]: ...


class Evaluator:
    def __init__(self, builder: Builder, variables: Variables, statements: Statements) -> None:
        self.builder, self.variables, self.statements = builder, variables, statements
        self.constants = Constants()
        self.dispatcher = Dispatcher(builder, self.constants)
        self._refused: set[ast.AST] = set()
        self._loops: dict[ast.comprehension, ast.For] = {}

    def value(self, node: ast.expr) -> object:
        """The expression's value. A mistake is reported, and gives a `Broken`."""
        if type(node) is ast.Constant and type(node.value) in _PLAIN:
            return node.value
        if type(node) is ast.Name:
            found = self.variables.get(node.id)
            if type(found) in _QUICK:
                return found
        self.constants.steps += 1
        if self.constants.steps > MAX_STEPS:
            self.constants.spend(node, 0)
        try:
            handler = _HANDLERS.get(type(node))
            return handler(self, node) if handler else self._unsupported(node)
        except TextError as caught:
            self.builder.report(caught)
        except FollowOnError:
            pass
        return self.lose_track(node) if type(node) is ast.Call else self.builder.broken(node, [])

    def lose_track(self, node: ast.AST) -> Broken:
        """Make the current tensor a stand-in for whatever `node` would have given."""
        current = self.builder.current
        self.builder.current = self.builder.broken(node, [current] if current else [])
        return self.builder.current

    def test(self, node: ast.expr) -> bool:
        value = self.value(node)
        return value if type(value) is bool else self._truth(node, value)

    def _truth(self, node: ast.expr, value: object) -> bool:
        if type(value) is Broken:
            raise FollowOnError
        if isinstance(value, Tensor):
            message = "a condition must be a constant: a tensor has no value until the model runs"
            raise TextError("E_SYNTAX", node, message, "to choose by value, use `where`")
        if isinstance(value, Measured):
            raise measures.too_early(node, value)
        return bool(value)

    def _unsupported(self, node: ast.expr) -> object:
        message = f"`{ast.unparse(node)[:60]}` is not part of the network language"
        helps = ["write a `def`"] if isinstance(node, ast.Lambda) else []
        raise TextError("E_SYNTAX", node, message, *helps)

    def _name(self, node: ast.Name) -> object:
        try:
            value = self.variables[node.id]
        except KeyError:
            if callee := self.dispatcher.callee(node.id, self.variables):
                return callee
            if node in self._refused:
                raise FollowOnError from None
            self._refused.add(node)
            raise unknown_variable(
                node, self.variables.visible(), self.variables.text.ops
            ) from None
        if type(value) is Unusable:
            raise TextError(value.code, node, value.message, value.help)
        self.builder.has_measures |= isinstance(value, Measured)
        return value

    def _attribute(self, node: ast.Attribute) -> object:
        if node.attr != "shape":
            return self._unsupported(node)
        tensor = self.value(node.value)
        if type(tensor) is Broken:
            raise FollowOnError
        if not isinstance(tensor, Tensor):
            raise TextError("E_ARGUMENT", node, f"only a tensor has a shape, not {brief(tensor)}")
        self.builder.has_measures = True
        return Axes(node, tensor.number, slice(None))

    def _comprehension(self, node: ast.ListComp | ast.GeneratorExp) -> object:
        items: list[object] = []

        def collect(generators: list[ast.comprehension]) -> None:
            if not generators:
                items.append(self.value(node.elt))
                return
            first, *rest = generators
            if first not in self._loops:
                self._loops[first] = loop = ast.For(first.target, first.iter, [], [])
                vars(loop).update({k: v for k, v in vars(node).items() if k not in node._fields})
            with closing(self.statements.iterations(self._loops[first])) as iterations:
                for _ in iterations:
                    if all(map(self.test, first.ifs)):
                        collect(rest)

        outer, self.variables = self.variables, Variables(self.variables)
        try:
            collect(node.generators)
        finally:
            self.variables = outer
        return self.constants.bounded(node, tuple(items))

    def _sequence(self, node: ast.List | ast.Tuple) -> object:
        return self.constants.bounded(node, tuple([item for item, _ in self._items(node.elts)]))

    def _items(self, nodes: list[ast.expr]) -> list[Given]:
        items: list[Given] = []
        for node in nodes:
            if type(node) is not ast.Starred:
                items.append((self.value(node), node))
                continue
            spread = self.value(node.value)
            if type(spread) is Broken:
                raise FollowOnError
            if measures.is_run(spread) or isinstance(
                spread, SpecValue
            ):  # it spreads once its length is known
                spread = (spread,)
            if not isinstance(spread, tuple):
                raise TextError("E_ARGUMENT", node, f"`*` needs a list, not {brief(spread)}")
            self.constants.spend(node, len(spread))
            items += [(item, node) for item in spread]
        return items

    def _dict(self, node: ast.Dict) -> object:
        keys = [key and self.value(key) for key in node.keys]
        values = [self.value(value) for value in node.values]
        if Broken in map(type, keys + values):
            raise FollowOnError
        if set(map(type, keys)) - {str} or len(set(keys)) < len(keys):
            raise TextError("E_ARGUMENT", node, "a dict's keys are strings, each given once")
        return self.constants.bounded(node, dict(zip(keys, values, strict=True)))

    def _binary(self, node: ast.BinOp) -> object:
        return self.combine(node, node.op, self.value(node.left), self.value(node.right))

    def combine(self, node: ast.AST, sign: ast.operator, a: object, b: object) -> object:
        if a is LEFT_OUT or b is LEFT_OUT:
            return self.dispatcher.left_out()
        if isinstance(a, Tensor) or isinstance(b, Tensor):
            return self._on_tensors(node, sign, a, b)
        if isinstance(a, Measured) or isinstance(b, Measured):
            return measures.formula(node, sign, a, b)
        return self.constants.arithmetic(node, sign, a, b)

    def _on_tensors(self, node: ast.AST, sign: operators.Sign, a: object, b: object) -> object:
        tensors = [side for side in (a, b) if isinstance(side, Tensor)]
        if all(type(tensor) is Broken and not tensor.is_tensor for tensor in tensors):
            raise FollowOnError
        if callees := [side for side in (a, b) if isinstance(side, Callee)]:
            raise not_called(node, callees[0])
        return operators.binary(self.builder, node, sign, a, b)

    def _unary(self, node: ast.UnaryOp) -> object:
        if isinstance(node.op, ast.Not):
            return not self.test(node.operand)
        value = self.value(node.operand)
        if value is LEFT_OUT:
            return self.dispatcher.left_out()
        if type(value) is Broken and not value.is_tensor:
            raise FollowOnError
        if isinstance(value, Tensor):
            return operators.unary(self.builder, node, value)
        if isinstance(node.op, ast.Invert):
            raise TextError("E_SYNTAX", node, "`~` is for tensors", "for a flag, write `not`")
        if isinstance(value, Measured):
            return measures.formula(node, ast.Mult(), value, -1 if type(node.op) is ast.USub else 1)
        sign = operator.neg if isinstance(node.op, ast.USub) else operator.pos
        return self.constants.apply(node, sign, value)

    def _boolean(self, node: ast.BoolOp) -> object:
        self.constants.steps += len(node.values)
        for part in node.values[:-1]:
            value = self.value(part)
            if self._truth(part, value) is isinstance(node.op, ast.Or):
                return value
        return self.value(node.values[-1])

    def _compare(self, node: ast.Compare) -> object:
        left = self.value(node.left)
        for sign, part in zip(node.ops, node.comparators, strict=True):
            right = self.value(part)
            if left is LEFT_OUT or right is LEFT_OUT:
                if left is not None and right is not None:
                    return self.dispatcher.left_out()
                left = right = None
            has_tensor = isinstance(left, Tensor) or isinstance(right, Tensor)
            if has_tensor and len(node.ops) == 1 and not isinstance(sign, ast.Is | ast.IsNot):
                return self._on_tensors(node, sign, left, right)
            is_identity = isinstance(sign, ast.Is | ast.IsNot)
            if is_identity and any(
                t.number in self.builder.optional for t in tensors_in((left, right))
            ):
                message = (
                    "a condition cannot ask for an optional input: that shows only at run time"
                )
                raise TextError("E_SYNTAX", node, message, OPTIONAL_HELP)
            if self.builder.has_measures and not is_identity:
                self.constants.bounded(node, (left, right))
                if measures.measures_in((left, right)):
                    raise measures.too_early(node, (left, right))
            if not self.constants.compare(node, sign, left, right):
                return False
            left = right
        return True

    def _choice(self, node: ast.IfExp) -> object:
        return self.value(node.body if self.test(node.test) else node.orelse)

    def _slice(self, node: ast.Slice) -> object:
        ends = [part and self.value(part) for part in (node.lower, node.upper, node.step)]
        return self.constants.apply(node, slice, *ends)

    def _subscript(self, node: ast.Subscript) -> object:
        value, index = self.value(node.value), self.value(node.slice)
        if value is LEFT_OUT:
            return self.dispatcher.left_out()
        if type(value) is Broken and value.is_tensor:
            return self.lose_track(node)
        if isinstance(value, Measured):
            if type(index) is Broken:
                raise FollowOnError
            return measures.subscript(node, value, whole(index))
        if type(value) is not Tensor:
            if isinstance(index, Measured):
                raise measures.too_early(node, index)
            return self.constants.apply(node, operator.getitem, value, index)
        if any(type(item) is Broken for item in (index if isinstance(index, tuple) else [index])):
            raise FollowOnError
        self.builder.current = operators.index(self.builder, node, value, whole(index))
        return self.builder.current

    def _call(self, node: ast.Call) -> object:
        self.constants.steps += (len(node.args) + len(node.keywords)) // 4
        values = self._items(node.args) if node.args else []
        named = self._keywords(node.keywords) if node.keywords else {}
        called = node.func
        if type(called) is ast.Name:
            callee: object = self.dispatcher.callee(called.id, self.variables)
            if callee is None and (called.id in FUNCTIONS or called.id in INITIALIZERS):
                return self.dispatcher.call_function(called.id, node, values, named)
            if callee is None and type(self.variables.find(called.id)) is Broken:
                raise FollowOnError
        else:
            callee = None if isinstance(called, ast.Attribute) else self.value(called)
        if type(callee) is Operation and not callee.op.blocks:
            return self.dispatcher.call_op(callee.op, node, values, named)
        if isinstance(callee, Callee):
            return self.statements.call_block(callee, node, values, named)
        if type(callee) is Broken:
            raise FollowOnError
        return self.dispatcher.refuse(node, self.variables, values)

    def _keywords(self, keywords: list[ast.keyword]) -> dict[str, Given]:
        named: dict[str, Given] = {}
        for keyword in keywords:
            value = self.value(keyword.value)
            if keyword.arg is not None and keyword.arg not in named:
                named[keyword.arg] = value, keyword
                continue
            if type(value) is Broken:
                raise FollowOnError
            entries = value if keyword.arg is None else {keyword.arg: value}
            if not isinstance(entries, dict):
                raise TextError("E_ARGUMENT", keyword, f"`**` needs a dict, not {brief(value)}")
            if twice := entries.keys() & named.keys():
                raise TextError("E_ARGUMENT", keyword, f"`{min(twice)}` is given twice")
            self.constants.steps += len(entries) // 4
            named.update({key: (item, keyword) for key, item in entries.items()})
        return named


_HANDLERS: dict[type[ast.AST], Callable[..., object]] = {
    ast.Call: Evaluator._call,
    ast.Name: Evaluator._name,
    ast.List: Evaluator._sequence,
    ast.Tuple: Evaluator._sequence,
    ast.ListComp: Evaluator._comprehension,
    ast.GeneratorExp: Evaluator._comprehension,
    ast.Attribute: Evaluator._attribute,
    ast.Dict: Evaluator._dict,
    ast.BinOp: Evaluator._binary,
    ast.UnaryOp: Evaluator._unary,
    ast.BoolOp: Evaluator._boolean,
    ast.Compare: Evaluator._compare,
    ast.IfExp: Evaluator._choice,
    ast.Slice: Evaluator._slice,
    ast.Subscript: Evaluator._subscript,
}
