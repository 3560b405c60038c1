"""A model's start and step, as modules over its own layers."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import lru_cache
from types import MethodType
from typing import Any

import torch
from torch import Tensor, nn

from opspec.backend.data_checks import require
from opspec.backend.model.block import Network, network_in, unwrapped
from opspec.backend.model.generated import Generated, loaded
from opspec.backend.stream.cache import append, recent
from opspec.backend.stream.programs import Variant, Written, start_program, step_program
from opspec.ir.stream.schedule import Schedule, time_size
from opspec.plan.plan import Plan

__all__ = ["Stepper", "Steps", "Variant", "steps_of"]
Run = Callable[..., tuple[Tensor, ...]]


class Stepper(nn.Module):
    """`source` is the text that it runs."""

    compute: torch.dtype
    source: str


class Steps:
    """Raises if the network cannot go step by step. Any number of sessions may share one."""

    def __init__(self, network: Network, along: str | None = None) -> None:
        self.network, self.plan = network, network.plan
        self.along = time_size(self.plan, along)
        self.check_schedule()
        self._layers: dict[str, nn.Module] = {}
        self._made: dict[object, Stepper] = {}

    def check_schedule(self) -> None:
        """With every input, since an optional one only adds calls."""
        self.schedule(frozenset(self.plan.input_types))

    def schedule(self, given: frozenset[str]) -> Schedule:
        return _schedule(self.plan, self.along, given)

    def start(self, given: frozenset[str]) -> Run:
        """Takes the `given` inputs in the contract's order, and gives the first state."""
        if given not in self._made:
            self._made[given] = self._module(_written(self.schedule(given), None))
        return self._made[given]

    def step(self, variant: Variant) -> Run:
        """Takes the chunks and then the state, and gives the outputs and then the next state."""
        if variant not in self._made:
            self._made[variant] = self._module(_written(self.schedule(variant.given), variant))
        return self._made[variant]

    def _module(self, written: Written) -> Stepper:
        module = loaded(written.program, _hosts).main()
        assert isinstance(module, Stepper)
        for path, key in written.keys.items():
            if path not in self._layers:
                self._layers[path] = in_eval_mode(self.network.get_submodule(path))
            module._modules[key] = self._layers[path]
        module.training, module.compute = False, self.network.compute
        module.source = written.program.text
        return module


def steps_of(model: object, along: str | None) -> Steps:
    """A model that opspec derived from a built one, as by freezing it, has a `steps` method."""
    own = getattr(type(unwrapped(model)), "steps", None)
    steps: Steps = (
        own(unwrapped(model), along) if own else Steps(network_in(model, "stream"), along)
    )
    return steps


@lru_cache(maxsize=32)
def _schedule(plan: Plan, along: str, given: frozenset[str]) -> Schedule:
    return Schedule(plan, along, given)


@lru_cache(maxsize=128)
def _written(schedule: Schedule, variant: Variant | None) -> Written:
    return step_program(schedule, variant) if variant else start_program(schedule)


def in_eval_mode(layer: nn.Module) -> nn.Module:
    """A stand-in with the layer's own weights and hooks, whatever mode the layer is put in."""
    twin = object.__new__(type(layer))
    parts = {n: part if part is None else in_eval_mode(part) for n, part in layer._modules.items()}
    vars(twin).update(vars(layer), training=False, _modules=parts)
    return twin


def _torch_forward(layer: nn.Module) -> Callable[..., Any]:
    """What a spec calls `module`: the `forward` of the class that the op's own extends."""
    kinds = (kind for kind in type(layer).__mro__ if not issubclass(kind, Generated))
    return MethodType(next(vars(k)["forward"] for k in kinds if "forward" in vars(k)), layer)


def _hosts() -> Mapping[str, object]:
    functions = {f"_{function.__name__}": function for function in (append, recent, require)}
    return {**functions, "_Stepper": Stepper, "_torch_forward": _torch_forward}
