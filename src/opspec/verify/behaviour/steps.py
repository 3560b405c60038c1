"""Holds what an op's `[stream]` table says to the whole pass, over random splits."""

from __future__ import annotations

import random
from collections.abc import Iterator, Sequence

import torch
from attrs import evolve
from torch import Tensor

from opspec.backend.model.block import network_in
from opspec.backend.model.samples import fix, sample_inputs
from opspec.backend.stream.session import Session
from opspec.backend.stream.splitting import chunks_of, joined, random_cuts, sizes_for_steps
from opspec.backend.stream.steps import Steps, schedule_of
from opspec.base.diagnostics import Error
from opspec.ir.stream.schedule import Role, Schedule
from opspec.plan.plan import Plan
from opspec.spec.evaluate.evaluator import evaluator_of
from opspec.spec.format.model.spec import Spec
from opspec.spec.format.model.stream import TIME_AXIS
from opspec.symbolic.expression import Expression, namespace
from opspec.verify.cases.case import Case
from opspec.verify.checks.reference import difference
from opspec.verify.checks.watched_model import as_tensors, scramble
from opspec.verify.failure import Failure, blaming, shown_with
from opspec.verify.remarks import Remarks

_ALONG = "T"
_MOST_STEPPED = 10


def check_steps(
    cases: Sequence[Case], chance: random.Random, thorough: bool, remarks: Remarks
) -> None:
    """Makes each size of a call the time axis in turn.

    A step is tried on many calls. Position by position, each place of the axis is tried once.
    """
    spec = cases[0].op.spec if cases else None
    if not (spec and spec.stream):
        return
    tried: set[object] = set()
    stepped = 0
    for case in sorted(cases, key=lambda case: -sum(map(len, case.shapes))):
        for size, kind in _sizes_to_try(case):
            if stepped >= _MOST_STEPPED and not thorough:
                return
            timed = evolve(case, run_time={size: _ALONG}, outputs=None)
            if (thorough or kind not in tried) and (plan := _resolved(timed)):
                with shown_with(timed.text):
                    schedule = check_network(spec, plan, _ALONG, chance)
                stepped += 1 if schedule and _has_step(schedule) else 0
                tried |= {kind} if schedule else set()
    if spec.stream.along and not stepped and not cases[0].op.is_builtin:
        remarks.notes.add("no generated call could go by its step: add an example that does")


def _sizes_to_try(case: Case) -> Iterator[tuple[int, object]]:
    """Each with what makes its trial another than the others'."""
    stream, ev = case.op.spec.stream, case.evaluate()
    assert stream
    env = namespace(evaluator_of(case.op).with_late_values(ev.env))
    first = case.shapes[0] if case.shapes else ()

    def sizes_in(formula: Expression | None) -> tuple[object, ...]:
        if formula is None or TIME_AXIS in formula.names:
            return ()
        with blaming("stream", case.op.spec, ("stream",), f"cannot work out `{formula}`"):
            value = formula.evaluate(env)
        return value if isinstance(value, tuple) else (value,)

    mixed, stepped = sizes_in(stream.mixes), sizes_in(stream.along)
    for size in dict.fromkeys(size for shape in case.shapes for size in shape):
        if size > 1 and size not in mixed:
            places = [
                (n, shape.index(size)) for n, shape in enumerate(case.shapes) if size in shape
            ]
            from_end = len(case.shapes[places[0][0]]) - places[0][1]
            end = "first" if first[:1] == (size,) else min(from_end, 3)
            yield size, (case.text, size) if size in stepped else (places[0][0], end)


def _resolved(case: Case) -> Plan | None:
    try:
        return case.resolve()
    except Error:
        return None  # that size cannot be left to run time


def _has_step(schedule: Schedule) -> bool:
    return any(form.has_step or form.window for form in schedule.forms.values())


def check_example_steps(spec: Spec, plan: Plan) -> None:
    """An example can show what generated calls do not, such as a length that is an argument."""
    for along in plan.sizes if spec.stream and spec.stream.along else ():
        if along != plan.batch:
            check_network(spec, plan, along, random.Random(0))


@torch.no_grad()
def check_network(spec: Spec, plan: Plan, along: str, chance: random.Random) -> Schedule | None:
    """Gives the schedule, unless the network is refused along that size."""
    with blaming("stream", spec, ("stream",), f"it cannot go step by step along {along}"):
        try:
            schedule = schedule_of(plan, along, frozenset(plan.input_types), lenient=True)
            sizes = sizes_for_steps(plan, schedule)
        except Error as caught:
            if caught.code == "E_SPEC":
                raise
            return None
        if not schedule.steps:
            return None
        model = network_in(plan.build(device="cpu", seed=0), "stream").eval()
        scramble(model)
        session = Session(Steps(model, along, trial=True))
        inputs = sample_inputs(plan, sizes)
        # Sample masks pad at the end; flipped, they pad at the start.
        if chance.random() < 0.5:
            inputs = {
                n: x.flip(-1) if x.dtype is torch.bool and x.ndim else x for n, x in inputs.items()
            }
        before = torch.get_rng_state()
        whole = as_tensors(model(*[x.clone() for x in inputs.values()]))
        is_random = not torch.equal(before, torch.get_rng_state())
        cuts = random_cuts(sizes[along], chance)
        found = _streamed(session, inputs, cuts)
    where = f"with {along} = {sizes[along]} cut at {cuts[:-1]}"
    key = (
        ("stream", "step")
        if _has_step(schedule) and spec.stream and spec.stream.step
        else ("stream",)
    )
    for name, got, wanted in zip(plan.output_types, found, whole, strict=True):
        if got is None:
            continue
        wanted = _as_far_as_seen(schedule, name, wanted, cuts)
        if (got.shape, got.dtype) != (wanted.shape, wanted.dtype):
            message = f"{where}, the steps give `{name}` another shape or dtype than the whole pass"
            raise Failure("stream", spec, key, message, _type(wanted), _type(got))
        index = None if is_random else difference(got.nan_to_num(), wanted.nan_to_num())
        if index is not None:
            message = f"{where}, `{name}` differs from the whole pass's at {list(index)}"
            values = wanted[index].item(), got[index].item()
            raise Failure("stream", spec, key, message, *values, _helps(schedule))
    _check_state(spec, schedule, session, sizes)
    return schedule


def _streamed(session: Session, inputs: dict[str, Tensor], cuts: list[int]) -> list[Tensor]:
    """It overwrites what each step took and gave, as a caller may."""
    schedule, results = session.steps.schedule(frozenset(inputs)), []
    session.reset(**{name: x for name, x in inputs.items() if name not in schedule.chunks})
    for chunk in chunks_of(schedule, inputs, cuts):
        outputs = as_tensors(session(*[chunk.get(name) for name in inputs]))
        results.append([None if output is None else output.clone() for output in outputs])
        for tensor in (*chunk.values(), *outputs):
            if tensor is not None and 0 not in tensor.stride() and _has_step(schedule):
                tensor.zero_()
    return joined(schedule, results)


def _as_far_as_seen(schedule: Schedule, name: str, whole: Tensor, cuts: list[int]) -> Tensor:
    """A table of pairs with zeros in the columns that its rows' step did not reach."""
    tensor = schedule.flat.outputs[name]
    timing = None if tensor is None else schedule.timing(tensor)
    if timing and timing.columns is not None:
        whole = whole.clone(memory_format=torch.contiguous_format)
        table = whole.movedim((timing.axis, timing.columns), (0, 1))
        for cut in cuts:
            table[:cut, cut:] = 0
    return whole


def _helps(schedule: Schedule) -> tuple[str, ...]:
    if _has_step(schedule):
        return ("fix the step; a state that is a view of an input or an output needs `.clone()`",)
    return ("it does not act position by position along that axis: add its size to `stream.mixes`",)


def _type(tensor: Tensor) -> str:
    return f"{list(tensor.shape)} of {tensor.dtype}"


def _check_state(spec: Spec, schedule: Schedule, session: Session, sizes: dict[str, int]) -> None:
    """Summaries count the declared shapes. One that is used up, as a prompt is, may shrink."""
    for ((role, *owner), slot), tensor in zip(
        schedule.slots.items(), session.state.values(), strict=True
    ):
        shape = list(fix(slot.shape, sizes))
        if slot.grows is not None and slot.keep is not None:
            shape[slot.grows] = min(shape[slot.grows], slot.keep)
        if role is Role.DECLARED and tensor.numel() and shape != list(tensor.shape):
            message = f"its state `{owner[-1]}` has another shape than it declares"
            key = ("stream", "state", str(owner[-1]))
            raise Failure("stream", spec, key, message, shape, list(tensor.shape))
