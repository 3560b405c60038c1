"""What a network runs once, what it runs for each chunk, and the state between the two."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterator
from enum import Enum
from typing import NamedTuple

from opspec.base.diagnostics import Diagnostic, Error, did_you_mean, error, listing
from opspec.ir.network import ResolvedNetwork
from opspec.ir.stream.masks import Stored
from opspec.ir.stream.stages import Flat, Stage
from opspec.ir.stream.timing import Form, Timeless, Timing, Timings
from opspec.spec.format import python
from opspec.spec.format.model.stream import POSITIONS, Stream
from opspec.symbolic.show import show
from opspec.symbolic.size import Shape, Size, Symbol, from_data, leaves


class Role(Enum):
    POSITION = "how many positions have gone by, for a length"
    PLACES = "the numbers of those positions, for a length"
    CONTEXT = "a tensor that has no time"
    HISTORY = "a tensor's positions so far, for that tensor and how many are kept"
    TAIL = "the positions that a stage's next windows need"
    DECLARED = "an entry of [stream.state], for a stage and its name"
    LATEST = "a stage's result so far, for a step that gives it no position"


class Slot(NamedTuple):
    """A tensor of the state. A cache `grows` on an axis, on which its shape has the length."""

    name: str
    shape: Shape
    dtype: str
    grows: int | None = None
    keep: int | None = None


def time_size(network: ResolvedNetwork, along: str | None) -> str:
    """The name of the size to go along: the one asked for, or the only one that can be meant."""
    sizes = [name for name in network.sizes if name != network.batch]
    if along is not None:
        if along not in network.sizes:
            helps = did_you_mean(str(along), sizes, f"it has {listing(network.sizes) or 'none'}")
            raise error("E_ARGUMENT", f"the network has no run-time size `{along}`", None, *helps)
        return along
    shapes = tuple([shape for shape, _ in network.output_types.values()])
    shown = {leaf.name for leaf in leaves(shapes) if isinstance(leaf, Symbol)}
    match [name for name in sizes if name in shown] or sizes:
        case [name]:
            return name
        case []:
            span = next((port.span for port in network.ports.values()), None)
            message = "the network has no run-time size to go along, beside the batch"
            raise error("E_ARGUMENT", message, span, "name its length, as in x[B, T, 64]")
        case several:
            message = f"the time axis could be {listing(several, 'or')}"
            raise error("E_ARGUMENT", message, None, f'say which: along="{several[-1]}"')


def stream_of(stage: Stage) -> Stream:
    assert stage.instance.op.spec.stream
    return stage.instance.op.spec.stream


class Schedule(Timings):
    """For a network that is `given` these inputs. Raises where it cannot go step by step.

    `once` and `steps` are the stages before the first chunk and for each.
    """

    def __init__(
        self,
        network: ResolvedNetwork,
        along: str,
        given: Collection[str],
        lenient: bool = False,
        stored: Stored = frozenset(),
    ) -> None:
        """A `lenient` one is for testing an op: it gives tables of pairs, and `None` for any other
        output that steps cannot give.
        """
        super().__init__(Flat(network, given), along, stored)
        self.network, inputs = network, self.flat.inputs
        self.chunks = {name: t for name, t in inputs.items() if isinstance(self.kinds[t], Timing)}
        self._check_inputs()
        self.length = next(iter(self.clocks))  # that of the chunks together
        (symbol,) = leaves(self.length)
        assert isinstance(symbol, Symbol)
        self.symbol = symbol
        for name, output in self.flat.outputs.items():
            if output is not None and (refusal := self._output_refusal(name, output, lenient)):
                if not lenient:
                    raise Error(refusal)
                self.flat.outputs[name] = None
        stages = self._needed_stages()
        self.once = [s for s in stages if self.kinds[s.outputs[0]] is Timeless.CONTEXT]
        self.steps = [s for s in stages if self.kinds[s.outputs[0]] is not Timeless.CONTEXT]
        # After a stride, a chunk may give no position.
        self.may_be_empty: set[Size] = set()
        self.slots: dict[tuple[object, ...], Slot] = {}
        if self.has_time(tuple([entry.condition for entry in network.requirements])):
            # An exported step has no other way to tell the length so far.
            self.slots[Role.POSITION, self.length] = Slot("position", (), "int64")
        for stage in self.steps:
            self._add_slots(stage)
        self._add_context([t for t in self.flat.outputs.values() if t is not None])
        # A module that is called twice has two states.
        counts: Counter[str] = Counter()
        for key, slot in self.slots.items():
            counts[slot.name] += 1
            if counts[slot.name] > 1:
                self.slots[key] = slot._replace(name=f"{slot.name}.{counts[slot.name]}")

    def timing(self, tensor: int) -> Timing | None:
        return kind if isinstance(kind := self.kinds[tensor], Timing) else None

    def keep(self, stage: Stage) -> int | None:
        formula, form = stream_of(stage).keep, self.forms[stage]
        return stage.evaluate(formula, form.time) if formula and form.has_step else None

    def states(self, stage: Stage) -> list[str]:
        """The names of the stage's declared state."""
        form = self.forms[stage]
        entries = stream_of(stage).state.items() if form.has_step else ()
        return [n for n, e in entries if not e.when or stage.evaluate(e.when, form.time) is True]

    def reads(self, stage: Stage) -> frozenset[str]:
        """The names in its step's code."""
        stream = stream_of(stage)
        if self.forms[stage].is_placed:
            return python.names(stream.pairs.step or "")[0]
        return python.names(stream.step or "")[0] | python.names(stream.shared or "")[0]

    def size_holder(self, name: str) -> tuple[int, int]:
        """An input, and its axis, from which to read a run-time size. A chunk comes first."""
        for port in (*self.chunks, *self.flat.inputs):
            if name in (names := self.network.ports[port].axis_names):
                return self.flat.inputs[port], names.index(name)
        raise error("E_RUNTIME", f"no input that was given tells the size {name}")

    def _check_inputs(self) -> None:
        if not self.chunks:
            raise error("E_RUNTIME", f"no input that was given has the size {self.along}")
        for name, tensor in self.chunks.items():
            shape, port = self.flat.types[tensor][0], self.network.ports[name]
            axes = self.time_axes(shape)
            if len(axes) > 2 or any(port.axis_names[axis] != self.along for axis in axes):
                message = f"`{name}` is {show(shape)}, which cannot be cut along {self.along}"
                raise error("E_CONSTRAINT", message, port.span)

    def _output_refusal(self, name: str, tensor: int, takes_pairs: bool) -> Diagnostic | None:
        kind = self.kinds[tensor]
        if not isinstance(kind, Timing):
            return kind if isinstance(kind, Diagnostic) else None
        if kind.outer == 1 and (kind.columns is None or takes_pairs):
            return kind.unfinished
        shape, span, tangled = show(self.flat.types[tensor][0]), None, {tensor}
        for stage in reversed(self.flat.stages):  # back to the call that began it
            if not tangled.isdisjoint(stage.outputs):
                timings = {t: own for _, t in stage.given if (own := self.timing(t))}
                span = stage.span
                tangled = {t for t, own in timings.items() if own.outer != 1 or own.columns}
        message = f"`{name}` is {shape}, which no steps along {self.along} add up to"
        return Diagnostic("E_CONSTRAINT", message, span)

    def _needed_stages(self) -> list[Stage]:
        needed = set(self.flat.outputs.values())
        stages = []
        for stage in reversed(self.flat.stages):
            if not needed.isdisjoint(stage.outputs):
                stages.append(stage)
                needed.update(stage.inputs, self._sizing_tensors(stage))
        return stages[::-1]

    def _sizing_tensors(self, stage: Stage) -> Iterator[int]:
        """The tensors that tell its sizes, beside its inputs."""
        form = self.forms.get(stage)
        sizes = [self.flat.in_network_sizes(stage, size) for size in stage.call.sizes]
        if stage.call.checks or from_data(tuple(sizes)):
            yield from stage.measured
        if form:
            sizes += [form.length]
        yield from [self.clocks[size] for size in sizes if size in self.clocks]

    def _add_context(self, tensors: Collection[int]) -> None:
        for tensor in tensors:
            if self.kinds[tensor] is Timeless.CONTEXT:
                self.slots[Role.CONTEXT, tensor] = Slot(
                    self._name(tensor), *self.flat.types[tensor]
                )

    def _name(self, tensor: int) -> str:
        names = (name for name, own in self.flat.inputs.items() if own == tensor)
        return next(names, "") or next(
            f"{stage.path}.{port}"
            for stage in self.flat.stages
            if tensor in stage.outputs
            for port, own in zip(
                stage.instance.op.tensor_names(stage.instance.output_ports),
                stage.outputs,
                strict=True,
            )
            if own == tensor
        )

    def _add_slots(self, stage: Stage) -> None:
        form, types = self.forms.get(stage), self.flat.types
        is_read = self.reads(stage).__contains__ if form and form.has_step else lambda _: True
        self._add_context([tensor for port, tensor in stage.given if is_read(port)])
        self._add_context(self._size_holders(stage))
        if not form:
            return
        timed = [timing.length for _, t in stage.given if (timing := self.timing(t))]
        if (form.window and form.window.stride > 1) or self.may_be_empty.intersection(timed):
            own = [timing.length for t in stage.outputs if (timing := self.timing(t))]
            self.may_be_empty.update(own)
        name = "position" if form.length == self.length else f"{stage.path}.position"
        if form.is_placed or (form.has_step and POSITIONS in self.reads(stage)):
            self.slots.setdefault((Role.POSITION, form.length), Slot(name, (), "int64"))
        if form.is_placed:
            places = Slot(f"{name}s", (form.length,), "int64", 0)
            self.slots.setdefault((Role.PLACES, form.length), places)
        keep = self.keep(stage)
        for tensor in form.histories:
            timing, name = self.timing(tensor), f"{self._name(tensor)}.past"
            assert timing
            self.slots[Role.HISTORY, tensor, keep] = Slot(name, *types[tensor], timing.axis, keep)
        if form.window:
            shape, dtype = types[stage.given[0][1]]
            tail = tuple([form.window.size - 1 if self.has_time(n) else n for n in shape])
            self.slots[Role.TAIL, stage] = Slot(f"{stage.path}.tail", tail, dtype)
        for name in self.states(stage):
            self.slots[Role.DECLARED, stage, name] = self._declared(stage, form, name)
        for tensor in stage.outputs if form.length in self.may_be_empty else ():
            if self.kinds[tensor] is Timeless.SO_FAR:
                self.slots[Role.LATEST, tensor] = Slot(self._name(tensor), *types[tensor])

    def _size_holders(self, stage: Stage) -> list[int]:
        """The inputs without time whose sizes the stage may need."""
        sizes: list[object] = [self.flat.in_network_sizes(stage, n) for n in stage.call.sizes]
        if (form := self.forms.get(stage)) and (form.has_step or form.is_placed):
            values = stage.values
            sizes += [values[n] for n in self.reads(stage) & stage.instance.op.value_names]
        if self.may_be_empty or (form and form.is_placed):
            sizes += [self.flat.types[tensor][0] for tensor in stage.outputs]
        names = {s.name for s in leaves(tuple(sizes)) if isinstance(s, Symbol) and not s.home}
        holders = [self.size_holder(name)[0] for name in sorted(names)]
        return [*holders, *stage.measured] if from_data(tuple(sizes)) else holders

    def _declared(self, stage: Stage, form: Form, name: str) -> Slot:
        entry, instance = stream_of(stage).state[name], stage.instance
        shape = tuple(stage.evaluate(entry.shape, form.time))
        ports = [*instance.ports, *instance.output_ports]
        dtypes = {
            p: kind[1] for p, kind in zip(ports, instance.inputs + instance.outputs, strict=True)
        }
        dtype = dtypes.get(entry.dtype or "", entry.dtype or instance.compute)
        grows = next(iter(self.time_axes(shape)), None)
        keep = None if grows is None else self.keep(stage)
        return Slot(f"{stage.path}.{name}", shape, dtype, grows, keep)
