"""Runs a network's statements: constants, loops, `if` and blocks unfold into a draft."""

from __future__ import annotations

import ast
from collections.abc import Mapping, Sequence

from opspec.base.diagnostics import Diagnostic, Error, counted, did_you_mean, listing
from opspec.base.limits import MAX_DEPTH
from opspec.frontend.calls.binding import Given
from opspec.frontend.calls.blocks import bind_parameters, define_block
from opspec.frontend.calls.builder import Builder
from opspec.frontend.draft import Draft, DraftBlock, Trail, diagnose
from opspec.frontend.expressions import Evaluator
from opspec.frontend.overrides import check_override
from opspec.frontend.source import Source
from opspec.frontend.syntax import Unreadable
from opspec.frontend.usage import unused
from opspec.frontend.values import (
    Block,
    Broken,
    FollowOnError,
    LimitError,
    RunTime,
    Tensor,
    TextError,
    Variables,
    tensors_in,
)
from opspec.spec.format.arguments import brief
from opspec.spec.op import Catalog

_KEEP_GOING = object()
_BLOCK_STEPS = 12  # what calling a block costs, beside evaluating an expression


def unfold(
    source: Source,
    registry: Catalog,
    inputs: Mapping[str, int | None],
    outputs: Sequence[str],
    known: Mapping[str, object],
    overrides: Mapping[str, object],
    stored: bool = False,
) -> Draft:
    """The calls of `source`, with its mistakes.

    `inputs` maps each input's name to `None`, or to a count where it is a list of tensors.
    `known` holds constants that the text may use; `overrides` replace those that it assigns,
    or fix a run-time size. A `stored` network's overrides are taken as they were.
    """
    unfolder = _Unfolder(source, registry, known, overrides)
    unfolder.checks_overrides = not stored
    builder, variables = unfolder.builder, unfolder.evaluator.variables
    for name, count in inputs.items():
        tensors = tuple([builder.new_tensor() for _ in range(count or 1)])
        variables[name] = tensors if count else tensors[0]
        for index, tensor in enumerate(tensors):
            builder.root.inputs[f"{name}{index}" if count else name] = tensor.number
    builder.current = Tensor(0)
    try:
        unfolder.run(source.statements)
    except (LimitError, RecursionError) as caught:
        over = caught if isinstance(caught, LimitError) else None
        message = str(over or "the network is nested too deeply")
        limit = diagnose(source, over.node if over else None, builder.trail, "E_LIMIT", message)
        raise Error(*source.diagnostics, *builder.diagnostics.values(), limit) from None
    for name, value in list(unfolder.overrides.items()):
        if type(value) is int and type(known.get(name)) is RunTime:
            unfolder.first_values[name] = value
            del unfolder.overrides[name]
    diagnostics = [*source.diagnostics, *builder.diagnostics.values(), *unfolder.unused_overrides()]
    results = tuple([unfolder.output(name, outputs, diagnostics) for name in outputs])
    builder.root.outputs = tuple([tensor for tensor in results if tensor is not None])
    draft = Draft(
        source,
        builder.calls,
        builder.root,
        builder.tensors,
        results,
        diagnostics,
        builder.has_options,
        unfolder.first_values,
        unfolder.evaluator.constants.steps,
    )
    if not diagnostics:
        diagnostics += unused(draft)
    return draft


class _Unfolder:
    def __init__(
        self,
        source: Source,
        registry: Catalog,
        known: Mapping[str, object],
        overrides: Mapping[str, object],
    ) -> None:
        self.builder = Builder(source, registry)
        self.globals = Variables()
        self.globals.update(known)
        self.evaluator = Evaluator(self.builder, self.globals, self.call_block)
        self.overrides = dict(overrides)
        self.first_values: dict[str, int] = {}
        self.checks_overrides = True
        self.depth = 0

    def run(self, statements: list[ast.stmt]) -> object:
        """Run statements; give what they return, or `_KEEP_GOING`."""
        value, constants = self.evaluator.value, self.evaluator.constants
        for node in statements:
            constants.steps += 1
            if type(node) is ast.Expr:
                result = value(node.value)
                if isinstance(result, Tensor):
                    self.builder.current = result
                continue
            constants.spend(node, 0)
            try:
                if (result := self.statement(node)) is not _KEEP_GOING:
                    return result
            except TextError as caught:
                self.builder.report(caught)
                self.skip(node)
            except FollowOnError:
                self.skip(node)
        return _KEEP_GOING

    def statement(self, node: ast.stmt) -> object:
        evaluator = self.evaluator
        match node:
            case ast.Assign(targets, value):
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
                evaluator.blocks.add(name)
                block = define_block(node, evaluator.variables, evaluator.value)
                evaluator.variables[f"def {name}"] = block
            case ast.Return(value) if evaluator.variables is not self.globals:
                return evaluator.value(value) if value else self.builder.take_current(node)
            case ast.Return():
                message = "`return` belongs in a block"
                raise TextError("E_SYNTAX", node, message, "assign the result to the output's name")
            case ast.Pass():
                if unreadable := self.builder.source.unreadable.get(node.lineno):
                    self.pass_over(node, unreadable)
            case _:
                word = self.builder.source.span(node).text.split()[0].rstrip(":")
                raise TextError(
                    "E_SYNTAX",
                    node,
                    f"this statement (`{word[:40]} ...`) is not part of the network language",
                    "a network has calls, assignments, `for`, `if` and `def`",
                )
        return _KEEP_GOING

    def skip(self, node: ast.stmt) -> None:
        """Stand in for whatever a refused statement would have set."""
        inside = list(ast.walk(node))
        self.evaluator.constants.spend(node, len(inside))
        for part in inside:
            if isinstance(part, ast.Name) and isinstance(part.ctx, ast.Store):
                self.evaluator.variables[part.id] = self.builder.broken(node, [])
        if isinstance(node, ast.FunctionDef):
            self.evaluator.variables[f"def {node.name}"] = self.builder.broken(node, [])
        elif any(isinstance(part, ast.Call) for part in inside):
            self.evaluator.lose_track(node)

    def pass_over(self, node: ast.stmt, unreadable: Unreadable) -> None:
        """Stand in for whatever a statement with a syntax error might have set."""
        variables = self.evaluator.variables
        self.evaluator.constants.spend(node, len(unreadable.variables))
        for name in unreadable.variables:
            variables[name] = self.builder.broken(node, [])
            self.overrides.pop(name, None)
        for name in unreadable.blocks:
            self.evaluator.blocks.add(name)
            variables[f"def {name}"] = self.builder.broken(node, [])
        # Nothing is known of its result, not even that it has the rank of the one before.
        self.builder.current = Broken(self.builder.broken(node, []).number, is_tensor=True)

    def assign(self, target: ast.expr, value: object, overridable: bool = False) -> None:
        variables = self.evaluator.variables
        if isinstance(target, ast.Name):
            overridable = overridable and target.id in self.overrides and variables is self.globals
            if overridable and not tensors_in(value):
                given = self.evaluator.constants.bounded(target, self.overrides.pop(target.id))
                if self.checks_overrides:
                    check_override(target, value, given, self.builder)
                value = given
            variables[target.id] = value
            if type(value) is int and self.depth == 0:
                self.first_values.setdefault(target.id, value)
            elif type(value) is Tensor:
                self.builder.block.variables.setdefault(value.number, target.id)
        elif not isinstance(target, ast.Tuple | ast.List):
            raise TextError("E_SYNTAX", target, "only plain names can be assigned to")
        elif type(value) is Broken:
            for part in target.elts:
                self.assign(part, self.builder.broken(target, [value] if value.is_tensor else []))
        elif isinstance(value, tuple) and len(value) == len(target.elts):
            for part, item in zip(target.elts, value, strict=True):
                self.assign(part, item, overridable)
        else:
            got = counted(len(value), "value") if isinstance(value, tuple) else brief(value)
            message = f"cannot unpack {got} into {counted(len(target.elts), 'name')}"
            raise TextError("E_ARGUMENT", target, message)

    def loop(self, node: ast.For) -> object:
        items = self.evaluator.value(node.iter)
        if type(items) is Broken:
            raise FollowOnError
        if not isinstance(items, tuple):
            helps = [f"write `range({ast.unparse(node.iter)})`"] if type(items) is int else []
            message = f"a loop runs over `range(...)` or a list, not {brief(items)}"
            raise TextError("E_SYNTAX", node.iter, message, *helps)
        builder = self.builder
        trail, iterations = builder.trail, builder.iterations
        self.descend(node)
        result = _KEEP_GOING
        for number, item in enumerate(items):
            self.evaluator.constants.spend(node, 1)
            builder.trail = Trail(trail, node, "", number, item)
            builder.iterations = (*iterations, number)
            try:
                self.assign(node.target, item)
            except TextError as caught:
                builder.report(caught)
                self.skip(node)
                break
            if (result := self.run(node.body)) is not _KEEP_GOING:
                break
        builder.trail, builder.iterations = trail, iterations
        self.depth -= 1
        return result

    def descend(self, node: ast.AST) -> None:
        self.depth += 1
        if self.depth > MAX_DEPTH:
            raise LimitError(node, f"blocks and loops are nested more than {MAX_DEPTH} deep")

    def call_block(
        self, block: object, site: ast.Call, values: list[Given], named: dict[str, Given]
    ) -> object:
        if not isinstance(block, Block):
            raise FollowOnError
        builder, evaluator = self.builder, self.evaluator
        evaluator.constants.spend(site, _BLOCK_STEPS)
        name, options = builder.take_options(site, named)
        variables = bind_parameters(block, site, values, named, builder.take_current)
        drafted = DraftBlock(block.node.name, site, builder.trail, options)
        for parameter, value in variables.items():
            if isinstance(value, Tensor):
                drafted.inputs[parameter] = value.number
            elif not tensors_in(value):
                drafted.args[parameter] = value
        first = next(iter(variables.values()), None)
        if isinstance(first, Tensor):
            builder.current = first
        outer = builder.block, builder.trail, builder.iterations, evaluator.variables
        builder.block, builder.trail = drafted, Trail(builder.trail, site, block.node.name)
        builder.iterations, evaluator.variables = (), variables
        self.descend(site)
        result = self.run(block.node.body)
        self.depth -= 1
        builder.block, builder.trail, builder.iterations, evaluator.variables = outer
        if result is _KEEP_GOING:
            result = builder.take_current(site)
        drafted.outputs = tuple([tensor.number for tensor in tensors_in(result)])
        if drafted.members:
            builder.add_member(site, name, drafted)
        if drafted.outputs:
            builder.current = tensors_in(result)[0] if len(drafted.outputs) == 1 else None
        return result

    def output(self, name: str, names: Sequence[str], diagnostics: list[Diagnostic]) -> int | None:
        value = self.globals.get(name, self.builder.current if len(names) == 1 else None)
        if isinstance(value, Tensor):
            return value.number
        source = self.builder.source
        ports = source.contract.outputs if source.contract else ()
        span = source.contract_span(next((p.extent for p in ports if p.name == name), None))
        if name in self.globals:
            message = f"the output `{name}` must be a tensor, not {brief(value)}"
        elif len(names) == 1:
            message = f"the last call gives several tensors, so none of them is the output `{name}`"
        else:
            message = f"the output `{name}` is never assigned"
        spare = [n for n, v in self.globals.items() if isinstance(v, Tensor) and n not in names]
        helps = (*did_you_mean(name, spare), f"assign a tensor to it: `{name} = ...`")
        diagnostics.append(Diagnostic("E_NAME", message, span, helps=helps))
        return None

    def unused_overrides(self) -> list[Diagnostic]:
        if not self.overrides:
            return []
        constants = [
            target.id
            for node in self.builder.source.statements
            if isinstance(node, ast.Assign)
            for target in node.targets
            if isinstance(target, ast.Name) and not tensors_in(self.globals.get(target.id))
        ]
        known = f"its constants are {listing(constants)}" if constants else "it has none"
        return [
            Diagnostic(
                "E_NAME",
                f"the network has no constant `{name}` to set",
                helps=did_you_mean(name, constants) or (known,),
            )
            for name in self.overrides
        ]
