"""Turns a solved draft into the IR. What a mistake left unresolved is left out."""

from __future__ import annotations

import ast
from types import MappingProxyType

from opspec.base.diagnostics import Span
from opspec.frontend.draft import DraftBlock, DraftCall, Trail
from opspec.infer.solver import Solver
from opspec.ir.graph import Block, Call, Graph, Iteration, Module, TensorType
from opspec.symbolic.size import has_unknown


def lower(solver: Solver) -> Graph:
    """The network keeps the draft's numbers for its tensors, and each block counts from 0."""
    root, lowering = solver.draft.root, _Lowering(solver)
    pairs = zip(solver.outputs, solver.draft.outputs, strict=True)
    outputs = {end.name: tensor for end, tensor in pairs if tensor is not None}
    needs = [cause.need._replace(truth=truth) for truth, cause in solver.conditions.items()]
    calls = lowering.calls(root)
    return Graph.of(root.inputs, outputs, calls, lowering.types, root.variables, needs)


class _Lowering:
    def __init__(self, solver: Solver) -> None:
        self.instances, self.source = solver.instances, solver.draft.source
        self.types: dict[int, TensorType] = solver.types
        if solver.faults or solver.draft.diagnostics:
            resolved = {t: solver.system.resolve(kind) for t, kind in solver.types.items()}
            self.types = {t: kind for t, kind in resolved.items() if _is_known(kind)}
        self._spans: dict[ast.AST, Span] = {}

    def calls(self, block: DraftBlock) -> list[Call]:
        calls = []
        for name, member in block.members.items():
            span, loops = self._span(member.site), self._loops(member.trail)
            if isinstance(member, DraftBlock):
                callee, inputs, outputs = self._block(member)
                module = Module(name, member.name, span, member.options)
                calls.append(Call(module, callee, inputs, outputs, span, loops))
            elif instance := self.instances.get(member.index):
                module = Module(name, instance.op.name, span, member.options)
                calls.append(Call(module, instance, member.inputs, member.outputs, span, loops))
        return calls

    def _block(self, block: DraftBlock) -> tuple[Block, tuple[int, ...], tuple[int, ...]]:
        """The block, with the outer numbers of what it reads from outside and what it gives."""
        members = [member for _, member in block.walk() if isinstance(member, DraftCall)]
        made = {tensor for member in members for tensor in member.outputs}
        read = {t: None for member in members for t in member.inputs if t not in made}
        inputs = _named_inputs(block, read)
        results = [tensor for tensor in dict.fromkeys(block.outputs) if tensor in made]
        names = ["out"] if len(results) == 1 else [f"out{index}" for index in range(len(results))]

        numbers: dict[int, int] = {}

        def renumbered(tensors: tuple[int, ...]) -> tuple[int, ...]:
            return tuple([numbers.setdefault(tensor, len(numbers)) for tensor in tensors])

        own_inputs = dict(zip(inputs, renumbered(tuple(inputs.values())), strict=True))
        calls = [
            call._replace(inputs=renumbered(call.inputs), outputs=renumbered(call.outputs))
            for call in self.calls(block)
        ]
        graph = Graph.of(
            own_inputs,
            dict(zip(names, renumbered(tuple(results)), strict=True)),
            calls,
            {new: self.types[old] for old, new in numbers.items() if old in self.types},
            {numbers[old]: name for old, name in block.variables.items() if old in numbers},
        )
        return Block(graph, MappingProxyType(block.args)), tuple(inputs.values()), tuple(results)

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
