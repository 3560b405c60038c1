"""Runs the body of a block, of a function of constants, or of an imported file."""

from __future__ import annotations

import ast
from collections.abc import Callable
from functools import partial

from opspec.base.diagnostics import Diagnostic
from opspec.frontend.calls.binding import Given
from opspec.frontend.calls.blocks import bind_parameters, lacks_tensor
from opspec.frontend.calls.functions import computes_constant
from opspec.frontend.calls.repeats import check_constants, first_constants, pair_members
from opspec.frontend.draft import DraftBlock, Imported, Trail
from opspec.frontend.expressions import Evaluator
from opspec.frontend.imports.importer import Importer
from opspec.frontend.imports.networks import bind_inputs, network_variables
from opspec.frontend.overrides import unused_overrides
from opspec.frontend.usage import output_tensor
from opspec.frontend.values import (
    Block,
    Network,
    Reading,
    Tensor,
    TextError,
    Variables,
    tensors_in,
)

KEEP_GOING = object()  # what statements give when none of them returns
_BLOCK_STEPS = 12  # what calling a block costs, beside evaluating an expression


class Bodies:
    def __init__(
        self, evaluator: Evaluator, run: Callable[[list[ast.stmt]], object], reading: Reading
    ) -> None:
        self.evaluator, self.run, self.reading = evaluator, run, reading
        self.builder, ops = evaluator.builder, evaluator.variables.text.ops
        self.importer = Importer(self.builder, reading.library, ops, self._definitions)
        self.lone_expression: ast.expr | None = None  # the latest that is a whole statement

    def call(
        self, callee: Block | Network, site: ast.Call, values: list[Given], named: dict[str, Given]
    ) -> object:
        builder = self.builder
        self.evaluator.constants.spend(site, _BLOCK_STEPS)
        name, options, tie = builder.take_options(site, named)
        drafted = DraftBlock(callee.name, site, builder.trail, options, tie=tie)
        drafted.callee = callee.source if isinstance(callee, Network) else callee.node
        if isinstance(callee, Network):
            result = self._call_network(callee, drafted, site, values, named)
        else:
            result = self._call_def(callee, drafted, site, values, named)
        drafted.outputs = tuple([tensor.number for tensor in tensors_in(result)])
        if isinstance(tie, DraftBlock):
            pair_members(drafted, tie)
        if drafted.members:
            builder.add_member(site, name, drafted)
        if drafted.outputs:
            builder.current = tensors_in(result)[0] if len(drafted.outputs) == 1 else None
            builder.last_site = site
        return result

    def _call_def(
        self,
        block: Block,
        drafted: DraftBlock,
        site: ast.Call,
        values: list[Given],
        named: dict[str, Given],
    ) -> object:
        is_function = False
        if lacks_tensor(block, values, named) and not self.reading.is_first_language:
            spend = partial(self.evaluator.constants.spend, site)
            is_statement = site is self.lone_expression
            is_function = computes_constant(block, values, named, is_statement, spend)
        current = None if is_function else self.builder.take_current
        variables = bind_parameters(block, site, values, named, current, first_constants(drafted))
        drafted.take_parameters(variables)
        check_constants(drafted)
        result = self._inside(drafted, variables, block.node.body)
        if result is KEEP_GOING and is_function:
            message = f"`{block.name}` is given no tensor, so it must `return` a constant"
            self.builder.report(TextError("E_ARGUMENT", site, message))
            return self.builder.broken(site, [])
        return self.builder.last_result(site) if result is KEEP_GOING else result

    def _call_network(
        self,
        network: Network,
        drafted: DraftBlock,
        site: ast.Call,
        values: list[Given],
        named: dict[str, Given],
    ) -> object:
        builder, source = self.builder, network.source
        assert source.contract
        self.importer.check_acyclic(site, network.key)
        tensors = bind_inputs(network, site, values, named, builder.take_current)
        constants = first_constants(drafted) | {name: value for name, (value, _) in named.items()}
        variables = network_variables(network, tensors, constants)
        drafted.take_parameters({**tensors, **constants})
        check_constants(drafted)
        self.importer.open.append(network.key)
        self._inside(drafted, variables, source.statements)
        self.importer.open.pop()
        for name, found in zip(variables.text.overrides, unused_overrides(variables), strict=True):
            message = f"{network!r} has no constant `{name}`"
            builder.report(
                TextError("E_ARGUMENT", named.get(name, (None, site))[1], message, *found.helps)
            )
        names, missing = [port.name for port in source.contract.outputs], list[Diagnostic]()
        numbers = [output_tensor(name, names, variables, builder, missing) for name in names]
        builder.diagnostics.update({(None, f"{network.key} {d.span}"): d for d in missing})
        results = [builder.broken(site, []) if n is None else Tensor(n) for n in numbers]
        drafted.imported = Imported(network.key, source, variables.text.first_values)
        builder.networks.append(drafted)
        return results[0] if len(results) == 1 else tuple(results)

    def _inside(self, drafted: DraftBlock, variables: Variables, body: list[ast.stmt]) -> object:
        builder, evaluator = self.builder, self.evaluator
        first = next(iter(variables.values()), None)
        if isinstance(first, Tensor):
            builder.current = first
        outer = builder.block, builder.trail, builder.iterations, builder.takers
        around, evaluator.variables = evaluator.variables, variables
        builder.around.append(builder.block)
        builder.block, builder.trail = drafted, Trail(builder.trail, drafted.site, drafted.name)
        builder.iterations = ()
        builder.descend(drafted.site)
        result = self.run(body)
        builder.depth -= 1
        builder.around.pop()
        builder.block, builder.trail, builder.iterations, builder.takers = outer
        evaluator.variables = around
        return result

    def _definitions(self, site: ast.AST, network: Network) -> Variables:
        """Run a file for its blocks and constants. Any calls that it makes are dropped."""
        builder, contract = self.builder, network.source.contract
        with builder.scratch():
            inputs = [port.name for port in contract.inputs] if contract else []
            variables = network_variables(network, {n: builder.new_tensor() for n in inputs}, {})
            builder.current = builder.new_tensor()
            self.importer.open.append(network.key)
            self._inside(DraftBlock("", site), variables, network.source.statements)
            self.importer.open.pop()
        return variables
