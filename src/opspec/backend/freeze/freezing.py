"""Traces, rewrites and tunes a copy of a model, and keeps the result if it is right and faster."""

from __future__ import annotations

import copy
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial

from torch import Tensor, nn

from opspec.backend.freeze import cuda
from opspec.backend.freeze.draws import first_run, same_draws
from opspec.backend.freeze.frozen import Frozen, WithInputs
from opspec.backend.freeze.functions import (
    as_function,
    freezing_modes,
    or_warning,
    rewritten_graph,
    with_programs,
)
from opspec.backend.freeze.graph.tracing import OtherFormError
from opspec.backend.freeze.steps import Stepping
from opspec.backend.freeze.tuning import agrees, best_times, timed, tune
from opspec.backend.model.block import Network, unwrapped
from opspec.base.diagnostics import error, listing

_BUDGET = 0.1  # seconds for each race between whole models
_TIE = 1.02  # a tuned graph does no more work than its model, so a gap this small is noise
_SMALL_CALL = 1e-4  # seconds; where calls take longer on average, a program would save too little
_LONG_RUN = 0.05  # seconds; first calls of this length are mostly arithmetic, and comparable


def freeze(model: nn.Module, /, *example_inputs: Tensor, **named_inputs: Tensor) -> Frozen:
    if isinstance(model := unwrapped(model), Frozen):
        return model
    all_examples = _examples(model, example_inputs, named_inputs)
    examples = [tensor for tensor in all_examples if tensor is not None]
    device = examples[0].device
    with freezing_modes(device):
        eager = whole = copy.deepcopy(model).eval().requires_grad_(False)
        if isinstance(whole, Network) and whole.plan.optional_inputs:
            eager = WithInputs(whole, [tensor is not None for tensor in all_examples])
        for layer in eager.modules():
            if isinstance(layer, nn.RNNBase):  # a copy has lost the one block that cuDNN reads
                layer.flatten_parameters()
        inputs = [tensor.detach().clone() for tensor in examples]
        with first_run(partial(_timed_on_copies, eager, inputs), device) as (seconds, expected):
            contest = _Contest(eager, inputs, seconds, expected)
            run = _fastest(contest, eager, inputs, checks_forms=not isinstance(whole, Network))
        run = eager.around(run) if isinstance(eager, WithInputs) else run
        steps = Stepping(whole, for_one_text=False).steps if isinstance(whole, Network) else None
        return Frozen(whole, run, inputs, contest.kernels, steps)


def _fastest(
    contest: _Contest, model: nn.Module, inputs: Sequence[Tensor], checks_forms: bool
) -> Callable[..., object]:
    """Enter the tuned graph, then its programs or its CUDA graph, and give the winner."""
    device, has_checks = inputs[0].device, False
    with or_warning("runs its layers as they are"):
        with same_draws(device):
            graph = rewritten_graph(model, inputs, checks_forms=checks_forms)
            has_checks = any("is_check" in node.meta for node in graph.nodes)
            kernels = tune(graph, inputs)
        contest.enter(general := as_function(graph), kernels)
        has_small_calls = contest.seconds < _SMALL_CALL * len(graph.nodes)
        if has_small_calls and (programs := with_programs(graph, general, inputs)):
            contest.enter(programs, kernels | {"native_program": 1})
    if device.type == "cuda" and not cuda.has_hooks(model):
        with or_warning("uses no CUDA graph"):
            with same_draws(device):
                replay = cuda.replayed(contest.winner, inputs)
            if replay:
                contest.enter(replay, contest.kernels | {"cuda_graph": 1})
    return partial(_or_else, contest.winner, model) if has_checks else contest.winner


def _timed_on_copies(run: Callable[..., object], inputs: Sequence[Tensor]) -> tuple[float, object]:
    return timed(partial(run, *[tensor.clone() for tensor in inputs]))


def _or_else(tuned: Callable[..., object], model: nn.Module, *inputs: Tensor) -> object:
    with suppress(OtherFormError):
        return tuned(*inputs)
    return model(*inputs)


class _Contest:
    """Holds the fastest function so far that gives the model's outputs on the example."""

    def __init__(
        self, model: nn.Module, inputs: Sequence[Tensor], seconds: float, expected: object
    ) -> None:
        self.winner: Callable[..., object] = model
        self.kernels: dict[str, int] = {}
        self._inputs = inputs
        self.seconds, self._expected = seconds, expected

    def enter(self, run: Callable[..., object], kernels: dict[str, int]) -> None:
        with same_draws(self._inputs[0].device):
            seconds, result = _timed_on_copies(run, self._inputs)
        if not agrees(result, self._expected):
            raise RuntimeError("the rewritten model's outputs differ on the example")
        times = [self.seconds, seconds]
        if not _LONG_RUN < seconds < self.seconds:
            calls = [partial(each, *self._inputs) for each in (self.winner, run)]
            with same_draws(self._inputs[0].device):
                times = best_times(calls, times, _BUDGET)
        if times[1] <= _TIE * times[0]:
            self.winner, self.kernels, self.seconds = run, kernels, times[1]


def _examples(
    model: object, given: Sequence[Tensor], named: Mapping[str, Tensor]
) -> list[Tensor | None]:
    """The example inputs in the model's order, with `None` for an optional one that is left out."""
    if not isinstance(model, nn.Module):
        helps = ["build it first: plan.build()"] if hasattr(model, "build") else []
        raise error("E_ARGUMENT", f"freeze takes a model, not {type(model).__name__}", None, *helps)
    names = list(model.plan.input_types) if isinstance(model, Network) else []
    optional = model.plan.optional_inputs if isinstance(model, Network) else []
    rest = names[len(given) :]
    inputs = [*given, *(named.get(name) for name in rest)]
    is_complete = set(rest) - set(optional) <= named.keys() <= set(rest)
    if not inputs or not is_complete or (names and len(inputs) != len(names)):
        wanted = listing(f"`{name}`" for name in names) or "each input, in order,"
        message = f"freeze needs one example of {wanted} to tune on"
        raise error("E_ARGUMENT", message, None, "as in opspec.freeze(model, x)")
    for position, value in enumerate(inputs):
        is_absent = value is None and position >= len(inputs) - len(optional)
        if not (isinstance(value, Tensor) or is_absent):
            raise error("E_ARGUMENT", f"an example input is a tensor, not {type(value).__name__}")
    if any(tensor is not None and tensor.is_meta for tensor in (*model.parameters(), *inputs)):
        raise error("E_ARGUMENT", "freeze needs real weights and inputs, not the meta device's")
    return inputs
