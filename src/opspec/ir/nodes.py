"""The nodes of a plan, as users see them: one for each op call and each block."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import Any

from opspec.base.diagnostics import Span
from opspec.frontend.blanks import filled
from opspec.frontend.graph import Group
from opspec.ir.instance import Measure, Solution, Step, Weight
from opspec.ir.weights import step_weights, total_macs
from opspec.symbolic.show import plain
from opspec.symbolic.size import Dim

PlainShape = tuple[int | str, ...]


def block_ports(solution: Solution, group: Group) -> tuple[dict[str, int], dict[str, int]]:
    """A block's tensors by name: those that it reads from outside, and those that it gives."""
    read: dict[int, None] = {}
    made: set[int] = set()
    for _, member in group.walk():
        if isinstance(member, int):
            call = solution.graph.calls[member]
            read.update(dict.fromkeys(call.inputs))
            made.update(call.outputs)
    inputs: dict[str, int] = {}
    for name, tensor in group.inputs.items():
        if tensor in read and tensor not in inputs.values():
            inputs[name] = tensor
    for tensor in [t for t in read if t not in made and t not in inputs.values()]:
        name = f"input{len(inputs)}"
        while name in group.inputs:
            name += "_"
        inputs[name] = tensor
    results = [tensor for tensor in dict.fromkeys(group.outputs) if tensor in made]
    names = ["out"] if len(results) == 1 else [f"out{index}" for index in range(len(results))]
    return inputs, dict(zip(names, results, strict=True))


class Node:
    """An op call or a block. `children` holds a block's nodes, or a composite's parts."""

    def __init__(
        self, solution: Solution, measure: Measure, member: int | Group, name: str, parent: str = ""
    ) -> None:
        self.solution, self._measure, self.member = solution, measure, member
        self.name = name
        self.path = f"{parent}.{name}" if parent else name
        self.step: Step | None = solution.steps[member] if isinstance(member, int) else None

    @property
    def op(self) -> str:
        """The op's name, or the block's."""
        return self.member.block if isinstance(self.member, Group) else self._step.op.name

    @property
    def is_block(self) -> bool:
        return self.step is None

    @cached_property
    def args(self) -> Mapping[str, Any]:
        if isinstance(self.member, Group):
            return dict(filled(self.member.args, self.solution.graph.numbers))
        values = {name: plain(value) for name, value in self._step.args.items()}
        return self._step.op.Args.resolved(values)

    @cached_property
    def tensors(self) -> tuple[dict[str, int], dict[str, int]]:
        """The input and the output tensors' numbers in `solution`, by port."""
        if isinstance(self.member, Group):
            return block_ports(self.solution, self.member)
        call, op = self.solution.graph.calls[self.member], self._step.op
        inputs = zip(op.tensor_names(call.ports), call.inputs, strict=True)
        outputs = zip(op.tensor_names(op.output_ports(call.args)), call.outputs, strict=True)
        return dict(inputs), dict(outputs)

    @property
    def inner_tensors(self) -> tuple[list[int], list[int]]:
        """Its inputs and outputs as its children number them, which a composite does afresh."""
        if self.step and self.step.body:
            root = self.step.body.graph.root
            return list(root.inputs.values()), list(root.outputs)
        return list(self.tensors[0].values()), list(self.tensors[1].values())

    @property
    def inputs(self) -> dict[str, PlainShape]:
        return {name: plain(self.solution.types[t][0]) for name, t in self.tensors[0].items()}

    @property
    def outputs(self) -> dict[str, PlainShape]:
        return {name: plain(self.solution.types[t][0]) for name, t in self.tensors[1].items()}

    @property
    def span(self) -> Span:
        """Where the call is written."""
        graph = self.solution.graph
        site = (self.member if isinstance(self.member, Group) else graph.calls[self.member]).site
        assert site
        return graph.source.span(site)

    @cached_property
    def children(self) -> tuple[Node, ...]:
        if isinstance(self.member, Group):
            return nodes_of(self.solution, self._measure, self.member, self.path)
        body = self._step.body
        return nodes_of(body, self._measure, body.graph.root, self.path) if body else ()

    @cached_property
    def weight_keys(self) -> tuple[str, ...]:
        """Its keys in `plan.weights`, those of its children included."""
        if self.step:
            return tuple([f"{self.path}.{key}" for key in step_weights(self.step, self._measure)])
        return tuple([key for child in self.children for key in child.weight_keys])

    @property
    def steps(self) -> list[Step]:
        if isinstance(self.member, Group):
            return [self.solution.steps[m] for _, m in self.member.walk() if isinstance(m, int)]
        return [self._step]

    @property
    def macs_formula(self) -> Dim | None:
        """Its multiply-adds in terms of the run-time sizes; `None` if a spec does not say."""
        return total_macs(self.steps)

    @property
    def _step(self) -> Step:
        assert self.step
        return self.step

    def __repr__(self) -> str:
        return f"<node {self.path}: {self.op} {self.inputs} -> {self.outputs}>"


def nodes_of(
    solution: Solution, measure: Measure, group: Group, path: str = ""
) -> tuple[Node, ...]:
    return tuple([Node(solution, measure, m, name, path) for name, m in group.members.items()])


def count_parameters(weights: Iterable[Weight]) -> int:
    """Tied weights count once, where they are defined."""
    return sum(math.prod(w.shape) for w in weights if not (w.buffer or w.tied_to))
