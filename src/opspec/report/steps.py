"""What it costs to run a network step by step: its state, and the work for one more token."""

from __future__ import annotations

import math
from collections.abc import Mapping

from attrs import frozen

from opspec.base.diagnostics import Error
from opspec.base.dtypes import BYTES
from opspec.ir.network import ResolvedNetwork
from opspec.ir.stream.schedule import Schedule, Slot, stream_of, time_size
from opspec.ir.stream.stages import Stage
from opspec.ir.stream.timing import exact_ratio
from opspec.report.table import Figure
from opspec.spec.format.model.stream import WIDE
from opspec.symbolic.show import plain
from opspec.symbolic.size import Atom, Dim, Symbol, leaves, minimum, substitute


@frozen
class StepCosts:
    """For a sequence that is `along` tokens long, with none of the optional inputs."""

    along: str
    state_bytes_per_token: Figure
    state_bytes: Figure
    macs: Figure


def step_costs(network: ResolvedNetwork, sizes: Mapping[str, int]) -> StepCosts | None:
    """`sizes` has values for its run-time sizes. It gives nothing unless steps carry a state."""
    try:
        along = time_size(network, None)
        schedule = Schedule(network, along, network.input_types.keys() - network.optional_inputs)
    except Error:
        return None
    if not any(form.has_step or form.window or form.has_pairs for form in schedule.forms.values()):
        return None
    costs = _Costs(schedule)

    def figure(formula: Dim | None) -> Figure:
        symbols = [s for s in leaves(formula) if isinstance(s, Symbol) and s.name in sizes]
        values: dict[Atom, Dim] = {s: sizes[s.name] // s.step for s in symbols if not s.home}
        shown: Figure = plain(network.for_one(substitute(formula, values)))
        return shown

    slots = schedule.slots.values()
    growth = costs.per_token(sum([costs.added(costs.bytes(slot, False)) for slot in slots]))
    held = sum([costs.bytes(slot, True) for slot in slots])
    return StepCosts(along, figure(growth), figure(held), figure(costs.macs()))


class _Costs:
    """After a stride, not every token gives a position, so it counts over a whole period."""

    def __init__(self, schedule: Schedule) -> None:
        self.schedule = schedule
        windows = [form.window for form in schedule.forms.values() if form.window]
        self.symbol = schedule.symbol
        self.period = math.prod(window.stride for window in windows)

    def added(self, formula: Dim) -> Dim:
        """What the last period has added to it."""
        earlier: Dim = substitute(formula, {self.symbol: self.symbol.size - self.period})
        return formula - earlier

    def per_token(self, added: Dim) -> Dim:
        tokens = self.period * self.symbol.step
        return (added + tokens - 1) // tokens

    def bytes(self, slot: Slot, is_bounded: bool) -> Dim:
        shape, compute = list(slot.shape), BYTES[self.schedule.network.dtype]
        if is_bounded and slot.grows is not None and slot.keep is not None:
            shape[slot.grows] = minimum(shape[slot.grows], slot.keep)
        return math.prod(shape, start=max(compute, 4) if slot.dtype == WIDE else BYTES[slot.dtype])

    def macs(self) -> Dim | None:
        total: Dim = 0
        for stage in self.schedule.steps:
            if (own := self._macs_of(stage)) is None:
                return None
            total += own
        return self.per_token(total)

    def _macs_of(self, stage: Stage) -> Dim | None:
        form, whole = self.schedule.forms.get(stage), stage.instance.macs
        if form and form.has_step and (formula := stream_of(stage).macs):
            for_last: Dim = stage.evaluate(formula, form.time)
            return for_last * self.added(form.length)
        if whole is None:
            return None
        if form and form.has_pairs and (row := exact_ratio(whole, form.length)) is not None:
            return row * self.added(form.length)
        return self.added(whole) if form else whole * self.period
