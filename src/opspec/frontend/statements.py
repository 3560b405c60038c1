"""Runs a network's statements: assignments, loops, `if`, `def` and `import`."""

from __future__ import annotations

import ast
from collections.abc import Generator
from contextlib import closing

from opspec.base.diagnostics import counted
from opspec.frontend import measures
from opspec.frontend.bodies import KEEP_GOING, Bodies
from opspec.frontend.calls.binding import Given, not_called
from opspec.frontend.calls.blocks import define_block
from opspec.frontend.calls.builder import Builder
from opspec.frontend.calls.chains import Takers
from opspec.frontend.draft import Trail
from opspec.frontend.expressions import Evaluator
from opspec.frontend.overrides import overridden
from opspec.frontend.syntax import Unreadable
from opspec.frontend.values import (
    Broken,
    Callee,
    FollowOnError,
    Reading,
    Tensor,
    TextError,
    Variables,
    tensors_in,
    whole,
)
from opspec.spec.format.arguments import brief


class Runner:
    def __init__(self, variables: Variables, reading: Reading) -> None:
        source, self.reading = variables.text.source, reading
        self.builder = Builder(source)
        self.evaluator = Evaluator(self.builder, variables, self)
        self.bodies = Bodies(self.evaluator, self.run, reading)

    def call_block(
        self, callee: Callee, site: ast.Call, values: list[Given], named: dict[str, Given]
    ) -> object:
        return self.bodies.call(callee, site, values, named)

    def run(self, statements: list[ast.stmt]) -> object:
        """Run statements; give what they return, or `KEEP_GOING`."""
        builder, evaluator = self.builder, self.evaluator
        for node in statements:
            evaluator.constants.steps += 1
            builder.takers = takers = Takers(builder.current)
            result = KEEP_GOING
            if type(node) is ast.Expr:
                self.bodies.lone_expression = node.value
                value = evaluator.value(node.value)
                if isinstance(value, Tensor):
                    builder.current = value
                elif isinstance(value, Callee):
                    builder.report(not_called(node, value))
            else:
                evaluator.constants.spend(node, 0)
                try:
                    result = self.statement(node)
                except (TextError, FollowOnError) as caught:
                    builder.report(caught if isinstance(caught, TextError) else None)
                    self.skip(node)
            if takers.chained and not self.allows_chains():
                self.refuse_chain(node, takers)
            if result is not KEEP_GOING:
                return result
        return KEEP_GOING

    def allows_chains(self) -> bool:
        """A spec is stored as it is, so its body keeps the meaning that it had."""
        origin = self.evaluator.variables.text.source.origin
        return self.reading.is_first_language or origin is not None

    def refuse_chain(self, node: ast.stmt, takers: Takers) -> None:
        builder = self.builder
        if (takers.chained[0], "E_ARGUMENT") not in builder.diagnostics:
            builder.report(takers.refusal(node, self.evaluator.variables.visible()))

    def statement(self, node: ast.stmt) -> object:
        evaluator = self.evaluator
        match node:
            case ast.Assign(targets, value):
                self.builder.note_names(targets[0], value)
                result = evaluator.value(value)
                for target in targets:
                    self.assign(target, result, overridable=True)
            case ast.AugAssign(ast.Name() as target, sign, value):
                operands = evaluator.value(target), evaluator.value(value)
                self.assign(target, evaluator.combine(node, sign, *operands))
            case ast.If(test, body, orelse):
                return self.run(body if evaluator.test(test) else orelse)
            case ast.For(orelse=[]):
                return self.loop(node)
            case ast.FunctionDef(name):
                block = define_block(node, evaluator.variables, evaluator.value)
                evaluator.variables.blocks[name] = block
                if isinstance(evaluator.variables.get(name), Callee):
                    del evaluator.variables[name]
            case ast.Import() | ast.ImportFrom():
                self.bodies.importer.run(node, evaluator.variables)
            case ast.Return(value) if evaluator.variables.outer is not None:
                return evaluator.value(value) if value else self.builder.last_result(node)
            case ast.Return():
                message = "`return` belongs in a block"
                raise TextError("E_SYNTAX", node, message, "assign the result to the output's name")
            case ast.Pass():
                if unreadable := evaluator.variables.text.source.unreadable.get(node.lineno):
                    self.pass_over(node, unreadable)
            case _:
                word = self.builder.source.span(node).text.split()[0].rstrip(":")
                raise TextError(
                    "E_SYNTAX",
                    node,
                    f"this statement (`{word[:40]} ...`) is not part of the network language",
                    "a network has calls, assignments, `for`, `if`, `def` and `import`",
                )
        return KEEP_GOING

    def skip(self, node: ast.stmt) -> None:
        """Stand in for whatever a refused statement would have set."""
        inside = list(ast.walk(node))
        self.evaluator.constants.spend(node, len(inside))
        for part in inside:
            if isinstance(part, ast.Name) and isinstance(part.ctx, ast.Store):
                self.evaluator.variables[part.id] = self.builder.broken(node, [])
        if isinstance(node, ast.FunctionDef):
            self.evaluator.variables.blocks[node.name] = self.builder.broken(node, [])
        elif any(isinstance(part, ast.Call) for part in inside):
            self.evaluator.lose_track(node)

    def pass_over(self, node: ast.stmt, unreadable: Unreadable) -> None:
        """Stand in for whatever a statement with a syntax error might have set."""
        variables = self.evaluator.variables
        self.evaluator.constants.spend(node, len(unreadable.variables))
        for name in unreadable.variables:
            variables[name] = self.builder.broken(node, [])
            variables.text.overrides.pop(name, None)
        for name in unreadable.blocks:
            variables.blocks[name] = self.builder.broken(node, [])
        # Nothing is known of its result, not even that it has the rank of the one before.
        self.builder.current = Broken(self.builder.broken(node, []).number, is_tensor=True)

    def assign(self, target: ast.expr, value: object, overridable: bool = False) -> None:
        variables = self.evaluator.variables
        if isinstance(target, ast.Name):
            text, is_outermost = variables.text, variables.outer is None
            if text.overrides and overridable and is_outermost and not tensors_in(value):
                value = self.override(target, value)
            variables[target.id] = value
            number = whole(value) if type(value) is float else value
            if type(number) is int and is_outermost and not self.builder.iterations:
                text.first_values.setdefault(target.id, number)
            elif type(value) is Tensor:
                self.builder.block.variables.setdefault(value.number, target.id)
        elif not isinstance(target, ast.Tuple | ast.List):
            raise TextError("E_SYNTAX", target, "only plain names can be assigned to")
        elif type(value) is Broken:
            for part in target.elts:
                self.assign(part, self.builder.broken(target, [value] if value.is_tensor else []))
        elif isinstance(value, measures.Axes) and value.is_run:
            self.assign(target, measures.unpacked(value, len(target.elts)))
        elif isinstance(value, tuple) and len(value) == len(target.elts):
            for part, item in zip(target.elts, value, strict=True):
                self.assign(part, item, overridable)
        else:
            got = counted(len(value), "value") if isinstance(value, tuple) else brief(value)
            message = f"cannot unpack {got} into {counted(len(target.elts), 'name')}"
            raise TextError("E_ARGUMENT", target, message)

    def override(self, target: ast.Name, value: object) -> object:
        evaluator = self.evaluator

        def named(word: str) -> object:
            name = ast.Name(word[:100], ast.Load())
            vars(name).update({k: v for k, v in vars(target).items() if k not in name._fields})
            return evaluator.value(name)

        text, checks = evaluator.variables.text, not self.reading.is_stored
        try:
            new = overridden(target, value, text, named, checks)
        except TextError as caught:
            self.builder.report(caught)
            return value
        return new if new is value else evaluator.constants.bounded(target, new)

    def loop(self, node: ast.For) -> object:
        with closing(self.iterations(node)) as iterations:
            for _ in iterations:
                if (result := self.run(node.body)) is not KEEP_GOING:
                    return result
        return KEEP_GOING

    def iterations(self, node: ast.For) -> Generator[None]:
        """Stops after assigning each item."""
        items = self.evaluator.value(node.iter)
        if type(items) is Broken:
            raise FollowOnError
        if isinstance(items, measures.Measured):
            raise measures.too_early(node.iter, items)
        if not isinstance(items, tuple):
            helps = [f"write `range({ast.unparse(node.iter)})`"] if type(items) is int else []
            message = f"a loop runs over `range(...)` or a list, not {brief(items)}"
            raise TextError("E_SYNTAX", node.iter, message, *helps)
        builder = self.builder
        trail, iterations = builder.trail, builder.iterations
        builder.descend(node)
        try:
            for number, item in enumerate(items):
                self.evaluator.constants.spend(node, 1)
                builder.trail = Trail(trail, node, "", number, item)
                builder.iterations = (*iterations, number)
                self.assign(node.target, item)
                yield
        except TextError as caught:
            builder.report(caught)
            raise FollowOnError from None
        finally:
            builder.trail, builder.iterations = trail, iterations
            builder.depth -= 1
