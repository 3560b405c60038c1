"""Evaluates a network's expressions: constants are computed, and tensors add calls."""

from __future__ import annotations

import ast
import operator
from collections.abc import Callable

from opspec.base.diagnostics import Error
from opspec.base.limits import MAX_STEPS
from opspec.frontend.calls import operators
from opspec.frontend.calls.binding import Given
from opspec.frontend.calls.builder import Builder
from opspec.frontend.calls.options import INITIALIZERS, initializer
from opspec.frontend.calls.unknown_names import unknown_op, unknown_variable
from opspec.frontend.constants import FUNCTIONS, Constants
from opspec.frontend.values import (
    Broken,
    FollowOnError,
    RunTime,
    Tensor,
    TextError,
    Variables,
)
from opspec.spec.format.arguments import brief
from opspec.spec.op import Op

BlockCaller = Callable[[object, ast.Call, list[Given], dict[str, Given]], object]
_PLAIN = frozenset({int, float, str, bool, type(None), type(...)})
_QUICK = frozenset({int, float, str, bool, Tensor})


class Evaluator:
    def __init__(self, builder: Builder, variables: Variables, call_block: BlockCaller) -> None:
        self.builder, self.variables, self.call_block = builder, variables, call_block
        self.constants = Constants()
        self.blocks: set[str] = set()
        self._ops: dict[str, Op] = {}
        self._refused: set[ast.AST] = set()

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
            raise TextError("E_SYNTAX", node, message, "for an optional input, use `is not None`")
        return bool(value)

    def _unsupported(self, node: ast.expr) -> object:
        helps = []
        if isinstance(node, ast.Attribute) and node.attr in ("shape", "size"):
            helps = ["sizes are inferred: leave the argument out, or use a constant"]
        elif isinstance(node, ast.ListComp | ast.GeneratorExp):
            helps = ["use a `for` loop with `items = items + [item]`"]
        message = f"`{ast.unparse(node)[:60]}` is not part of the network language"
        raise TextError("E_SYNTAX", node, message, *helps)

    def _name(self, node: ast.Name) -> object:
        try:
            value = self.variables[node.id]
        except KeyError:
            if node in self._refused:
                raise FollowOnError from None
            self._refused.add(node)
            raise unknown_variable(node, self.variables.visible(), self.builder.registry) from None
        if type(value) is RunTime and value.formula:
            message = f"it is built for a fixed `{node.id}`, but that is {value.formula} here, "
            message += "which is known only at run time"
            raise TextError("E_CONSTRAINT", node, message, "write a number for it in the contract")
        if type(value) is RunTime:
            raise TextError(
                "E_CONSTRAINT",
                node,
                f"`{node.id}` is known only at run time, so it cannot be used as a constant",
                "leave the argument out, or write None, to have it inferred",
            )
        return value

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
        if isinstance(a, Tensor) or isinstance(b, Tensor):
            return self._on_tensors(node, sign, a, b)
        return self.constants.arithmetic(node, sign, a, b)

    def _on_tensors(self, node: ast.AST, sign: operators.Sign, a: object, b: object) -> object:
        tensors = [side for side in (a, b) if isinstance(side, Tensor)]
        if all(type(tensor) is Broken and not tensor.is_tensor for tensor in tensors):
            raise FollowOnError
        return operators.binary(self.builder, node, sign, a, b)

    def _unary(self, node: ast.UnaryOp) -> object:
        if isinstance(node.op, ast.Not):
            return not self.test(node.operand)
        value = self.value(node.operand)
        if type(value) is Broken and not value.is_tensor:
            raise FollowOnError
        if isinstance(value, Tensor):
            return operators.unary(self.builder, node, value)
        if isinstance(node.op, ast.Invert):
            raise TextError("E_SYNTAX", node, "`~` is for tensors", "for a flag, write `not`")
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
            has_tensor = isinstance(left, Tensor) or isinstance(right, Tensor)
            if has_tensor and len(node.ops) == 1 and not isinstance(sign, ast.Is | ast.IsNot):
                return self._on_tensors(node, sign, left, right)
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
        if type(value) is Broken and value.is_tensor:
            return self.lose_track(node)
        if type(value) is not Tensor:
            return self.constants.apply(node, operator.getitem, value, index)
        if any(type(item) is Broken for item in (index if isinstance(index, tuple) else [index])):
            raise FollowOnError
        self.builder.current = operators.index(self.builder, node, value, index)
        return self.builder.current

    def _call(self, node: ast.Call) -> object:
        self.constants.steps += (len(node.args) + len(node.keywords)) // 4
        values = self._items(node.args) if node.args else []
        named = self._keywords(node.keywords) if node.keywords else {}
        name = node.func.id if type(node.func) is ast.Name else ""
        if name in self.blocks and (block := self._visible_block(name)):
            return self.call_block(block, node, values, named)
        op = self._ops.get(name) or self._load(name)
        if op is None:
            return self._call_other(node, name, values, named)
        tensors = []
        while values and isinstance(first := values[0][0], Tensor):
            tensors.append(first)
            del values[0]
        for tensor in tensors:
            if type(tensor) is Broken and not tensor.is_tensor:
                raise FollowOnError  # it may be an argument, so the others' places are unsure
        return self.builder.call(op, node, tensors, values, named)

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

    def _visible_block(self, name: str) -> object:
        """Blocks are kept apart from variables, so that a variable may share a block's name."""
        try:
            return self.variables[f"def {name}"]
        except KeyError:
            return None

    def _load(self, name: str) -> Op | None:
        try:
            self._ops[name] = self.builder.registry[name]
        except KeyError:
            return None
        except Error as caught:
            self.builder.diagnostics[None, name] = caught.diagnostics[0]
            raise FollowOnError from None
        return self._ops[name]

    def _call_other(
        self, node: ast.Call, name: str, values: list[Given], named: dict[str, Given]
    ) -> object:
        plain = [value for value, _ in values]
        if name in FUNCTIONS or name in INITIALIZERS:
            try:
                if Broken in map(type, [*plain, *(value for value, _ in named.values())]):
                    raise FollowOnError
                if name in INITIALIZERS:
                    return initializer(node, name, plain, {k: v[0] for k, v in named.items()})
                if named:
                    raise TextError("E_ARGUMENT", node, f"{name} takes no keywords")
                return self.constants.apply(node, FUNCTIONS[name], *plain)
            except TextError as caught:
                self.builder.report(caught)
            except FollowOnError:
                pass
            return self.builder.broken(node, [])
        if node not in self._refused:
            self._refused.add(node)
            others = [*self.blocks, *FUNCTIONS, *INITIALIZERS]
            self.builder.report(unknown_op(node.func, others, self.builder.registry))
        tensors = [value for value in plain if isinstance(value, Tensor)]
        if not tensors:
            return self.lose_track(node)
        self.builder.current = self.builder.broken(node, tensors)
        return self.builder.current


_HANDLERS: dict[type[ast.AST], Callable[..., object]] = {
    ast.Call: Evaluator._call,
    ast.Name: Evaluator._name,
    ast.List: Evaluator._sequence,
    ast.Tuple: Evaluator._sequence,
    ast.Dict: Evaluator._dict,
    ast.BinOp: Evaluator._binary,
    ast.UnaryOp: Evaluator._unary,
    ast.BoolOp: Evaluator._boolean,
    ast.Compare: Evaluator._compare,
    ast.IfExp: Evaluator._choice,
    ast.Slice: Evaluator._slice,
    ast.Subscript: Evaluator._subscript,
}
