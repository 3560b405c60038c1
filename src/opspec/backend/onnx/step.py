"""Exports one step as ONNX, and keeps it only if its steps in onnxruntime give the whole pass."""

from __future__ import annotations

import itertools
import json
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor, nn

from opspec.backend.freeze.draws import generators
from opspec.backend.model.block import network_in
from opspec.backend.onnx.check import (
    WrongExportError,
    first_line,
    opened,
    wrong_type,
    wrong_values,
)
from opspec.backend.onnx.export import (
    check_exportable,
    failed,
    onnx_file,
    opset_for,
    traced_program,
)
from opspec.backend.onnx.step_needs import Port, size_needs, step_needs
from opspec.backend.onnx.step_samples import Inputs, samples_for, sizes_in
from opspec.backend.stream.layers import in_eval_mode
from opspec.backend.stream.splitting import chunks_of, joined
from opspec.backend.stream.steps import Steps, Variant
from opspec.backend.weights import tensor_file
from opspec.base.diagnostics import error
from opspec.ir.nodes import PlainShape
from opspec.ir.stream.schedule import Role
from opspec.ir.stream.stages import Stage
from opspec.symbolic.show import plain

if TYPE_CHECKING:
    import onnx_ir


def export_step(
    steps: Steps, path: object, examples: Sequence[Tensor], start: object, guard: bool
) -> None:
    """`examples` are inputs of the whole pass. An optional one that they lack is left out."""
    model, target = network_in(steps.network, "export_onnx"), tensor_file.as_path(path)
    check_exportable(model)
    start_target = None if start is None else tensor_file.as_path(start)
    if start_target and start_target.resolve() == target.resolve():
        raise error("E_ARGUMENT", f"the step and its start cannot both go to {target}")
    device = next(iter(model.state_dict().values()), torch.empty(0)).device
    with torch.no_grad(), torch.autocast(device.type, enabled=False), ExitStack() as files:
        export = _Export(Steps(model, steps.along), examples, guard)  # tuned ones are not traceable
        if not (start_target or export.starts_with_zeros):
            message = "this network's first state must be computed, so it needs a second file"
            raise error("E_ARGUMENT", message, None, 'name one: start="start.onnx", or --start')
        save_step = files.enter_context(onnx_file(target, model))
        save_start = start_target and files.enter_context(onnx_file(start_target, model))
        step_file = save_step(export.step_graph())
        start_file = save_start(export.start_graph()) if save_start else None
        try:
            export.check(step_file, start_file)
        except WrongExportError as caught:
            raise failed(model.plan, str(caught)) from caught.__cause__


class _Export:
    def __init__(self, steps: Steps, examples: Sequence[Tensor], guard: bool) -> None:
        self.steps, self.plan, self.guard = steps, steps.plan, guard
        self.whole = in_eval_mode(steps.network)
        if examples:
            self.whole(*examples)  # which refuses wrong ones
        pairs = zip(self.plan.input_types, examples, strict=False)
        example = {name: tensor for name, tensor in pairs if tensor is not None}
        self.given = frozenset(example or self.plan.input_types)
        self.schedule = schedule = steps.schedule(self.given)
        self.samples = samples_for(steps.network, schedule, example)

        inputs, cuts = self.samples[0]
        self.step = steps.step(Variant(self.given, regular=True))
        self.count = len(schedule.flat.outputs)
        before = generators(device := next(iter(inputs.values())).device)
        states, chunks = [steps.start(self.given)(*inputs.values())], []
        for chunk in chunks_of(schedule, inputs, cuts):
            chunks.append(tuple(chunk.values()))
            self.results = self.step(*chunks[-1], *states[-1])
            states.append(self.results[self.count :])
        self.is_random = generators(device) != before
        self.first, at = states[0], min(1, len(chunks) - 1)
        self.traced = tuple(
            [t.clone(memory_format=torch.contiguous_format) for t in (*chunks[at], *states[at])]
        )
        self.state = [
            self._port(index, [state[index] for state in states])
            for index in range(len(self.first))
        ]
        # Context, such as an encoder's keys, is given to every step as it is.
        self.changes = [new is not old for new, old in zip(states[1], states[0], strict=True)]

    @property
    def starts_with_zeros(self) -> bool:
        """With no positions on each axis that is not one of the contract's sizes."""
        return not self.schedule.once and all(
            changes
            and not tensor.any()
            and self._zeros(shape, self.samples[0].inputs) == list(tensor.shape)
            for changes, tensor, (_, shape) in zip(
                self.changes, self.first, self.state, strict=True
            )
        )

    def _zeros(self, shape: PlainShape, inputs: Inputs) -> list[int]:
        sizes = sizes_in(self.plan, inputs)
        return [size if isinstance(size, int) else sizes.get(size, 0) for size in shape]

    def _port(self, index: int, values: Sequence[Tensor]) -> Port:
        """An axis whose length changes between steps has a name of its own."""
        (role, owner, *_), slot = list(self.schedule.slots.items())[index]
        shape = list(plain(slot.shape))
        for axis, size in enumerate(shape):
            if axis == slot.grows or len({value.shape[axis] for value in values}) > 1:
                shape[axis] = f"{slot.name}.length"
            elif isinstance(size, int):
                shape[axis] = values[0].shape[axis]
        if role is Role.TAIL:
            assert isinstance(owner, Stage)
            form = self.schedule.forms[owner]
            if form.window and form.window.stride > 1:
                shape[form.time or 0] = f"{slot.name}.length"
        return f"state.{slot.name}", tuple(shape)

    def step_graph(self) -> onnx_ir.Model:
        shapes, schedule = self.plan.input_shapes, self.schedule
        chunks = []
        for name, tensor in schedule.chunks.items():
            shape, timing = list(shapes[name]), schedule.timing(tensor)
            if timing and timing.columns is not None:
                shape[timing.columns] = f"{self.steps.along}.so_far"
            chunks.append((name, tuple(shape)))
        outputs: list[Port | None] = []
        length = schedule.length
        for name, (whole, _) in self.plan.output_types.items():
            sizes = [f"{name}.length" if n != length and schedule.has_time(n) else n for n in whole]
            outputs += [] if schedule.flat.outputs[name] is None else [(name, plain(tuple(sizes)))]
        for (name, given), changes in zip(self.state, self.changes, strict=True):
            later = tuple([f"next.{n}" if str(n).endswith(".length") else n for n in given])
            outputs.append((name.replace("state.", "next.", 1), later) if changes else None)
        results = [result for result in self.results if result is not None]
        ports = [*chunks, *self.state]
        return self._graph(
            self.step, self.traced, ports, results, outputs, step_needs(schedule, ports)
        )

    def start_graph(self) -> onnx_ir.Model:
        inputs = self.samples[0].inputs
        ports = [(name, self.plan.input_shapes[name]) for name in inputs]
        start = self.steps.start(self.given)
        return self._graph(
            start,
            tuple(inputs.values()),
            ports,
            self.first,
            self.state,
            size_needs(self.schedule, ports),
        )

    def _graph(
        self,
        module: Callable[..., object],
        inputs: tuple[Tensor, ...],
        ports: Sequence[Port],
        results: Sequence[Tensor],
        outputs: Sequence[Port | None],
        needs: dict[str, str],
    ) -> onnx_ir.Model:
        """An output whose port is `None` is left out."""
        from opspec.backend.onnx.graph import name_ports, repair, restore_halves, tidy
        from opspec.backend.onnx.guard import guard_inputs

        assert isinstance(module, nn.Module)
        dynamic = tuple(
            {axis: torch.export.Dim.DYNAMIC for axis, n in enumerate(shape) if isinstance(n, str)}
            for _, shape in ports
        )
        program = traced_program(module, self.plan, inputs, dynamic, opset_for(self.is_random))
        graph = program.model.graph
        repair(program)
        restore_halves(graph, [result.dtype is torch.float16 for result in results])
        for index in reversed([index for index, port in enumerate(outputs) if port is None]):
            graph.outputs.pop(index)
        name_ports(graph, [*ports, *filter(None, outputs)])
        if self.guard:
            named = {f"port{index}": value for index, value in enumerate(graph.inputs)}
            own = [v for v, (n, _) in zip(graph.inputs, ports, strict=True) if n in self.given]
            guard_inputs(graph, needs, named, own)  # not the state, which would be copied
        tidy(program.model)
        program.model.metadata_props["opspec.conditions"] = json.dumps(list(needs))
        return program.model

    def check(self, step_file: Path, start_file: Path | None) -> None:
        step, start = opened(step_file), start_file and opened(start_file)
        names, outputs = [name for name, _ in self.state], self.schedule.flat.outputs
        for inputs, cuts in self.samples:
            where = f"{self.steps.along} = {cuts[-1]}, cut at {cuts[:-1]}"
            if start:
                state = dict(zip(names, _run(start, inputs, where), strict=True))
            else:
                firsts = zip(self.state, self.first, strict=True)
                state = {n: x.new_zeros(self._zeros(shape, inputs)) for (n, shape), x in firsts}
            results = []
            for chunk in chunks_of(self.schedule, inputs, cuts):
                found = iter(_run(step, chunk | state, where))
                results.append([None if own is None else next(found) for own in outputs.values()])
                state |= zip(itertools.compress(names, self.changes), found, strict=True)
            whole = self.whole(*[inputs.get(name) for name in self.plan.input_types])
            wanted = whole if self.count != 1 else [whole]
            for name, got, want in zip(
                outputs, joined(self.schedule, results), wanted, strict=True
            ):
                if want is not None and (words := self._difference(want.cpu(), got)):
                    raise WrongExportError(f"the export is wrong with {where}: `{name}` {words}")

    def _difference(self, want: Tensor, got: Tensor) -> str | None:
        if (words := wrong_type(want, got, ())) or self.is_random:
            return words
        return wrong_values(want, got, self.steps.network.compute, iter(()))


def _run(file: Any, inputs: Inputs, where: str) -> list[Tensor]:
    feed = {name: tensor.numpy(force=True) for name, tensor in inputs.items()}
    try:
        return [torch.as_tensor(result) for result in file.run(None, feed)]
    except Exception as caught:
        message = f"onnxruntime cannot run the export with {where}: {first_line(caught)}"
        raise WrongExportError(message) from caught
