"""Runs the body of a block, of a function of constants, of an imported file, or of a composite
that takes a block.
"""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

from opspec.base.diagnostics import Diagnostic
from opspec.base.interrupt import stop_if_overtaken
from opspec.base.limits import MAX_NODES
from opspec.frontend.calls.binding import Given, as_now_written, bind_arguments, bind_ports
from opspec.frontend.calls.blocks import bind_parameters, lacks_tensor
from opspec.frontend.calls.composites import (
    body_of,
    body_variables,
    by_name,
    leaves_rank_open,
    with_ops,
)
from opspec.frontend.calls.dispatch import take_tensors
from opspec.frontend.calls.functions import computes_constant
from opspec.frontend.calls.operators import passed_on
from opspec.frontend.calls.repeats import check_constants, first_constants, pair_members
from opspec.frontend.draft import DraftBlock, Imported, Trail
from opspec.frontend.expressions import Evaluator
from opspec.frontend.imports.importer import Importer
from opspec.frontend.imports.networks import bind_inputs, network_variables
from opspec.frontend.overrides import unused_overrides
from opspec.frontend.usage import output_tensor
from opspec.frontend.values import (
    Block,
    Callee,
    FollowOnError,
    Network,
    Operation,
    Reading,
    Tensor,
    TextError,
    Variables,
    tensors_in,
)
from opspec.spec.format.model.spec import Spec
from opspec.spec.op import Op

KEEP_GOING = object()  # what statements give when none of them returns
# A block that calls itself by mistake may double its arguments each time, for seconds.
_DEEPEST_AFTER_MISTAKE = 8
_BLOCK_STEPS = 12  # what calling a block costs, beside evaluating an expression


class Bodies:
    def __init__(
        self, evaluator: Evaluator, run: Callable[[list[ast.stmt]], object], reading: Reading
    ) -> None:
        self.evaluator, self.run, self.reading = evaluator, run, reading
        self.builder, ops = evaluator.builder, evaluator.variables.text.ops
        self.importer = Importer(self.builder, reading.library, ops, self._definitions)
        self._runaways: set[ast.FunctionDef] = set()
        self.lone_expression: ast.expr | None = None  # the latest that is a whole statement

    def call(
        self, callee: Callee, site: ast.Call, values: list[Given], named: dict[str, Given]
    ) -> object:
        builder = self.builder
        stop_if_overtaken()
        self.evaluator.constants.spend(site, _BLOCK_STEPS)
        name, options, tie = builder.take_options(site, named)
        drafted = DraftBlock(callee.name, site, builder.trail, options, tie=tie)
        if isinstance(callee, Network):
            drafted.callee = callee.source
            result = self._call_network(callee, drafted, site, values, named)
        elif isinstance(callee, Operation):
            drafted.callee = callee.op.spec
            result = self._call_composite(callee.op, drafted, site, values, named)
        else:
            drafted.callee = callee.node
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
        around = self.builder.around if self.builder.diagnostics else ()
        if sum(outer.callee is block.node for outer in around) >= _DEEPEST_AFTER_MISTAKE:
            self._runaways.add(block.node)
        if block.node in self._runaways:
            raise FollowOnError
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
        builder.contracted.append(drafted)
        return results[0] if len(results) == 1 else tuple(results)

    def _call_composite(
        self,
        op: Op,
        drafted: DraftBlock,
        site: ast.Call,
        values: list[Given],
        named: dict[str, Given],
    ) -> object:
        builder, (source, _) = self.builder, body_of(op)
        ports, tensors = bind_ports(op, site, take_tensors(values), named, builder.take_current)
        if op.written_as:
            values, named = [], as_now_written(op, op.written_as, site, values, named)
        first = first_constants(drafted)
        earlier = tuple([first[name] for name in op.names]) if first else None
        args = bind_arguments(op, site, values, named, builder.report, earlier)
        if args is None:
            raise FollowOnError
        args, written = with_ops(op, site, args), args
        drafted.take_parameters(dict(zip(op.tensor_names(ports), tensors, strict=True)))
        drafted.take_parameters(dict(zip(op.names, args, strict=True)))
        check_constants(drafted)
        variables = body_variables(
            op, [*zip(ports, tensors, strict=True)], args, len(builder.calls)
        )
        declare = partial(builder.add_call, op, site, ports, tensors, by_name(args))
        declared = None if leaves_rank_open(op) else declare()
        start = builder.tensors
        with self._entered(drafted, variables):
            self.run(source.statements)
            names = op.tensor_names(op.output_ports(by_name(args), MAX_NODES))
            results = self._outputs(op, names, variables, start)
        drafted.declared = declared or declare()
        drafted.declared.results = results
        named_ops = [new for new, old in zip(args, written, strict=True) if isinstance(old, str)]
        loaded = [*variables.text.loaded.values(), *named_ops]
        drafted.parts = frozenset(each.op for each in loaded if isinstance(each, Operation))
        builder.contracted.append(drafted)
        return builder.results_of(op, results)

    def _outputs(
        self, op: Op, names: list[str], variables: Variables, start: int
    ) -> tuple[int, ...]:
        """What a composite's body gives: tensors of its own, which are numbered from `start`."""
        builder, end = (
            self.builder,
            [self.builder.block.site, *variables.text.source.statements][-1],
        )
        last, results = builder.current if len(names) == 1 else None, list[int]()
        for name in names:
            tensor = variables.get(name, last)
            if not isinstance(tensor, Tensor):
                message = f"the body of {op.name} assigns no tensor to the output `{name}`"
                builder.report(TextError("E_SPEC", end, message))
                tensor = builder.broken(end, [])
            elif tensor.number < start or tensor.number in results:
                tensor = passed_on(builder, end, tensor)
            results.append(tensor.number)
        return tuple(results)

    def _inside(self, drafted: DraftBlock, variables: Variables, body: list[ast.stmt]) -> object:
        with self._entered(drafted, variables):
            return self.run(body)

    @contextmanager
    def _entered(self, drafted: DraftBlock, variables: Variables) -> Iterator[None]:
        builder, evaluator = self.builder, self.evaluator
        first = next(iter(variables.values()), None)
        if isinstance(first, Tensor):
            builder.current = first
        outer = builder.block, builder.trail, builder.iterations, builder.takers
        around, evaluator.variables = evaluator.variables, variables
        builder.around.append(builder.block)
        is_op = isinstance(drafted.callee, Spec)
        builder.trail = Trail(builder.trail, drafted.site, drafted.name, is_op=is_op)
        builder.block = drafted
        builder.iterations = ()
        builder.descend(drafted.site)
        yield
        builder.depth -= 1
        builder.around.pop()
        builder.block, builder.trail, builder.iterations, builder.takers = outer
        evaluator.variables = around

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
