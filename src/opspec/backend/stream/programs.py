"""Writes a schedule as source: the start of a sequence, and a step. Each is one flat function."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from opspec.backend.emit.source.linking import Program, linked
from opspec.backend.emit.source.units import Line, Origin, Unit, own_name, unit_of
from opspec.backend.emit.source.values import literal_source
from opspec.backend.emit.wiring import unpacks
from opspec.backend.stream.op_steps import (
    Function,
    Situation,
    begin_function,
    pairs_function,
    shared_function,
    step_function,
)
from opspec.base.diagnostics import error
from opspec.base.dtypes import COMPUTE
from opspec.ir.stream.schedule import Role, Schedule, stream_of
from opspec.ir.stream.stages import Stage
from opspec.ir.stream.timing import Form, Timeless, exact_ratio
from opspec.spec.format.model.stream import PLACES, POSITIONS, WIDE
from opspec.symbolic.functions import replaced
from opspec.symbolic.show import as_python, show
from opspec.symbolic.size import Dim, Shape, Symbol, from_data, leaves

_TENSOR = re.compile(r"\bx\d+\b")
_LOCALS = frozenset({"layers", "device", "windows"})


class Variant(NamedTuple):
    """What a step may assume, or leave out. `given` names the inputs that the sequence has."""

    given: frozenset[str]
    first: bool = False  # nothing came before the chunk
    single: bool = False  # the chunk has one position
    last: bool = False  # only the last position's outputs are wanted
    regular: bool = False  # the chunk is long enough for every layer to get a position


class Written(NamedTuple):
    """A program whose class finds the layer at each path under a key of its `_modules`."""

    program: Program
    keys: dict[str, str]


def _cut(tensor: str, axis: int, part: str) -> str:
    return f"{tensor}[{':, ' * axis}{part}]"


def _tuple(items: Iterable[str]) -> str:
    return f"({''.join(f'{item}, ' for item in items).rstrip()})"


class _Writer:
    """Tensor 3 is the variable `x3`. `blocks` has the lines of one stage after another."""

    def __init__(self, schedule: Schedule) -> None:
        self.schedule, self.flat = schedule, schedule.flat
        self.slots = {
            key: f"x{key[1]}" if key[0] in (Role.CONTEXT, Role.LATEST) else f"state{number}"
            for number, key in enumerate(schedule.slots)
        }
        self.device = f"x{next(iter(schedule.chunks.values()))}.device"
        self.lengths: dict[Dim, str] = {}
        self.sizes: dict[str, str] = {}
        self.keys: dict[str, str] = {}
        self.units: list[Unit] = []
        self.blocks: list[list[Line]] = []

    def add(self, *texts: str, depth: int = 0, stage: Stage | None = None) -> None:
        origin = Origin(stage.span.file, stage.span.line) if stage else None
        self.blocks[-1] += [Line(2 + depth, text, "", origin) for text in texts]

    def layer(self, stage: Stage) -> str:
        if stage.path not in self.keys:
            key = re.sub(r"\W", "_", stage.path, flags=re.ASCII)
            self.keys[stage.path] = f"{key}_{len(self.keys)}"
        return f'layers["{self.keys[stage.path]}"]'

    def dtype(self, name: str) -> str:
        if name == WIDE:
            return "torch.promote_types(self.compute, torch.float32)"
        return "self.compute" if name == self.schedule.network.dtype else f"torch.{name}"

    def size(self, stage: Stage | None, value: object) -> str:
        """Source for sizes. One on the time axis is the chunk's."""
        if isinstance(value, tuple):
            return _tuple([self.size(stage, item) for item in value])
        if not self.schedule.has_time(value) and not from_data(value):
            for name in [leaf.name for leaf in leaves(value) if isinstance(leaf, Symbol)]:
                self.sizes.setdefault(name, f"size{len(self.sizes)}")
            return as_python(value, self.sizes) if leaves(value) else literal_source(value)
        if value in self.lengths:
            return self.lengths[value]  # type: ignore[index]
        for length, name in self.lengths.items():
            times, parts = exact_ratio(value, length), exact_ratio(length, value)  # type: ignore[arg-type]
            if times is not None and not self.schedule.has_time(times):
                return f"{name} * ({self.size(stage, times)})"
            if isinstance(parts, int):
                return f"{name} // {parts}"
        message = f"a step cannot tell the size {show(value)} from its chunk"
        raise error("E_CONSTRAINT", message, stage.span if stage else None)

    def filled(self, stage: Stage | None, shape: Shape, dtype: str, value: object = 0) -> str:
        """A new tensor, with no positions on a time axis."""
        sizes = tuple([0 if self.schedule.has_time(size) else size for size in shape])
        options = f"dtype={self.dtype(dtype)}, device=device"
        return f"torch.full({self.size(stage, sizes)}, {literal_source(value)}, {options})"

    def targets(self, stage: Stage) -> str:
        names = [f"x{tensor}" for tensor in stage.outputs]
        return _tuple(names) if unpacks(stage.call) else names[0]

    def measured(self, stage: Stage, formula: object) -> str:
        axes = self.flat.measured_axes(stage, formula).items()
        return as_python(formula, {getattr(s, "name", s): f"x{t}.shape[{n}]" for s, (t, n) in axes})

    def call(self, stage: Stage, arguments: Sequence[str], depth: int = 0) -> None:
        """By the op's own `forward`."""
        for condition, words in stage.call.checks:
            test = f"_require({self.measured(stage, condition)}, lambda: {words!r})"
            self.add(test, depth=depth, stage=stage)
        sizes = []
        if stage.call.sizes:
            for name, size in zip(stage.instance.outer_sizes, stage.call.sizes, strict=True):
                real = self.flat.in_network_sizes(stage, size)
                source = self.measured(stage, size) if from_data(real) else self.size(stage, real)
                sizes.append(f"{name}={source}")
        given = ", ".join([*arguments, *sizes])
        self.add(f"{self.targets(stage)} = {self.layer(stage)}({given})", depth=depth, stage=stage)

    def invoked(self, stage: Stage, function: Function, given: Mapping[str, str]) -> str:
        """A call of some of the op's code. `given` has the inputs, and what else it reads."""
        self.units += function.units
        known = {**given, **self.states(stage), COMPUTE: "self.compute"}
        arguments = [
            self.layer(stage)
            if name == "self"
            else known.get(name) or self.size(stage, stage.values[name])
            for name in function.parameters
        ]
        return f"{function.name}({', '.join(arguments)})"

    def states(self, stage: Stage) -> dict[str, str]:
        names = self.schedule.states(stage)
        return {name: self.slots[Role.DECLARED, stage, name] for name in names}

    def by_port(self, stage: Stage, arguments: Sequence[str]) -> dict[str, str]:
        found: dict[str, list[str]] = {}
        for port, argument in zip(stage.instance.ports, arguments, strict=True):
            found.setdefault(port, []).append(argument)
        variadic = [port.name for port in stage.instance.op.spec.shape.inputs if port.variadic]
        return {
            port: _tuple(own) if port in variadic else own[0]
            for port, own in found.items()
            if set(own) != {"None"}
        }

    def written(self, name: str, parameters: Sequence[str], results: Sequence[str]) -> Written:
        head = ["layers = self._modules", f"device = {self.device}"]
        for size, variable in self.sizes.items():
            tensor, axis = self.schedule.size_holder(size)
            head.append(f"{variable} = x{tensor}.shape[{axis}]")
        lines = [Line(0, f"class {own_name()}(_Stepper):")]
        lines += [Line(1, f"def forward({', '.join(['self', *parameters])}):")]
        lines += [Line(2, text) for text in head]
        lines += [*self._releasing([*parameters, *results]), Line(2, f"return {_tuple(results)}")]
        unit = unit_of(name, lines, {})
        uses = tuple(dict.fromkeys(self.units))
        return Written(linked(Unit(unit.mark, unit.lines, uses, _LOCALS)), self.keys)

    def _releasing(self, kept: Iterable[str]) -> list[Line]:
        """The lines, which let go of each tensor after its last use."""
        needed, lines = set(_TENSOR.findall(" ".join(kept))), list[Line]()
        for block in reversed(self.blocks):
            used = set(_TENSOR.findall(" ".join(line.text for line in block)))
            lines += [Line(2, f"del {', '.join(sorted(used - needed))}")] if used - needed else []
            lines += reversed(block)
            needed |= used
        return lines[::-1]


def _variables(tensors: Iterable[int | None]) -> list[str]:
    return ["None" if tensor is None else f"x{tensor}" for tensor in tensors]


def start_program(schedule: Schedule) -> Written:
    """From the inputs to the first state. Of a chunk it reads only sizes."""
    writer = _Writer(schedule)
    for stage in schedule.once:
        writer.blocks.append([])
        arguments = _variables(stage.inputs)
        for index, tensor in enumerate(stage.inputs):
            if tensor is not None and schedule.timing(tensor):  # its values are not read
                arguments[index] = writer.filled(stage, *schedule.flat.types[tensor])
        writer.call(stage, arguments)
    writer.blocks.append([])
    for key, name in writer.slots.items():
        if key[0] is not Role.CONTEXT:
            writer.add(f"{name} = {_first_value(writer, key)}")
    for stage in schedule.steps:
        if (form := schedule.forms.get(stage)) and form.has_step and stream_of(stage).begin:
            _begin(writer, stage, form)
    inputs = [f"x{tensor}" for tensor in schedule.flat.inputs.values()]
    return writer.written("Start", inputs, list(writer.slots.values()))


def _first_value(writer: _Writer, key: tuple[object, ...]) -> str:
    """Zeros, or for a window the padding that it starts with."""
    slot, owner = writer.schedule.slots[key], key[1]
    if not (key[0] is Role.TAIL and isinstance(owner, Stage)):
        return writer.filled(None, slot.shape, slot.dtype)
    form = writer.schedule.forms[owner]
    assert form.window and form.time is not None
    shape = replaced(slot.shape, form.time, form.window.before)
    return writer.filled(None, shape, slot.dtype, form.window.fill)


def _begin(writer: _Writer, stage: Stage, form: Form) -> None:
    kinds, states = writer.schedule.kinds, writer.states(stage)
    context = [t if t is not None and kinds[t] is Timeless.CONTEXT else None for t in stage.inputs]
    given = writer.by_port(stage, _variables(context))
    begin = begin_function(Situation(stage.instance, frozenset(given), form.time, tuple(states)))
    assigned = _tuple([states[name] for name in begin.assigned])
    writer.add(f"{assigned} = {writer.invoked(stage, begin, given)}", stage=stage)


class _StepWriter(_Writer):
    def __init__(self, schedule: Schedule, variant: Variant) -> None:
        super().__init__(schedule)
        self.variant, self.chunk_length = variant, schedule.length
        self.shortened = _last_positions(schedule) if variant.last and not variant.single else set()
        self.ready: set[object] = set()  # the keys of the slots that have taken the chunk in
        self.shared: dict[str, dict[str, str]] = {}  # for a call, the variable of each result

    def write(self) -> Written:
        schedule = self.schedule
        self.blocks.append([])
        if self.variant.single:
            self.lengths[self.chunk_length] = "1"
        self._note_lengths(schedule.chunks.values())
        for stage in schedule.steps:
            self.blocks.append([])
            if form := schedule.forms.get(stage):
                self._stage(stage, form)
            else:
                self.call(stage, _variables(stage.inputs))
        self.blocks.append([])
        for key, slot in schedule.slots.items():
            name = self.slots[key]
            if key[0] is Role.POSITION and key not in self.ready:
                self.add(f"{name} = {name} + {self.lengths[self.chunk_length]}")
            if slot.keep is not None:
                self.add(f"{name} = _recent({name}, {slot.grows}, {slot.keep})")
        outputs = [self._wanted(t, self.variant.last) for t in self.flat.outputs.values()]
        chunks = [f"x{tensor}" for tensor in schedule.chunks.values()]
        state = list(self.slots.values())
        return self.written("Step", [*chunks, *state], [*outputs, *state])

    def _wanted(self, tensor: int | None, only_last: bool) -> str:
        if tensor is None:
            return "None"
        timing = self.schedule.timing(tensor)
        if not (only_last and timing) or tensor in self.shortened:
            return f"x{tensor}"
        is_one = self.lengths[timing.length] == "1"
        return f"x{tensor}" if is_one else _cut(f"x{tensor}", timing.axis, "-1:")

    def _note_lengths(self, tensors: Iterable[int]) -> None:
        for tensor in tensors:
            if (timing := self.schedule.timing(tensor)) and timing.length not in self.lengths:
                source = f"x{tensor}.shape[{timing.axis}]"
                source += "" if timing.outer == 1 else f" // ({self.size(None, timing.outer)})"
                name = self.lengths[timing.length] = f"count{len(self.lengths)}"
                self.add(f"{name} = {source}")

    def _stage(self, stage: Stage, form: Form) -> None:
        only_last = not self.shortened.isdisjoint(stage.outputs)
        arguments = [self._wanted(tensor, only_last) for tensor in stage.inputs]
        for index, tensor in enumerate(stage.inputs):
            if tensor in form.histories and self._takes_whole(stage, form, index):
                arguments[index] = self._history(stage, tensor)
        if form.window:
            arguments[0] = self._windows(stage, form)
        stepping = self._stepping(stage, form, arguments) if form.has_step else ""
        if form.is_placed:
            stepping = self._placed(stage, form, arguments)
        is_guarded = form.length in self.schedule.may_be_empty and not self.variant.regular
        depth = 1 if is_guarded else 0
        if is_guarded:
            self.add(f"if {self.lengths[form.length]}:")
        if stepping:
            self.add(stepping, depth=depth, stage=stage)
        else:
            self.call(stage, arguments, depth)
        if is_guarded:
            self.add("else:")
            for tensor in stage.outputs:
                kept = (Role.LATEST, tensor) in self.slots
                empty = f"x{tensor}" if kept else self.filled(stage, *self.flat.types[tensor])
                self.add(f"x{tensor} = {empty}", depth=1)
        self._note_lengths(stage.outputs)

    def _stepping(self, stage: Stage, form: Form, arguments: Sequence[str]) -> str:
        """The statement that calls the op's `step`. What that reads is written first."""
        given, states = self.by_port(stage, arguments), self.states(stage)
        is_single = self.variant.single and form.length == self.chunk_length
        facts = form.time, tuple(states), self.variant.first, is_single
        situation = Situation(stage.instance, frozenset(given), *facts)
        given[POSITIONS] = self._positions(form)
        if function := shared_function(situation):
            call = self.invoked(stage, function, given)
            if call not in self.shared:
                self.shared[call] = {
                    name: f"{name}_{len(self.shared)}_" for name in function.assigned
                }
                self.add(f"{_tuple(self.shared[call].values())} = {call}", stage=stage)
            given |= self.shared[call]
        step = step_function(situation)
        targets = [self.targets(stage), *(states[name] for name in step.assigned)]
        return f"{', '.join(targets)} = {self.invoked(stage, step, given)}"

    def _placed(self, stage: Stage, form: Form, arguments: Sequence[str]) -> str:
        """The statement that calls the op's `pairs.step`."""
        rows, columns = self._positions(form), self.slots[key := (Role.PLACES, form.length)]
        if key not in self.ready:
            self.ready.add(key)
            self.add(f"{columns} = _append({columns}, {rows}, 0)")
        timing, given = self.schedule.timing(stage.outputs[0]), self.by_port(stage, arguments)
        assert timing
        function = pairs_function(Situation(stage.instance, frozenset(given), form.time, ()))
        given[PLACES] = _tuple(
            {timing.axis: rows, timing.columns: columns}.get(axis)
            or f"torch.arange({self.size(stage, size)}, device=device)"
            for axis, size in enumerate(self.flat.types[stage.outputs[0]][0])
        )
        return f"{self.targets(stage)} = {self.invoked(stage, function, given)}"

    def _takes_whole(self, stage: Stage, form: Form, index: int) -> bool:
        """One tensor may be given to two ports of a step."""
        return not form.has_step or stage.instance.ports[index] in stream_of(stage).whole

    def _history(self, stage: Stage, tensor: int | None) -> str:
        key = Role.HISTORY, tensor, self.schedule.keep(stage)
        name = self.slots[key]
        if key not in self.ready:
            self.ready.add(key)
            self.add(f"{name} = _append({name}, x{tensor}, {self.schedule.slots[key].grows})")
        return name

    def _positions(self, form: Form) -> str:
        if not (done := self.slots.get(key := (Role.POSITION, form.length))):
            return ""
        name, count = f"{done}_positions", self.lengths[form.length]
        if key not in self.ready:
            self.ready.add(key)
            offsets = f"{done} + torch.arange({count}, device=device)"
            self.add(f"{name} = {f'{done}[None]' if count == '1' else offsets}")
            self.add(f"{done} = {done} + {count}")
        return name

    def _windows(self, stage: Stage, form: Form) -> str:
        """The input from the start of the chunk's first window to the end of its last."""
        window, axis, tail = form.window, form.time, self.slots[Role.TAIL, stage]
        assert window and axis is not None
        self.add(f"windows = torch.cat(({tail}, x{stage.inputs[0]}), {axis})")
        if form.length not in self.lengths:
            count = self.lengths[form.length] = f"count{len(self.lengths)}"
            self.add(f"{count} = (windows.shape[{axis}] - {window.size}) // {window.stride} + 1")
        used = f"{self.lengths[form.length]} * {window.stride}"
        # By `narrow`, since a trace cannot tell the length of a slice.
        rest = f"windows.narrow({axis}, {used}, windows.shape[{axis}] - {used})"
        self.add(f"{tail} = {rest}.clone()")
        length = f"{used} + {window.size - window.stride - window.skipped}"
        return f"windows.narrow({axis}, {window.skipped}, {length})"


def _last_positions(schedule: Schedule) -> set[int]:
    """The tensors of which the outputs' last position needs only the last position."""
    shortened: set[int] = set()
    whole: set[int | None] = set()
    for stage in reversed(schedule.steps):
        form, tensors = schedule.forms.get(stage), [*(t for _, t in stage.given), *stage.outputs]
        sizes = tuple([schedule.flat.in_network_sizes(stage, size) for size in stage.call.sizes])
        if (
            form
            and not (form.has_step or form.window or form.time is None or schedule.has_time(sizes))
            and whole.isdisjoint(stage.outputs)
            and all(
                (timing.length, timing.outer, timing.columns) == (form.length, 1, None)
                for timing in filter(None, map(schedule.timing, tensors))
            )
        ):
            shortened.update(stage.outputs)
        else:
            whole.update(stage.inputs)
    return shortened


def step_program(schedule: Schedule, variant: Variant) -> Written:
    """From the chunks and the state to the outputs and the next state."""
    return _StepWriter(schedule, variant).write()
