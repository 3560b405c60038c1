"""Solves a draft under a contract, trying the ranks and run-time multiples that it may need."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from contextlib import suppress

from attrs import define, evolve, field

from opspec.base.diagnostics import Diagnostic
from opspec.base.lazy import lazy
from opspec.base.limits import MAX_DIAGNOSTICS
from opspec.frontend.draft import Draft, DraftCall, diagnose
from opspec.infer.contract import Contract, End
from opspec.infer.fault import OPEN_CODES, Cause, Fault, Site
from opspec.infer.lowering import Lowered, lower
from opspec.infer.passes import first_pass, second_pass
from opspec.infer.sizes.conditions import EntryCondition, entry_conditions, refine
from opspec.infer.sizes.from_data import settle_checks
from opspec.infer.sizes.imported import default_imported_inputs
from opspec.infer.sizes.open_sizes import search_open_sizes
from opspec.infer.sizes.ties import constrain_ties
from opspec.infer.solver import Solver, Task
from opspec.infer.trace import Tracer
from opspec.ir.graph import Graph, Parts, UnbuiltError
from opspec.symbolic.search import Effort
from opspec.symbolic.show import show
from opspec.symbolic.size import substitute, unknowns

# Gives a contract's inputs and outputs, where each run-time size is a multiple of its step.
Ends = Callable[[Mapping[str, int]], tuple[list[End], list[End]]]
_MAX_RANK_TRIES = 64


@define(slots=False)
class Outcome:
    """Where a solver ended. `effort` is that of every solver that it took."""

    solver: Solver
    conditions: list[EntryCondition] = field(factory=list)
    effort: float = 0

    @property
    def faults(self) -> list[Fault]:
        """One for each place in the text, however often a loop or a block comes by."""
        distinct: dict[object, Fault] = {}
        for fault in self.solver.faults:
            distinct.setdefault((self.solver.span_of(fault.site) or fault.site, fault.code), fault)
        return list(distinct.values())[:MAX_DIAGNOSTICS]

    @lazy
    def _lowered(self) -> Lowered:
        return lower(self.solver)

    @property
    def graph(self) -> Graph:
        return self._lowered.graph

    @lazy
    def late_diagnostics(self) -> list[Diagnostic]:
        """Mistakes that show once all else is resolved, as in `init=`, `trainable=` and `tie=`."""
        draft = self.solver.draft
        may_have_any = draft.has_options or draft.source.origin or draft.optional
        if self.solver.faults or draft.diagnostics or not may_have_any:
            return []
        found, distinct = self._lowered.diagnostics, dict[object, Diagnostic]()
        if draft.has_options and not found:
            members = dict(draft.root.walk())
            with suppress(UnbuiltError):
                found = [(members[path], d) for path, d in self.graph.weight_table.diagnostics]
        for member, each in found:
            site, trail = member.site, member.trail
            located = diagnose(draft.source, site, trail, each.code, each.message, each.helps)
            distinct.setdefault((located.span, each.code), located)
        return list(distinct.values())[:MAX_DIAGNOSTICS]

    @property
    def is_resolved(self) -> bool:
        return not (self.late_diagnostics or self.solver.faults or self.solver.draft.diagnostics)


def infer_under(contract: Contract, draft: Draft, parts: Parts) -> tuple[Outcome, Contract]:
    """Solve again where an op says that a run-time size is often 0, unless that does harm."""
    outcome = infer(draft, contract.ends, contract.compute, parts)
    if outcome.solver.often_zero and not outcome.solver.faults:
        wider = evolve(contract, may_be_zero=frozenset(outcome.solver.often_zero))
        other = infer(draft, wider.ends, contract.compute, parts)
        if not other.solver.faults:
            return other, wider
    return outcome, contract


def infer(draft: Draft, ends: Ends, compute: str, parts: Parts) -> Outcome:
    """Solve again whenever a run-time size turns out to be a multiple of something."""
    steps: dict[str, int] = {}
    causes: dict[str, Cause] = {}
    effort = 0.0
    while True:
        outcome = with_best_ranks(Task(draft, *ends(steps), compute, parts))
        solver, effort = outcome.solver, effort + outcome.effort
        outcome.effort = effort
        if not (solver.conditions or steps):
            return outcome
        finer = refine(solver.conditions, steps)
        if not finer:
            break
        for name, (step, truth) in finer.items():
            steps[name], causes[name] = step, solver.conditions[truth]
    searching = Effort()
    outcome.conditions = entry_conditions(solver, steps, causes, searching)
    outcome.effort += searching.spent
    return outcome


def with_best_ranks(task: Task) -> Outcome:
    search = _RankSearch(task)
    return Outcome(search.best({}), effort=search.effort)


def _solved(task: Task, lengths: Mapping[int, int]) -> Solver:
    """A size that meets a fixed 1 is 1 too, unless the rest of the network determines it."""
    solver = _after_passes(Solver(task, lengths))
    left_open = {
        place
        for place, size in solver.facing_a_one.items()
        if not solver.lost.issuperset(unknowns(solver.system.resolve(size)))
    }
    if not left_open:
        return solver
    other = _after_passes(Solver(task, lengths, left_open))
    other.effort = solver.effort = other.effort + solver.effort
    return min(other, solver, key=lambda s: sum(f.code not in OPEN_CODES for f in s.faults))


def _after_passes(solver: Solver) -> Solver:
    first_pass(solver)
    if solver.system.rank:
        if solver.draft.has_options:
            constrain_ties(solver)
        default_imported_inputs(solver)
        if len(solver.system.values) < len(solver.system.rank):
            search_open_sizes(solver)
    if solver.pending or solver.system.rank:
        second_pass(solver)
    if solver.checks:
        settle_checks(solver)
    return solver


class _RankSearch:
    """Chooses among the lengths that the ops which follow an open pack leave possible.

    No axis is added unless something asks for it. Where axes must be added and several numbers
    of them work, the call is ambiguous.
    """

    def __init__(self, task: Task) -> None:
        self.task, self.tries, self.effort = task, 0, 0.0

    def best(self, lengths: dict[int, int]) -> Solver:
        first = _solved(self.task, lengths)
        self.effort += first.effort
        clashing = _clashing(first) if first.choices else set()
        for index, candidates in first.choices.items():
            call = self.task.draft.calls[index]
            if candidates[0] == 0 and call not in clashing:
                continue
            earlier = {i: n for i, n in first.lengths.items() if i < index or i in lengths}
            viable: list[Solver] = []
            for length in filter(None, candidates):
                self.tries += 1
                if self.tries > _MAX_RANK_TRIES:
                    message = "the solver reached its limit before it could settle the rank"
                    helps = ("list every axis",)
                    return _overruled(first, Fault("E_UNDECIDED", call, message, helps=helps))
                other = self.best(earlier | {index: length})
                if any(fault.code == "E_UNDECIDED" for fault in other.faults):
                    return other
                if call not in _clashing(other):
                    viable.append(other)
                if len(viable) == 2:
                    return _overruled(viable[0], _ambiguous(call, viable))
            return viable[0] if viable else first
        return first


def _clashing(solver: Solver) -> set[Site]:
    """The calls that some conflict involves."""
    faults = [fault for fault in solver.faults if fault.code == "E_CONSTRAINT"]
    involved = {fault.site for fault in faults}
    if faults and solver.lengths:
        tracer = Tracer(solver)
        for fault in faults:
            involved.update(tracer.producers[tensor] for tensor, _ in tracer.ancestors(fault.axes))
            involved.update(tracer.sources(fault.axes, fault.causes))
    return involved


def _ambiguous(call: DraftCall, viable: list[Solver]) -> Fault:
    shapes, name = [], ""
    for solver in viable:
        name, value = next(iter(solver.pending[call.index].own.items()))
        shapes.append(show(substitute(solver.system.resolve(value), solver.examples)))
    both = f"{shapes[0]} and {shapes[1]} both work"
    helps = (f"list every axis in `{name}`, with None for a size to infer",)
    message = f"nothing determines how many axes `{name}` has: {both}"
    return Fault("E_AMBIGUOUS", call, message, helps=helps)


def _overruled(solver: Solver, fault: Fault) -> Solver:
    solver.faults = [fault, *(other for other in solver.faults if other.code not in OPEN_CODES)]
    return solver
