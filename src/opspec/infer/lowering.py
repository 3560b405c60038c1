"""Turns a solved draft into the IR. What a mistake left unresolved is left out."""

from __future__ import annotations

import ast
from types import MappingProxyType
from typing import NamedTuple

from opspec.base.diagnostics import Diagnostic, Span
from opspec.frontend.draft import DraftBlock, DraftCall, Member, Trail
from opspec.infer.sizes.from_data import check_for, sizes_tested
from opspec.infer.sizes.outer import OuterSizes
from opspec.infer.solver import Solver
from opspec.ir.graph import Block, Call, Graph, Instance, Iteration, Module, TensorType
from opspec.ir.sharing import UnsharableError, check_wiring, shared
from opspec.symbolic.show import show
from opspec.symbolic.size import has_unknown


class Lowered(NamedTuple):
    """`diagnostics` are the mistakes that show only now, each with the member that it is at."""

    graph: Graph
    diagnostics: list[tuple[Member, Diagnostic]]


def lower(solver: Solver) -> Lowered:
    """The network keeps the draft's numbers for its tensors, and each block counts from 0."""
    root, lowering = solver.draft.root, _Lowering(solver)
    pairs = zip(solver.outputs, solver.draft.outputs, strict=True)
    outputs = {end.name: tensor for end, tensor in pairs if tensor is not None}
    needs = [cause.need._replace(truth=truth) for truth, cause in solver.conditions.items()]
    calls = lowering.calls(root)
    graph = Graph.of(
        root.inputs, outputs, calls, lowering.types, root.variables, needs, lowering.optional
    )
    return Lowered(graph, lowering.diagnostics)


class _Lowering:
    def __init__(self, solver: Solver) -> None:
        draft = solver.draft
        self.instances, self.source = solver.instances, draft.source
        self.types: dict[int, TensorType] = solver.types
        self.optional, self._checks = draft.optional, solver.checks
        self.is_whole = not (solver.faults or draft.diagnostics)
        if not self.is_whole:
            resolved = {t: solver.system.resolve(kind) for t, kind in solver.types.items()}
            self.types = {t: kind for t, kind in resolved.items() if _is_known(kind)}
        self.diagnostics: list[tuple[Member, Diagnostic]] = []
        self._outer = OuterSizes(draft, self.types)
        self._spans: dict[ast.AST, Span] = {}
        self._graphs: dict[Member, Graph] = {}
        self._paths: dict[Member, str] = {}
        self._shared: dict[Member, Instance] = {}
        if draft.has_options:
            self._share(draft.root)

    def calls(self, block: DraftBlock) -> list[Call]:
        calls = []
        for name, member in block.members.items():
            span, loops = self._span(member.site), self._loops(member.trail)
            if isinstance(member, DraftBlock):
                callee, inputs, outputs = self._block(member)
                module = Module(name, member.name, span, member.options)
                call = Call(module, callee, inputs, outputs, span, loops)
                if callee.instance and member.declared and member.declared in self._checks:
                    call = self._with_sizes(call, callee.instance, member.declared, block)
            elif instance := self.instances.get(member.index):
                module = Module(name, instance.op.name, span, member.options)
                used = self._shared.get(member, instance)
                call = Call(module, used, member.inputs, member.outputs, span, loops)
                is_open = (instance.inferred or member.measured) and instance.outer_sizes
                if is_open or member in self._checks:
                    call = self._with_sizes(call, instance, member, block)
            else:
                continue
            calls.append(self._again(call, member.tie) if member.tie else call)
        return calls

    def _share(self, root: DraftBlock) -> None:
        """Give each module that has several calls an instance that suits them all."""
        self._paths = {member: path for path, member in root.walk()}
        uses: dict[Member, list[DraftCall]] = {}
        for member in self._paths:
            if member.same_as and isinstance(member, DraftCall):
                uses.setdefault(member.same_as, []).append(member)
        for first, later in uses.items() if self.is_whole else ():
            assert isinstance(first, DraftCall)
            try:
                self._shared[first] = shared([self.instances[c.index] for c in (first, *later)])
            except UnsharableError as caught:
                self._refuse_tie(later[-1], first, caught)

    def _again(self, call: Call, first: Member) -> Call:
        path = self._paths[first]
        name, span = path.rpartition(".")[2], self._span(first.site)
        return call._replace(module=Module(name, call.module.kind, span, first.options), tie=path)

    def _refuse_tie(self, member: Member, first: Member, cause: UnsharableError) -> None:
        message = f"`{self._paths[first]}` cannot be called again here: the calls {cause}"
        helps = ('to share some weights alone, name them: tie={"weight": "other.weight"}',)
        self.diagnostics.append((member, Diagnostic("E_CONSTRAINT", message, helps=helps)))

    def _with_sizes(
        self, call: Call, instance: Instance, member: DraftCall, block: DraftBlock
    ) -> Call:
        given, conditions = instance.outer_sizes.values(), tuple(self._checks.get(member, ()))
        axes = {size for shape, _ in instance.inputs for size in shape}
        wanted = (*given, *[size for each in conditions for size in sizes_tested(each, axes)])
        if found := self._outer.find(wanted, member, block):
            measured, sizes = found
            read = dict(zip(wanted, sizes, strict=True))
            checks = [check_for(each, read, call.module.kind) for each in conditions]
            return call._replace(measured=measured, sizes=sizes[: len(given)], checks=tuple(checks))
        message = f"{instance.op.name} needs the sizes {show(wanted)}, which no tensor here tells"
        helps = ("fix one of those sizes",)
        self.diagnostics.append((member, Diagnostic("E_CONSTRAINT", message, helps=helps)))
        return call

    def _block(self, block: DraftBlock) -> tuple[Block, tuple[int, ...], tuple[int, ...]]:
        """The block, with the outer numbers of what it reads from outside and what it gives."""
        inner = self.calls(block)
        members = [member for _, member in block.walk() if isinstance(member, DraftCall)]
        made = {tensor for member in members for tensor in member.outputs}
        read = [t for member in members for t in member.inputs]
        read += [tensor for call in inner for tensor in (*call.inputs, *call.measured)]
        inputs = _named_inputs(block, {t: None for t in read if t not in made})
        results = [tensor for tensor in dict.fromkeys(block.outputs) if tensor in made]
        names = ["out"] if len(results) == 1 else [f"out{index}" for index in range(len(results))]

        numbers: dict[int, int] = {}

        def renumbered(tensors: tuple[int, ...]) -> tuple[int, ...]:
            return tuple([numbers.setdefault(tensor, len(numbers)) for tensor in tensors])

        own_inputs = dict(zip(inputs, renumbered(tuple(inputs.values())), strict=True))
        calls = [
            call._replace(
                inputs=renumbered(call.inputs),
                measured=renumbered(call.measured),
                outputs=renumbered(call.outputs),
            )
            for call in inner
        ]
        self._graphs[block] = graph = Graph.of(
            own_inputs,
            dict(zip(names, renumbered(tuple(results)), strict=True)),
            calls,
            {new: self.types[old] for old, new in numbers.items() if old in self.types},
            {numbers[old]: name for old, name in block.variables.items() if old in numbers},
            optional=[new for old, new in numbers.items() if old in self.optional],
        )
        if block.same_as and self.is_whole:
            try:
                check_wiring(self._graphs[block.same_as], graph)
            except UnsharableError as caught:
                self._refuse_tie(block, block.same_as, caught)
        network = block.imported.key if block.imported else ""
        instance = self.instances.get(block.declared.index) if block.declared else None
        whole = instance and instance.with_body(graph)
        callee = Block(graph, MappingProxyType(block.args), network, whole, block.parts)
        return callee, tuple(inputs.values()), tuple(results)

    def _span(self, site: ast.AST) -> Span:
        if site not in self._spans:
            self._spans[site] = self.source.span(site)
        return self._spans[site]

    def _loops(self, trail: Trail | None) -> tuple[Iteration, ...]:
        """The loops around a call, inside its own block."""
        if trail is None or trail.block:
            return ()
        return (*self._loops(trail.outer), Iteration(self._span(trail.site), trail.iteration))


def _named_inputs(block: DraftBlock, read: dict[int, None]) -> dict[str, int]:
    """Its parameters that it reads, and then the tensors that it takes from around it."""
    inputs: dict[str, int] = {}
    for name, tensor in block.inputs.items():
        if tensor in read and tensor not in inputs.values():
            inputs[name] = tensor
    for tensor in [tensor for tensor in read if tensor not in inputs.values()]:
        name = f"input{len(inputs)}"
        while name in block.inputs:
            name += "_"
        inputs[name] = tensor
    return inputs


def _is_known(kind: TensorType) -> bool:
    return bool(kind[1]) and not has_unknown([kind])
