"""Finds what a name calls, and makes the calls of ops and of the built-in functions."""

from __future__ import annotations

import ast

from opspec.base.diagnostics import Error
from opspec.frontend import measures
from opspec.frontend.calls.binding import Given
from opspec.frontend.calls.builder import Builder
from opspec.frontend.calls.options import INITIALIZERS, initializer
from opspec.frontend.calls.unknown_names import unknown_op
from opspec.frontend.constants import FUNCTIONS, Constants
from opspec.frontend.values import (
    LEFT_OUT,
    Broken,
    Callee,
    FollowOnError,
    Operation,
    Tensor,
    TextError,
    Variables,
    tensors_in,
)
from opspec.spec.op import Op


class Dispatcher:
    def __init__(self, builder: Builder, constants: Constants) -> None:
        self.builder, self.constants = builder, constants
        self._refused: set[ast.AST] = set()

    def callee(self, name: str, variables: Variables) -> Callee | Broken | None:
        text = variables.text
        if found := variables.callee(name) or text.loaded.get(name):
            return found
        try:
            text.loaded[name] = Operation(text.ops[name])
        except KeyError:
            return None
        except Error as caught:
            self.builder.diagnostics[None, name] = caught.diagnostics[0]
            raise FollowOnError from None
        return text.loaded[name]

    def call_op(
        self, op: Op, node: ast.Call, values: list[Given], named: dict[str, Given]
    ) -> object:
        if _lacks_input(op, values, named):
            return self.left_out()
        if values and op.name in FUNCTIONS and op.is_builtin and not tensors_in(values[0][0]):
            return self.call_function(op.name, node, values, named)
        return self.builder.call(op, node, take_tensors(values), values, named)

    def left_out(self) -> object:
        """The result of a call that needs an input that is left out."""
        self.builder.current = None
        return LEFT_OUT

    def call_function(
        self, name: str, node: ast.Call, values: list[Given], named: dict[str, Given]
    ) -> object:
        """A mistake here leaves the current tensor as it is."""
        plain = [value for value, _ in values]
        keywords = {key: value for key, (value, _) in named.items()}
        try:
            if Broken in map(type, [*plain, *keywords.values()]):
                raise FollowOnError
            if name in INITIALIZERS:
                return initializer(node, name, plain, keywords)
            if named:
                raise TextError("E_ARGUMENT", node, f"{name} takes no keywords")
            return self._computed(name, node, plain)
        except TextError as caught:
            self.builder.report(caught)
        except FollowOnError:
            pass
        return self.builder.broken(node, [])

    def refuse(self, node: ast.Call, variables: Variables, values: list[Given]) -> Broken:
        """Report a call of something that cannot be called, and stand in for its result."""
        if node not in self._refused:
            self._refused.add(node)
            self.builder.report(_not_callable(node.func, variables))
        tensors = [value for value, _ in values if isinstance(value, Tensor)]
        current = self.builder.current
        broken = self.builder.broken(node, tensors or ([current] if current else []))
        self.builder.current = broken
        return broken

    def _computed(self, name: str, node: ast.Call, values: list[object]) -> object:
        if name in measures.OF_NUMBERS and measures.measures_in(tuple(values)):
            lone = values[0] if len(values) == 1 and name in ("min", "max") else None
            return measures.formula(node, name, *lone if isinstance(lone, tuple) else values)
        if any(isinstance(value, measures.Measured) for value in values):
            raise measures.too_early(node, tuple(values))
        return self.constants.apply(node, FUNCTIONS[name], *values)


def _lacks_input(op: Op, values: list[Given], named: dict[str, Given]) -> bool:
    """Whether a tensor that it needs is left out. One that it can do without becomes `None`."""
    for name, (value, node) in named.items():
        if value is LEFT_OUT:
            if not any(port.name == name and port.optional for port in op.spec.shape.inputs):
                return True
            named[name] = None, node
    return any(value is LEFT_OUT for value, _ in values)


def take_tensors(values: list[Given]) -> list[Tensor]:
    """Those that an op's call starts with. They are taken out of `values`."""
    tensors: list[Tensor] = []
    while values and (given := _as_tensors(values[0][0])):
        tensors += given
        del values[0]
    for tensor in tensors:
        if type(tensor) is Broken and not tensor.is_tensor:
            raise FollowOnError  # it may be an argument, so the others' places are unsure
    return tensors


def _as_tensors(value: object) -> list[Tensor]:
    """A tensor, or a list of nothing else."""
    items = value if isinstance(value, tuple) else (value,)
    tensors = [item for item in items if isinstance(item, Tensor)]
    return tensors if len(tensors) == len(items) else []


def _not_callable(called: ast.expr, variables: Variables) -> TextError:
    visible = variables.visible()
    name = called.id if isinstance(called, ast.Name) else ""
    if isinstance(word := visible.get(name, 0), str | None):
        is_op = isinstance(word, str) and word in variables.text.ops
        fix = f"write {word} without quotes" if is_op else "give it an op or a block"
        return TextError("E_NAME", called, f"`{name}` is {word!r:.60}, which cannot be called", fix)
    if isinstance(called, ast.Attribute) and called.attr == "size":
        fix = f"write `{ast.unparse(called.value)[:60]}.shape`, with an index for one axis"
        return TextError("E_SYNTAX", called, "a tensor has no methods", fix)
    others = [*variables.visible_blocks(), *FUNCTIONS, *INITIALIZERS]
    others += [name for name, value in visible.items() if isinstance(value, Callee)]
    return unknown_op(called, others, variables.text.ops)
