"""The steps of a frozen model. Each is tuned, and held to the plain step, when it is first run."""

from __future__ import annotations

import threading
from collections.abc import Callable
from functools import partial
from types import FunctionType
from typing import Any

import torch
from torch import Tensor, fx, nn

from opspec.backend.freeze.draws import first_run, same_draws
from opspec.backend.freeze.functions import (
    as_function,
    freezing_modes,
    or_warning,
    rewritten_graph,
    with_programs,
)
from opspec.backend.freeze.graph.tracing import call_apart
from opspec.backend.freeze.tuning import agrees, tune
from opspec.backend.model.block import Network
from opspec.backend.stream.layers import stored_masks
from opspec.backend.stream.steps import Run, Steps, Variant, schedule_of
from opspec.base.diagnostics import Error, error
from opspec.ir.stream.schedule import Schedule, time_size
from opspec.plan.plan import Plan

_MOST_PROGRAMS = 16  # for each step; each serves chunks of one shape
# Rounding alone moves Whisper's keys by a third of what outputs may differ by, and its logits not.
_STATE_SLACK = 8
_Shapes = tuple[torch.Size, ...]


class Stepping:
    """Gives a network's tuned steps, and stands for a frozen model where only those are wanted.

    It keeps the network, which must not change, only if that can go step by step.
    `for_one_text` leaves as they are the start and the first step, which would run only once.
    """

    def __init__(self, network: Network, for_one_text: bool = True) -> None:
        self.plan = plan = network.plan
        self._for_one_text = for_one_text
        sizes = [size for size in plan.sizes if size != plan.batch] or plan.sizes
        self._network = network if any(_streams(network, size) for size in sizes) else None
        self._made: dict[str, Steps] = {}

    def steps(self, along: str | None) -> Steps:
        along = time_size(self.plan, along)
        if self._network is None:
            _schedule(self.plan, along)  # this says why not
            raise error("E_ARGUMENT", f"a frozen model cannot go along its batch, {along}")
        if along not in self._made:
            self._made.setdefault(along, TunedSteps(self._network, along, self._for_one_text))
        return self._made[along]


def _schedule(plan: Plan, along: str) -> Schedule:
    return schedule_of(plan, along, frozenset(plan.input_types), False)


def _streams(network: Network, along: str) -> bool:
    plan = network.plan
    try:
        schedule_of(plan, along, frozenset(plan.input_types), stored=stored_masks(network))
    except Error:
        return False
    return True


class TunedSteps(Steps):
    def __init__(self, network: Network, along: str, for_one_text: bool) -> None:
        self._tuned: dict[object, Run] = {}
        self._for_one_text = for_one_text
        super().__init__(network, along)

    def start(self, given: frozenset[str]) -> Run:
        if self._for_one_text:
            return super().start(given)
        if given not in self._tuned:
            self._tuned.setdefault(given, _Tuned(super().start(given), 0))
        return self._tuned[given]

    def step(self, variant: Variant) -> Run:
        if self._for_one_text and variant.first:
            return super().step(variant)
        if variant not in self._tuned:
            outputs = len(self.plan.output_types)
            chunks = 0 if variant.first else len(self.schedule(variant.given).chunks)
            tuned = _Tuned(super().step(variant), outputs, chunks, variant.single)
            self._tuned.setdefault(variant, tuned)
        return self._tuned[variant]


class _Tuned:
    """A start or a step, whose first results are the model's `outputs`, and the rest its state.

    If its first inputs are `chunks`, it gets native programs for their shapes: at once where those
    are `steady`, and otherwise when they come twice running.
    """

    def __init__(self, plain: Any, outputs: int, chunks: int = 0, steady: bool = False) -> None:
        self._plain, self._outputs, self._chunks, self._steady = plain, outputs, chunks, steady
        self._lock = threading.Lock()
        self._general: Callable[..., Any] | None = None
        self._graph: fx.Graph | None = None
        self._programs: dict[_Shapes, Callable[..., Any]] = {}
        self._latest: _Shapes | None = None

    def __call__(self, *inputs: Tensor) -> Any:
        if torch.is_autocast_enabled(device := inputs[0].device.type):
            with torch.autocast(device, enabled=False):
                return self(*inputs)
        shapes = tuple([chunk.shape for chunk in inputs[: self._chunks]])
        return (self._programs.get(shapes) or self._prepared(inputs, shapes))(*inputs)

    def _prepared(self, inputs: tuple[Tensor, ...], shapes: _Shapes) -> Callable[..., Any]:
        with self._lock:
            if self._general is None:
                self._general = self._checked(self._tune, inputs, self._plain)
            recurs, self._latest = self._steady or shapes == self._latest, shapes
            has_room = shapes not in self._programs and len(self._programs) < _MOST_PROGRAMS
            if self._graph and shapes and recurs and has_room:
                varying = range(self._chunks, len(inputs))
                write = partial(with_programs, self._graph, self._general, varying=varying)
                self._programs[shapes] = self._checked(write, inputs, self._general)
            return self._programs.get(shapes, self._general)

    def _tune(self, inputs: list[Tensor]) -> Callable[..., object]:
        # A step's state stays as it lies, since a cache has room behind it.
        graph = rewritten_graph(_in_parts(self._plain), inputs, slice(self._outputs or None))
        tune(graph, inputs, prefers_native=True)  # a race in the cache says little of a step
        self._graph = graph
        return as_function(graph)

    def _checked(
        self, make: Callable[..., Any], inputs: tuple[Tensor, ...], known: Callable[..., Any]
    ) -> Callable[..., Any]:
        """What `make` gives, if that agrees with the plain step, and otherwise `known`."""
        device = inputs[0].device

        def copies() -> list[Tensor]:  # each run gets a state of its own
            return [tensor.detach().clone() for tensor in inputs]

        def plainly() -> tuple[Tensor, ...]:
            return tuple(self._plain(*copies()))  # an error here is the caller's own

        with (
            freezing_modes(device),
            first_run(plainly, device) as expected,
            or_warning("takes a step more slowly"),
        ):
            with same_draws(device):
                run: Callable[..., Any] = make(copies()) or known
            with same_draws(device):
                found, count = tuple(run(*copies())), self._outputs
            if agrees(found[:count], expected[:count]) and agrees(found, expected, _STATE_SLACK):
                return run
            raise RuntimeError("the rewritten step's outputs differ")
        self._graph = None
        return known


def _in_parts(step: nn.Module) -> nn.Module:
    """The step, such that an op's code that cannot be traced costs the other ops nothing."""
    forward: Any = type(step).forward
    names = dict(forward.__globals__)
    for name in forward.__code__.co_names:
        function = names.get(name)
        if isinstance(function, FunctionType) and function.__code__.co_varnames[:1] == ("self",):
            names[name] = partial(call_apart, function)
    body = FunctionType(forward.__code__, names)
    twin: nn.Module = object.__new__(type("Step", (type(step),), {"forward": body}))
    vars(twin).update(vars(step))
    return twin
