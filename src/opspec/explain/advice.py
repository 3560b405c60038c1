"""Finds the nearest values that would remove a conflict. Each is tried before it is shown."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial

from attrs import evolve

from opspec.base.diagnostics import Error, OtherNumbers, Span, listing
from opspec.frontend.draft import Draft, DraftCall
from opspec.infer.contract import End, hole
from opspec.infer.fault import Fault, TensorAxis
from opspec.infer.inference import Ends, Outcome, infer
from opspec.infer.passes import first_pass
from opspec.infer.solver import Solver, Task
from opspec.infer.trace import Tracer
from opspec.spec.evaluate.evaluation import Evaluation, OpenRankError
from opspec.spec.evaluate.evaluator import evaluator_of
from opspec.spec.format.arguments import ArgumentError
from opspec.spec.format.schedule import axis_names
from opspec.symbolic.condition import Comparison, Junction, all_of, as_range, conjuncts
from opspec.symbolic.show import compiled, predicate, show
from opspec.symbolic.size import LARGEST, Dim, Size, Symbol, Unknown, leaves, unknowns

# All limits count work and not time, so that the same network always gets the same advice.
_EFFORT_BUDGET = 20_000
_NEARBY_ARGUMENTS = 64
_NEARBY_EARLIER = 3
_MAX_SETTERS = 3
_NEARBY_SIZES = 4096
_TRIES_EACH_WAY = 3
_MAX_HELPS = 3

Axis = tuple[str, int]  # of an input, by its name


class Adviser:
    def __init__(self, result: Outcome, ends: Ends) -> None:
        self.solver, self.ends = result.solver, ends
        self.draft, self.tracer = result.solver.draft, Tracer(result.solver)
        self.known = _identities(result)
        self.budget: float = _EFFORT_BUDGET

    def helps(self, fault: Fault) -> list[str]:
        if fault.code != "E_CONSTRAINT":
            return []
        if not fault.axes and (batched := self._with_batch(fault)):
            return batched
        places = list(fault.axes)
        for cause in fault.causes:
            places += self.solver.axes_of(cause.site, cause.need, at_the_time=True)
        if not places and isinstance(fault.site, DraftCall) and fault.inner and fault.site.inputs:
            tensor = fault.site.inputs[0]
            places = [(tensor, axis) for axis in range(len(self.solver.types[tensor][0]))]
        places = self.tracer.ancestors(places)
        found = itertools.chain(
            self._own_arguments(fault),
            self._input_sizes(fault, places),
            self._earlier_arguments(fault, places),
        )
        return list(itertools.islice(found, _MAX_HELPS))

    def _works(self, fault: Fault, draft: Draft, ends: Ends) -> bool:
        """Whether the fault goes, and any others stay just as they were."""
        if self.budget < self.solver.effort:
            return False
        try:
            result = infer(draft, ends, self.solver.task.compute, self.solver.task.parts)
            left = _identities(result)
        except Error:
            self.budget -= self.solver.effort
            return False
        self.budget -= result.effort
        return left <= self.known - {(self.solver.span_of(fault.site), fault.message)}

    def _with_batch(self, fault: Fault) -> list[str]:
        """The advice for a contract that gives the shape of one sample."""
        first = next(iter(self.solver.inputs), None)
        if not first or not first.shape or not isinstance(first.shape[0], int):
            return []

        def ends(steps: Mapping[str, int], sides: int) -> tuple[list[End], list[End]]:
            both, step = self.ends(steps), steps.get("B", 1)
            for end in itertools.chain(*both[:sides]):
                end.shape = (
                    None if end.shape is None else (step * Symbol("B", step).size, *end.shape)
                )
            return both

        for sides in (2, 1):
            if self._works(fault, self.draft, partial(ends, sides=sides)):
                changed = itertools.chain(*ends({}, sides)[:sides])
                ports = listing(f"`{end.name}{show(end.shape)}`" for end in changed if end.shape)
                return [f"the contract lists the batch axis too, as in {ports}"]
        return []

    def _with_argument(self, model: DraftCall, position: int, value: int | None) -> Draft:
        """The draft with an argument changed in every call from the same text with that value."""
        calls = [
            evolve(call, args=_replaced(call.args, position, value))
            if call.site is model.site
            and call.op is model.op
            and call.args[position] == model.args[position]
            else call
            for call in self.draft.calls
        ]
        return evolve(self.draft, calls=calls)

    def _own_arguments(self, fault: Fault) -> Iterator[str]:
        call = fault.site
        if isinstance(call, DraftCall) and call.op and self.solver.is_typed(call):
            for position, name in enumerate(call.op.names):
                written = call.args[position] != call.op.defaults[position]
                if written and name in fault.names:
                    yield from self._argument(fault, call, position, _NEARBY_ARGUMENTS)

    def _earlier_arguments(self, fault: Fault, places: list[TensorAxis]) -> Iterator[str]:
        """Changes to the calls that set the sizes, the latest first."""
        setters = {self.tracer.producers[self.tracer.origin(place)[0]] for place in places}
        calls = [site for site in setters if isinstance(site, DraftCall)]
        latest = {call.site: call for call in sorted(calls, key=lambda call: call.index)}
        if isinstance(fault.site, DraftCall):
            latest.pop(fault.site.site, None)
        for call in sorted(latest.values(), key=lambda call: -call.index)[:_MAX_SETTERS]:
            if op := call.op:
                shaping = axis_names(op.spec.shape.outputs)
                shaping = shaping.union(*[op.schedule.depends.get(name, ()) for name in shaping])
                for position, name in enumerate(op.names):
                    if name in shaping:
                        yield from self._argument(fault, call, position, _NEARBY_EARLIER)

    def _argument(self, fault: Fault, call: DraftCall, position: int, reach: int) -> Iterator[str]:
        op, value = call.op, call.args[position]
        assert op
        name = op.names[position]
        arg = op.spec.args[name]
        if type(value) is not int or arg.type in ("axis", "axes", "number"):
            return
        if op.blocks or self.draft.source.is_in_other_spec(call.site):
            return  # the text cannot change that call alone
        shapes = [self.solver.system.resolve(self.solver.types[t][0]) for t in call.inputs]

        def evaluated(size: object) -> Evaluation | None:
            args = _replaced(call.args, position, size)
            try:
                extension = self.solver.lengths.get(call.index)
                return evaluator_of(op).evaluate(args, call.ports, shapes, extension=extension)
            except (OpenRankError, Error):
                return None

        def fits_here(number: int) -> bool:
            try:
                valid = op.validators[position](number)
            except ArgumentError:
                return False
            ev = valid is not None and evaluated(valid)
            return bool(ev and len(ev.outputs) == len(call.outputs) and not ev.broken)

        def works(number: int) -> bool:
            return self._works(fault, self._with_argument(call, position, number), self.ends)

        if arg.binds and arg.type == "int":
            found = self._relaxed_argument(fault, call, position)
        else:
            unknown = Unknown(f"argument {value + reach}", "?", 0, value + reach)
            hopeful = _screen(evaluated(unknown.size) if value >= 0 else None, unknown)
            found = _nearest(value, reach, lambda n: hopeful(n) and fits_here(n), works)
        span = self.draft.source.span(call.site)
        where = "" if call is fault.site else f" in {op.name} on line {span.line}"
        if found:
            said = OtherNumbers(f"`{name}` = {listing(found, 'or')}{where} would work")
            said.call, said.argument, said.old, said.numbers = span, name, value, tuple(found)
            yield said

    def _relaxed_argument(self, fault: Fault, call: DraftCall, position: int) -> list[int]:
        value = call.args[position]
        assert call.op and isinstance(value, int)
        solver = self._relaxed(self._with_argument(call, position, None), self.ends)
        found = solver and (solver.instances.get(call.index) or solver.pending.get(call.index))
        size = found.sizes[call.op.names[position]] if found else None
        if solver is None or not isinstance(size, int | Size):
            return []
        return _allowed(
            solver,
            size,
            value,
            lambda number: self._works(
                fault, self._with_argument(call, position, number), self.ends
            ),
        )

    def _input_sizes(self, fault: Fault, places: list[TensorAxis]) -> Iterator[str]:
        sizes = {
            (end.name, axis): size
            for end in self.solver.inputs
            for axis, size in enumerate(end.shape or ())
            if isinstance(size, int)
        }
        ends = [(self.tracer.producers[tensor], axis) for tensor, axis in sorted(places)]
        axes = [(end.name, axis) for end, axis in ends if isinstance(end, End)]
        axes = [axis for axis in axes if axis in sizes]
        # Equal sizes, such as a square image's, are most often meant to change together.
        choices = [axes, *([axis] for axis in axes if len(axes) > 1), list(sizes) if axes else []]
        in_outputs = {pair for end in self.solver.outputs for pair in enumerate(end.shape or ())}
        for chosen in dict.fromkeys(map(tuple, filter(None, choices))):
            old = {axis: sizes[axis] for axis in chosen}
            repeated = any((axis, size) in in_outputs for (_, axis), size in old.items())
            for both_ends in (False, True) if repeated else (False,):
                if found := self._resized(fault, old, both_ends):
                    yield from found
                    return

    def _resized(self, fault: Fault, old: dict[Axis, int], both_ends: bool) -> list[str]:
        """With `both_ends`, outputs that repeat an input's size change with it."""
        holes = {size: hole(End("suggested", None, None), size, True) for size in old.values()}

        def ends_with(new: Mapping[int, Dim]) -> Ends:
            def ends(steps: Mapping[str, int]) -> tuple[list[End], list[End]]:
                inputs, outputs = self.ends(steps)
                changed = {(axis, size) for (_, axis), size in old.items()}
                for end in inputs + outputs if both_ends else inputs:
                    end.shape = end.shape and tuple(
                        new[size]
                        if isinstance(size, int)
                        and ((end.name, axis) in old if end in inputs else (axis, size) in changed)
                        else size
                        for axis, size in enumerate(end.shape)
                    )
                return inputs, outputs

            return ends

        def works(new: Mapping[int, Dim]) -> bool:
            return self._works(fault, self.draft, ends_with(new))

        def named(size: int) -> str:
            return _axes([axis for axis in old if old[axis] == size])

        solver = self._relaxed(self.draft, ends_with(holes))
        also = ", in the output too" if both_ends else ""
        if solver and len(holes) == 1:
            ((size, unknown),) = holes.items()
            found = _allowed(solver, unknown, size, lambda number: works({size: number}))
            return [f"{named(size)} would work at {listing(found, 'or')}{also}"] if found else []
        options = {n: solver and _allowed(solver, holes[n], n, bool, own=True) for n in holes}
        picks = [{n: own[i] for n, own in options.items() if own} for i in (0, -1)]
        return [
            f"{listing(f'{named(n)} at {new[n]}' for n in new if new[n] != n)} would work{also}"
            for new in (picks[:1] if picks[0] == picks[1] else picks)
            if len(new) == len(holes) and works(new)
        ]

    def _relaxed(self, draft: Draft, ends: Ends) -> Solver | None:
        """A forward pass in which a value has become an unknown."""
        self.budget -= 2 * len(draft.calls)
        if self.budget < 0:
            return None
        task = self.solver.task
        solver = Solver(Task(draft, *ends({}), task.compute, task.parts), self.solver.lengths)
        try:
            first_pass(solver)
        except Error:
            return None
        return solver


def _identities(outcome: Outcome) -> set[tuple[Span | None, str]]:
    """Each mistake by its place and its words."""
    found = {(outcome.solver.span_of(fault.site), fault.message) for fault in outcome.faults}
    return found | {(other.span, other.message) for other in outcome.late_diagnostics}


def _allowed(
    solver: Solver, size: Dim, old: int, works: Callable[[int], bool], own: bool = False
) -> list[int]:
    """The values nearest to `old` that the constraints on `size` alone allow, and that work."""
    size = solver.system.resolve(size)
    if isinstance(size, int):
        return [size] if (own or size != old) and works(size) else []
    present = unknowns(size)
    if not isinstance(size.atom, Unknown):
        return []
    truths = [constraint.truth for constraint in solver.system.open]
    conditions = [
        t for t in truths if isinstance(t, Comparison | Junction) and leaves(t) == {*present}
    ]
    spans = [found[1:] for condition in conditions if (found := as_range(condition))]
    low, high = max([1, *(span[0] for span in spans)]), min([LARGEST, *(span[1] for span in spans)])
    holds = predicate(conditions, present)
    start = min(max(old, low - 1), high + 1)
    if own and holds(old):
        return [old]
    return _nearest(start, _NEARBY_SIZES, lambda number: number > 0 and holds(number), works)


def _screen(ev: Evaluation | None, unknown: Unknown) -> Callable[[int], bool]:
    """A quick test that most wrong values fail, from one evaluation with `unknown` for them all."""
    needs = [need.truth for need in ev.scope.needs] if ev and not ev.scope.branches else []
    own = [part for truth in needs for part in conjuncts(truth) if leaves(part) <= {unknown}]
    holds = compiled(all_of(own), [unknown])
    return lambda number: number == 0 or holds(number)  # formulas take a divisor to be positive


def _nearest(
    value: int, reach: int, plausible: Callable[[int], bool], works: Callable[[int], bool]
) -> list[int]:
    """The nearest value below that works, and the nearest above."""

    def first(numbers: Iterable[int]) -> list[int]:
        tries = itertools.islice(filter(plausible, numbers), _TRIES_EACH_WAY)
        return list(itertools.islice(filter(works, tries), 1))

    return first(range(value - 1, max(value - reach, -1), -1)) + first(
        range(value + 1, value + reach)
    )


def _replaced(args: tuple[object, ...], position: int, value: object) -> tuple[object, ...]:
    return (*args[:position], value, *args[position + 1 :])


def _axes(axes: list[Axis]) -> str:
    names = dict.fromkeys(name for name, _ in axes)
    groups = {name: [axis for owner, axis in axes if owner == name] for name in names}
    return listing(
        f"{'axes' if len(own) > 1 else 'axis'} {listing(own)} of the input `{name}`"
        for name, own in groups.items()
    )
