"""What is known of a draft's sizes while it is solved: types, constraints and faults."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import NamedTuple

from opspec.base.diagnostics import Span, counted
from opspec.base.lazy import lazy
from opspec.frontend.draft import Draft, DraftCall, as_written
from opspec.infer.contract import CONTRACT, End
from opspec.infer.fault import Cause, Fault, Site, TensorAxis, worded
from opspec.infer.ranks import Lookahead
from opspec.ir.graph import Instance, Parts, TensorType, Values
from opspec.spec.evaluate.evaluation import Evaluation
from opspec.spec.evaluate.probe import culprits, masked, probe
from opspec.spec.format.model.data_sizes import Limits
from opspec.symbolic.condition import Truth, conjuncts, equal
from opspec.symbolic.scope import Need, Rule
from opspec.symbolic.show import show
from opspec.symbolic.size import Atom, Dim, Symbol, Unknown, from_data, leaves, unknowns
from opspec.symbolic.system import Constraint, System

# The rule of a tie's constraint, which belongs to no spec.
TIE = Rule("")
# A call's index, and an axis of the shape that its inputs are stretched to.
CallAxis = tuple[int, int]


class Task(NamedTuple):
    """A draft to solve between the ends of its contract, in the dtype `compute`.

    `home` keeps its sizes that depend on data apart from those of other graphs.
    """

    draft: Draft
    inputs: list[End]
    outputs: list[End]
    compute: str
    parts: Parts
    home: str = "network"


class Pending(NamedTuple):
    """A call that met an unknown. `own` holds the unknowns that it made, by the spec's names."""

    inputs: tuple[TensorType, ...]
    outputs: tuple[TensorType, ...]
    sizes: Values
    own: Values


class Solver:
    """`lengths` fixes the open pack of some calls; `choices` tells where others had several.

    Calls are keyed by their index. After a mistake, a tensor whose rank is unknown has no entry in
    `types`, and one whose dtype is unknown has "" for it.
    """

    def __init__(
        self, task: Task, lengths: Mapping[int, int], unstretched: Collection[CallAxis] = ()
    ) -> None:
        self.task, self.draft = task, task.draft
        self.inputs, self.outputs = task.inputs, task.outputs
        self.lengths = dict(lengths)
        self.choices: dict[int, list[int]] = {}
        self.types: dict[int, TensorType] = {}
        self.instances: dict[int, Instance] = {}
        self.pending: dict[int, Pending] = {}
        # Tensors that may hold an unknown, each with how many had been bound when it was typed.
        self.open: dict[int, int] = {}
        self.system = System[Site]()
        self.conditions: dict[Truth, Cause] = {}  # on run-time sizes alone
        self.checks: dict[Site, dict[Truth, Cause]] = {}  # on sizes that depend on data
        self.often_zero: set[str] = set()  # run-time sizes, as some op that takes them says
        self._data_sizes: dict[int, Values] = {}
        self.faults: list[Fault] = []
        self.tainted: set[Unknown] = set()  # what a mistake may have kept from being determined
        self.lost: set[Unknown] = set()  # stand-ins for the sizes that a mistake hides
        self.hidden_calls = 0  # those given such sizes or no rank, if the draft has a `patience`
        self.examples: dict[Atom, Dim] = {}  # values that would do for ambiguous sizes
        self.unfollowed_ties: list[tuple[Span, str, list[Unknown]]] = []
        # Open sizes that meet a fixed 1, and the places where such a size is to be 1 itself.
        self.facing_a_one: dict[CallAxis, Dim] = {}
        self.unstretched = unstretched
        self.effort: float = len(self.draft.calls) + 20  # searches add theirs
        self.inner_ends: dict[End, int] = {}  # the ports of imported networks, with their tensors
        self.arguments: dict[int, tuple[object, ...]] = {}  # of the calls that read shapes
        self._probes: dict[object, Evaluation] = {}

    def span_of(self, site: Site) -> Span | None:
        if isinstance(site, End):
            return site.span
        return self.draft.source.span(as_written(self.draft.source, site.site, site.trail)[0])

    def tensor_of(self, end: End) -> int:
        if end in self.inner_ends:
            return self.inner_ends[end]
        tensors = [*self.draft.root.inputs.values(), *self.draft.outputs]
        tensor = tensors[[*self.inputs, *self.outputs].index(end)]
        assert tensor is not None
        return tensor

    def is_typed(self, call: DraftCall) -> bool:
        """Whether the ranks of all its inputs are known, and its arguments."""
        has_arguments = not call.measured or call.index in self.arguments
        return has_arguments and all(tensor in self.types for tensor in call.inputs)

    def probe(self, call: DraftCall) -> Evaluation:
        assert call.op
        ranks = tuple([len(self.types[tensor][0]) for tensor in call.inputs])
        args = masked(self.arguments[call.index]) if call.measured else call.args
        key = call.op, args, call.ports, ranks, self.lengths.get(call.index)
        if key not in self._probes:
            self._probes[key] = probe(*key)
        return self._probes[key]

    def axes_of(self, site: Site, need: Need, at_the_time: bool = False) -> list[TensorAxis]:
        """The axes behind a need, with sizes as now or as when it arose."""
        if isinstance(site, End):
            axis = need.values[2] if len(need.values) == 3 else None
            return [(self.tensor_of(site), axis)] if isinstance(axis, int) else []
        if need.rule is TIE:
            return []
        waiting = self.pending.get(site.index)
        types = waiting.inputs if waiting else [self.types[tensor] for tensor in site.inputs]
        shapes, own = tuple([shape for shape, _ in types]), waiting.own if waiting else {}
        if not at_the_time:
            shapes = self.system.resolve(shapes)
            own = {name: self.system.resolve(value) for name, value in own.items()}
        found = culprits(self.probe(site), need.rule, shapes, own)
        return [(site.inputs[position], axis) for position, axis in found]

    def require(self, need: Need, site: Site) -> None:
        if self.lost and not self.lost.isdisjoint(involved := unknowns((need.truth, need.values))):
            self.tainted.update(involved)  # whatever it says follows from an earlier mistake
        elif need.truth is False:
            self.conflict(Constraint(False, need, site))
        elif unknowns(need.truth):
            self.system.add(need, site)
            while self.system.conflicts:
                self.conflict(self.system.conflicts.pop(0))
        elif need.truth is not True:
            self.note(need, site)

    def note(self, need: Need, site: Site) -> None:
        """Keep a condition on run-time sizes, with the first site that needs it."""
        for part in conjuncts(need.truth):
            if part in self.conditions:
                continue
            kept = self.checks.setdefault(site, {}) if from_data(part) else self.conditions
            kept[part] = Constraint(part, need, site)

    def data_sizes(self, call: DraftCall, wanted: Mapping[str, Limits]) -> Values:
        """New symbols for a call's sizes that depend on data: `M`, then `M2` and so on."""
        if call.index not in self._data_sizes:
            self._data_sizes[call.index] = {
                name: Symbol(self._spare(name), 1, limits.least, self.task.home).size
                for name, limits in wanted.items()
            }
        return self._data_sizes[call.index]

    def _spare(self, stem: str) -> str:
        taken = self._size_names
        name = stem
        while name in taken:
            taken[stem] += 1
            name = f"{stem}{taken[stem]}"
        taken[name] = 1
        return name

    @lazy
    def _size_names(self) -> dict[str, int]:
        """Those in use, each with the last number that was put after it."""
        shapes = tuple([end.shape for end in self.inputs])
        return {leaf.name: 1 for leaf in leaves(shapes) if isinstance(leaf, Symbol)}

    def conflict(self, constraint: Cause) -> Fault:
        need, site = constraint.need, constraint.site
        involved = unknowns((need.truth, *need.values))
        self.tainted.update(involved)
        fault = Fault("E_CONSTRAINT", site, worded(need, self.system.values), need.rule.text)
        fault.axes, fault.names = self.axes_of(site, need), need.rule.names
        fault.causes = self.system.support(involved)
        self.faults.append(fault)
        return fault

    def check_outputs(self) -> None:
        for end, tensor in zip(self.outputs, self.draft.outputs, strict=True):
            self.check_output(end, tensor)

    def check_output(self, end: End, tensor: int | None) -> None:
        if tensor is None or tensor not in self.types:
            self.tainted.update(unknowns(end.shape))
            return
        shape, dtype = self.types[tensor]
        if end.dtype and dtype and end.dtype != dtype:
            message = f"the output `{end.name}` is {dtype}, but should be {end.dtype}"
            self.faults.append(Fault("E_DTYPE", end, message, tensors=[tensor]))
        if end.shape is None or end.shape == shape:
            return
        wanted = self.system.resolve(end.shape)
        if len(shape) != len(wanted):
            self.tainted.update(unknowns((shape, wanted)))
            axes = counted(len(shape), "axis", "axes")
            has = f"{show(self.system.resolve(shape))} has {axes}"
            message = f"the output `{end.name}` should be {show(wanted)}, but {has}"
            self.faults.append(Fault("E_CONSTRAINT", end, message, tensors=[tensor]))
            return
        template = f"axis {{2}} of the output `{end.name}` is {{0}}, but should be {{1}}"
        for axis, (got, size) in enumerate(zip(shape, wanted, strict=True)):
            self.require(Need(equal(got, size), CONTRACT, template, (got, size, axis)), end)

    @lazy
    def lookahead(self) -> Lookahead:
        pairs = zip(self.outputs, self.draft.outputs, strict=True)
        wanted = {t: len(end.shape) for end, t in pairs if t is not None and end.shape is not None}
        for block in self.draft.networks:
            assert block.imported and block.imported.source.contract
            ports = zip(block.imported.source.contract.outputs, block.outputs, strict=True)
            wanted |= {tensor: len(port.axes) for port, tensor in ports if port.axes is not None}
        return Lookahead(self.draft, wanted, self.types)
