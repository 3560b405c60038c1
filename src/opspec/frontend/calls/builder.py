"""Collects calls into a graph, names them, and keeps the mistakes met on the way."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from attrs import evolve

from opspec.base.diagnostics import Diagnostic
from opspec.base.limits import MAX_DEPTH, MAX_DIAGNOSTICS, MAX_NODES
from opspec.frontend.calls.binding import Given, as_now_written, bind_arguments, bind_ports
from opspec.frontend.calls.chains import Takers
from opspec.frontend.calls.options import Options, node_name, weight_options
from opspec.frontend.calls.repeats import check_arguments, find_module, first_arguments
from opspec.frontend.draft import DraftBlock, DraftCall, Member, Trail, as_written, diagnose
from opspec.frontend.measures import measured_tensors
from opspec.frontend.source import Source
from opspec.frontend.values import Broken, FollowOnError, LimitError, Tensor, TextError
from opspec.spec.format.arguments import CALL_OPTIONS
from opspec.spec.op import Op

_MAX_TENSORS = 2 * MAX_NODES
_OPTIONS = frozenset(CALL_OPTIONS)


class Taken(NamedTuple):
    """A node's own name, its weight options, and the earlier call whose module it uses."""

    name: str = ""
    options: Options | None = None
    tie: Member | None = None


_NOTHING_TAKEN = Taken()


class Builder:
    def __init__(self, source: Source) -> None:
        self.source = source
        self.calls: list[DraftCall] = []
        self.block = self.root = DraftBlock("", ast.Pass())
        self.around: list[DraftBlock] = []  # those that hold `block`, outermost first
        self.tensors = 0
        self.current: Tensor | None = None
        self.trail: Trail | None = None
        self.iterations: tuple[int, ...] = ()
        self.has_options = self.has_measures = False
        self.contracted: list[DraftBlock] = []
        self.dropped: set[int] = set()  # the tensors of files that were run for their blocks
        self.optional: set[int] = set()
        self.depth = 0
        self._name_counts: dict[ast.AST, int] = {}
        self.takers = Takers(None)
        self.last_site: ast.AST | None = None  # of the call that set the current tensor
        self.diagnostics: dict[tuple[ast.AST | None, str], Diagnostic] = {}

    def new_tensor(self) -> Tensor:
        self.tensors += 1
        return Tensor(self.tensors - 1)

    @contextmanager
    def scratch(self) -> Iterator[None]:
        """Drop the calls that are made inside. Mistakes are kept."""
        kept, first = (self.calls, self.current, self.has_options, self.contracted), self.tensors
        self.calls, self.contracted = [], []
        yield
        stand_ins = [call for call in self.calls if call.op is None]
        self.calls, self.current, self.has_options, self.contracted = kept
        self.dropped.update(range(first, self.tensors))
        for call in stand_ins:  # the variables that hold them live on
            self.dropped.difference_update(call.outputs)
            self.calls.append(evolve(call, index=len(self.calls), inputs=()))

    def note_names(self, target: ast.expr, value: ast.expr) -> None:
        """An op may give as many tensors as there are names in `a, b = op(...)`."""
        if isinstance(target, ast.Tuple | ast.List) and ast.Starred not in map(type, target.elts):
            self._name_counts[value] = len(target.elts)

    def descend(self, node: ast.AST) -> None:
        self.depth += 1
        if self.depth > MAX_DEPTH:
            raise LimitError(node, f"blocks and loops are nested more than {MAX_DEPTH} deep")

    def report(self, error: TextError | None) -> None:
        """Keep a mistake, once for its place however often a loop or a block comes by."""
        if error is None:
            return
        key = as_written(self.source, error.node, self.trail)[0], error.code
        if key in self.diagnostics:
            return
        self.diagnostics[key] = diagnose(
            self.source, error.node, self.trail, error.code, str(error), error.helps
        )
        if len(self.diagnostics) >= MAX_DIAGNOSTICS:
            raise LimitError(error.node, f"stopped after {MAX_DIAGNOSTICS} mistakes")

    def broken(self, site: ast.AST, inputs: list[Tensor]) -> Broken:
        """A stand-in for a refused call's result, so that what follows is still checked."""
        self._check_room(site)
        result = Broken(self.new_tensor().number, bool(inputs))
        numbers = tuple(tensor.number for tensor in inputs)
        call = DraftCall(len(self.calls), None, (), (), numbers, (result.number,), site, self.trail)
        self.calls.append(call)
        return result

    def take_current(self, site: ast.AST) -> Tensor:
        """The input of a call that is given none."""
        tensor = self.last_result(site)
        self.takers.note(site, tensor, self.last_site)
        return tensor

    def last_result(self, site: ast.AST) -> Tensor:
        if not self.tensors:
            fix = "add an input to the contract, or start with an op that takes no tensor"
            raise TextError("E_ARGUMENT", site, "there is no tensor yet", fix)
        if self.current is None:
            raise TextError(
                "E_ARGUMENT",
                site,
                "there is no current tensor, because the call before gave several",
                "name its results, as in `a, b = ...`, and pass one of them first",
            )
        return self.current

    def take_options(self, site: ast.AST, named: dict[str, Given]) -> Taken:
        """Takes the keywords that every call has out of `named`."""
        given = {key: named.pop(key) for key in _OPTIONS.intersection(named)}
        for value, _ in given.values():
            if type(value) is Broken:
                raise FollowOnError
        name, options, tie = "", None, None
        if "tie" in given and isinstance(target := given["tie"][0], str | None):
            node = given.pop("tie")[1]
            if target is not None:
                tie = find_module(node, target, [*self.around, self.block])
                self.has_options = True
        try:
            if "name" in given:
                value, node = given.pop("name")
                name = node_name(node, value)
                if self.iterations:
                    name += "_".join(map(str, self.iterations))
            if given and tie:
                message = (
                    f"`{min(given)}` belongs to the first call of a module, not to a later one"
                )
                raise TextError("E_ARGUMENT", site, message)
            if given:
                options = weight_options(site, {key: item[0] for key, item in given.items()})
                self.has_options = True
        except TextError as error:
            self.report(error)
        return Taken(name, options, tie)

    def add_member(self, site: ast.AST, name: str, member: Member) -> None:
        members = self.block.members
        if name in members:
            line = self.source.span(members[name].site).line
            message = f"the node on line {line} already has the name `{name}`"
            self.report(TextError("E_NAME", site, message, "give one of them another name"))
            name = ""
        if not name:
            number = len(members)
            while (name := f"n{number}") in members:
                number += 1
        members[name] = member

    def call(
        self,
        op: Op,
        site: ast.AST,
        tensors: list[Tensor],
        values: list[Given],
        named: dict[str, Given],
    ) -> Tensor | tuple[Tensor, ...]:
        """Add a call of `op`, and give its result: one tensor, or a tuple of them."""
        plain = not named or _OPTIONS.isdisjoint(named)
        name, options, tie = _NOTHING_TAKEN if plain else self.take_options(site, named)
        ports, tensors = bind_ports(op, site, tensors, named, self.take_current)
        if op.written_as:
            values, named = [], as_now_written(op, op.written_as, site, values, named)
        if op.unpacked and site in self._name_counts:
            named.setdefault(op.unpacked, (self._name_counts[site], site))
        first_args = first_arguments(op, site, tie) if tie else None
        args = bind_arguments(op, site, values, named, self.report, first_args)
        self.last_site = site
        if args is None:
            self.current = self.broken(site, tensors)
            return self.current
        if tie:
            assert first_args is not None
            inferred = [index for index in op.widths if first_args[index] is None]
            rows = enumerate(zip(op.names, first_args, args, strict=True))
            check_arguments(site, [row for index, row in rows if index not in inferred])
        call = self.add_call(op, site, ports, tensors, args)
        call.options, call.tie, call.same_as = options, tie, tie
        self.add_member(site, name, call)
        return self.results_of(op, call.outputs)

    def results_of(self, op: Op, outputs: tuple[int, ...]) -> Tensor | tuple[Tensor, ...]:
        if op.gives_one or (len(outputs) == 1 and not op.spec.shape.outputs[0].variadic):
            self.current = Tensor(outputs[0])
            return self.current
        results = tuple(map(Tensor, outputs))
        self.current = results[0] if len(results) == 1 else None
        return results

    def add_call(
        self,
        op: Op,
        site: ast.AST,
        ports: tuple[str, ...],
        tensors: list[Tensor],
        args: tuple[object, ...],
    ) -> DraftCall:
        """For the solver. It is not yet a member of a block."""
        first = self.tensors
        self.tensors += 1 if op.gives_one else len(op.output_ports(args, _MAX_TENSORS + 1))
        if self.tensors > MAX_NODES:
            self._check_room(site)
        inputs, outputs = tuple([t.number for t in tensors]), tuple(range(first, self.tensors))
        call = DraftCall(len(self.calls), op, args, ports, inputs, outputs, site, self.trail)
        if self.has_measures:
            call.measured = measured_tensors(args)
        if self.optional:
            self._follow_optional(op, call)
        if self.dropped and not self.dropped.isdisjoint(call.inputs + call.measured):
            message = f"{op.name} is given a tensor, or a size, of the network in another file"
            fix = "make it a parameter of the block, or import the whole network"
            raise TextError("E_NAME", site, message, fix)
        self.calls.append(call)
        return call

    def _follow_optional(self, op: Op, call: DraftCall) -> None:
        """An op that cannot do without a tensor which is `None` gives `None` itself."""
        pairs = zip(call.ports, call.inputs, strict=True)
        ports = {port for port, tensor in pairs if tensor in self.optional}
        spare = {port.name for port in op.spec.shape.inputs if port.optional and not port.variadic}
        call.maybe = frozenset(ports & spare)
        if ports - spare or not self.optional.isdisjoint(call.measured):
            self.optional.update(call.outputs)

    def _check_room(self, site: ast.AST) -> None:
        if len(self.calls) >= MAX_NODES or self.tensors > _MAX_TENSORS:
            raise LimitError(site, f"the network has more than {MAX_NODES:,} nodes")
