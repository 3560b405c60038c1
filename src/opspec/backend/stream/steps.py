"""A model's start and step, as modules over its own layers."""

from __future__ import annotations

import threading
import traceback
from collections.abc import Callable, Mapping
from functools import lru_cache
from types import MethodType
from typing import Any

import torch
from torch import Tensor, nn

from opspec.backend.data_checks import require
from opspec.backend.emit.source.units import Origin
from opspec.backend.model.block import Network, network_in, unwrapped
from opspec.backend.model.generated import Generated, loaded
from opspec.backend.model.samples import sample_sizes
from opspec.backend.onnx.check import random_inputs
from opspec.backend.stream.cache import append, recent
from opspec.backend.stream.layers import changed_parts, in_eval_mode, stored_masks
from opspec.backend.stream.programs import Variant, Written, start_program, step_program
from opspec.backend.stream.splitting import chunks_of, is_close, joined, sizes_for_steps
from opspec.backend.weights.edits import named_layers
from opspec.base.diagnostics import Span, error
from opspec.ir.graph import Graph
from opspec.ir.stream.masks import Stored
from opspec.ir.stream.schedule import Schedule, time_size
from opspec.plan.plan import Plan

__all__ = ["Stepper", "Steps", "Variant", "schedule_of", "steps_of"]
Run = Callable[..., tuple[Tensor, ...]]
# Sessions start in any thread, and the emitter fills tables that all its users share.
_WRITING = threading.RLock()


class Stepper(nn.Module):
    """`source` is the text that it runs."""

    compute: torch.dtype
    source: str
    origins: tuple[Origin | None, ...]  # the network's line for each of those


class Steps:
    """Raises if the network cannot go step by step. Any number of sessions may share one.

    For a `trial` of one op, the model has just been built, and the schedule is lenient.
    """

    def __init__(self, network: Network, along: str | None = None, trial: bool = False) -> None:
        self._is_trial = trial
        self.network, self.plan = network, network.plan
        self.along = time_size(self.plan, along)
        self._layers: dict[str, nn.Module] = {}
        self._stored = stored_masks(network)
        self._made: dict[object, Stepper] = {}
        # With every input, since an optional one only adds calls.
        schedule = self.schedule(frozenset(self.plan.input_types))
        if not trial and (changed := changed_parts(network, schedule)):
            self._try_out(schedule, changed)

    def schedule(self, given: frozenset[str]) -> Schedule:
        return schedule_of(self.plan, self.along, given, self._is_trial, self._stored)

    def refresh(self) -> None:
        """Before a sequence: the model may have been cast, or given other masks."""
        stored = self._stored and stored_masks(self.network)
        made, compute = list(self._made.values()), self.network.compute
        if stored != self._stored or any(each.compute is not compute for each in made):
            self._layers, self._made, self._stored = {}, {}, stored

    def start(self, given: frozenset[str]) -> Run:
        """Takes the `given` inputs in the contract's order, and gives the first state."""
        if given not in self._made:
            self._made[given] = self._module(self.schedule(given), None)
        return self._made[given]

    def step(self, variant: Variant) -> Run:
        """Takes the chunks and then the state, and gives the outputs and then the next state."""
        if variant not in self._made:
            schedule = self.schedule(variant.given)
            has_steps = any(form.has_step for form in schedule.forms.values())
            plainest = variant if has_steps else variant._replace(first=False, single=False)
            self._made[variant] = self._module(schedule, plainest)
        return self._made[variant]

    def failing_call(self, caught: BaseException) -> Span | None:
        """The call in the network's text in which a step raised."""
        for frame, line in traceback.walk_tb(caught.__traceback__):
            module = frame.f_locals.get("self")
            if isinstance(module, Stepper) and frame.f_code is type(module).forward.__code__:
                stages = self.schedule(frozenset(self.plan.input_types)).flat.stages
                spans = {Origin(stage.span.file, stage.span.line): stage.span for stage in stages}
                return spans.get(module.origins[line - 1] or Origin("", 0))
        return None

    @torch.no_grad()
    def _try_out(self, schedule: Schedule, changed: Mapping[str, str]) -> None:
        """No spec tells of layers that the user put in, so two steps are held to the whole pass."""
        given, sizes = frozenset(self.plan.input_types), sizes_for_steps(self.plan, schedule)
        inputs = dict(zip(self.plan.input_types, random_inputs(self.network, sizes), strict=True))
        cuts = sorted({sample_sizes(self.plan)[self.along], sizes[self.along]})
        state, count = self.start(given)(*inputs.values()), len(self.plan.output_types)
        results = []
        for chunk in chunks_of(schedule, inputs, cuts):
            found = self.step(Variant(given))(*chunk.values(), *state)
            results.append(found[:count])
            state = found[count:]
        whole = in_eval_mode(self.network)(*inputs.values())
        pairs = zip(joined(schedule, results), whole if count != 1 else [whole], strict=True)
        if not all(is_close(*pair) for pair in pairs):
            message = f"with {named_layers(changed)} put in, steps differ from the whole pass"
            fix = f"a layer that is put in must treat each position along {self.along} by itself"
            raise error("E_ARGUMENT", message, None, fix)

    def _module(self, schedule: Schedule, variant: Variant | None) -> Stepper:
        with _WRITING:
            written = _written(schedule, variant)
            module = loaded(written.program, _hosts).main()
        assert isinstance(module, Stepper)
        for path, key in written.keys.items():
            if path not in self._layers:
                self._layers[path] = in_eval_mode(self.network.get_submodule(path))
            module._modules[key] = self._layers[path]
        module.training, module.compute = False, self.network.compute
        module.source, module.origins = written.program.text, written.program.origins
        return module


def steps_of(model: object, along: str | None) -> Steps:
    """A model that opspec derived from a built one, as by freezing it, has a `steps` method."""
    own = getattr(type(unwrapped(model)), "steps", None)
    steps: Steps = (
        own(unwrapped(model), along) if own else Steps(network_in(model, "stream"), along)
    )
    return steps


def schedule_of(
    plan: Plan,
    along: str,
    given: frozenset[str],
    lenient: bool = False,
    stored: Stored = frozenset(),
) -> Schedule:
    with _WRITING:
        return _schedule(plan.graph, plan, along, given, lenient, stored)


@lru_cache(maxsize=32)  # by the graph too, since equal plans may have been made from other specs
def _schedule(
    _: Graph, plan: Plan, along: str, given: frozenset[str], lenient: bool, stored: Stored
) -> Schedule:
    return Schedule(plan, along, given, lenient, stored)


@lru_cache(maxsize=128)
def _written(schedule: Schedule, variant: Variant | None) -> Written:
    return step_program(schedule, variant) if variant else start_program(schedule)


def _torch_forward(layer: nn.Module) -> Callable[..., Any]:
    """What a spec calls `module`: the `forward` of the class that the op's own extends."""
    kinds = (kind for kind in type(layer).__mro__ if not issubclass(kind, Generated))
    return MethodType(next(vars(k)["forward"] for k in kinds if "forward" in vars(k)), layer)


def _hosts() -> Mapping[str, object]:
    functions = {f"_{function.__name__}": function for function in (append, recent, require)}
    return {**functions, "_Stepper": Stepper, "_torch_forward": _torch_forward}
