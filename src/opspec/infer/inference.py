"""Solves a graph under a contract, trying the ranks and run-time multiples that it may need."""

from __future__ import annotations

from collections.abc import Callable, Mapping

from attrs import define, field

from opspec.base.diagnostics import Diagnostic, Error
from opspec.explain.blame import diagnostic, span_of
from opspec.frontend.graph import Graph
from opspec.infer.contract import End
from opspec.infer.fault import OPEN_CODES, Fault
from opspec.infer.sizes.conditions import EntryCondition, entry_conditions, refine
from opspec.infer.sizes.open_sizes import settle
from opspec.infer.sizes.system import Constraint
from opspec.infer.solver import Settings, Solver
from opspec.infer.trace import Tracer
from opspec.ir.instance import Measure, Solution
from opspec.symbolic.show import show
from opspec.symbolic.size import substitute

Ends = Callable[[Mapping[str, int]], tuple[list[End], list[End]]]
_MAX_RANK_TRIALS = 64
_MAX_REPORTED = 50


@define
class Attempt:
    solver: Solver
    solution: Solution | None
    conditions: list[EntryCondition] = field(factory=list)
    sizes: tuple[str, ...] = ()  # the names of the run-time sizes
    effort: float = 0  # of every solver that it took

    @property
    def faults(self) -> list[Fault]:
        """One for each place in the text, however often a loop or a block comes by."""
        distinct: dict[object, Fault] = {}
        for fault in self.solver.faults:
            distinct.setdefault(
                (span_of(self.solver, fault.where) or fault.where, fault.code), fault
            )
        return list(distinct.values())[:_MAX_REPORTED]

    def diagnostics(self) -> list[Diagnostic]:
        tracer = Tracer(self.solver)
        return [diagnostic(fault, tracer) for fault in self.faults]


def settings(compute: str, measure: Measure) -> Settings:
    return Settings(compute, measure, _solve_body)


def _solve_body(chosen: Settings, graph: Graph, inputs: list[End], outputs: list[End]) -> Solution:
    attempt = _Ranks(graph, inputs, outputs, chosen).decide({})
    if attempt.solution is None:
        raise Error(*graph.diagnostics, *attempt.diagnostics())
    return attempt.solution


def attempt(graph: Graph, ends: Ends, chosen: Settings) -> Attempt:
    """Solve again whenever a run-time size turns out to be a multiple of something."""
    steps: dict[str, int] = {}
    causes: dict[str, Constraint] = {}
    effort = 0.0
    while True:
        ranks = _Ranks(graph, *ends(steps), chosen)
        result = ranks.decide({})
        solver, effort = result.solver, effort + ranks.effort
        result.effort = effort
        if not (solver.conditions or steps):
            return result
        finer = refine(solver.conditions, steps)
        if not finer:
            break
        for name, (step, truth) in finer.items():
            steps[name], causes[name] = step, solver.conditions[truth]
    result.conditions = entry_conditions(solver, steps, causes)
    if solver.faults:
        result.solution = None
    return result


class _Ranks:
    """Chooses among the lengths that the ops which follow an open pack leave possible.

    No axis is added unless something asks for it. Where axes must be added and several numbers
    of them work, the call is ambiguous.
    """

    def __init__(
        self, graph: Graph, inputs: list[End], outputs: list[End], chosen: Settings
    ) -> None:
        self.caught = graph, inputs, outputs, chosen
        self.trials, self.effort = 0, 0.0

    def decide(self, lengths: dict[int, int]) -> Attempt:
        solver = Solver(*self.caught, lengths)
        first = Attempt(solver, settle(solver))
        self.effort += solver.effort
        clashing = _clashing(first) if solver.choices else ()
        for index, candidates in solver.choices.items():
            if candidates[0] == 0 and index not in clashing:
                continue
            earlier = {i: n for i, n in solver.lengths.items() if i < index or i in lengths}
            viable: list[Attempt] = []
            for length in candidates[candidates[0] == 0 :]:
                self.trials += 1
                if self.trials > _MAX_RANK_TRIALS:
                    message = "the solver reached its limit before it could settle the rank"
                    return _overrule(
                        first, Fault("E_UNDECIDED", index, message, helps=("list every axis",))
                    )
                trial = self.decide(earlier | {index: length})
                if any(fault.code == "E_UNDECIDED" for fault in trial.solver.faults):
                    return trial
                if index not in _clashing(trial):
                    viable.append(trial)
                if len(viable) == 2:
                    return _overrule(viable[0], _ambiguous(index, viable))
            return viable[0] if viable else first
        return first


def _clashing(result: Attempt) -> set[object]:
    """The calls that some conflict involves."""
    faults = [fault for fault in result.solver.faults if fault.code == "E_CONSTRAINT"]
    involved: set[object] = {fault.where for fault in faults}
    if faults and result.solver.lengths:
        tracer = Tracer(result.solver)
        for fault in faults:
            involved.update(tracer.producers[tensor] for tensor, _ in tracer.ancestors(fault.axes))
            involved.update(tracer.sources(fault.axes, fault.causes))
    return involved


def _ambiguous(index: int, viable: list[Attempt]) -> Fault:
    shapes, name = [], ""
    for result in viable:
        solver = result.solver
        name, value = next(iter(solver.pending[index].solved.items()))
        shapes.append(show(substitute(solver.system.resolve(value), solver.examples)))
    message = (
        f"nothing determines how many axes `{name}` has: {shapes[0]} and {shapes[1]} both work"
    )
    helps = (f"list every axis in `{name}`, with None for a size to infer",)
    return Fault("E_AMBIGUOUS", index, message, helps=helps)


def _overrule(result: Attempt, fault: Fault) -> Attempt:
    others = [other for other in result.solver.faults if other.code not in OPEN_CODES]
    result.solver.faults, result.solution = [fault, *others], None
    return result
