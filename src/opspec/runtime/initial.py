"""The first values of a model's weights."""

from __future__ import annotations

import operator
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import torch
from torch import nn
from torch.overrides import TorchFunctionMode

from opspec.diagnostics import error
from opspec.plan.nodes import Node
from opspec.plan.plan import Plan
from opspec.runtime import tensors
from opspec.runtime.op_module import build_op
from opspec.spec.arguments import brief

CPU = torch.device("cpu")
# Builds draw from torch's one global generator, so they take turns.
_DRAWING = threading.RLock()
_DRAWS = (nn.init.uniform_, nn.init.normal_, nn.init.kaiming_uniform_)


@contextmanager
def seeded(seed: Any) -> Iterator[None]:
    """With a seed, draws are repeatable and the global generator ends as it began."""
    if seed is not None and (
        isinstance(seed, bool) or not hasattr(seed, "__index__") or not -(2**63) <= seed < 2**64
    ):
        raise error("E_ARGUMENT", f"`seed` must be a 64-bit whole number, not {brief(seed)}")
    with _DRAWING, torch.random.fork_rng(devices=[], enabled=seed is not None):
        if seed is not None:
            torch.default_generator.manual_seed(operator.index(seed))
        yield


def on_device(device: torch.device) -> Any:
    """A context in which new tensors go to `device`. It slows calls, so is used only if needed."""
    return nullcontext() if device == torch.get_default_device() else device


def drawn(plan: Plan, node: Node) -> nn.Module:
    """A leaf's module in float32, with the network's `init=` and `trainable=` applied."""
    assert node.step
    module = build_op(node.step)
    for key in node.weight_keys:
        weight = plan.weights[key]
        if not weight.buffer and (weight.init or not weight.trainable):
            parameter = module.get_parameter(key[len(node.path) + 1 :])
            parameter.requires_grad_(weight.trainable)
            if weight.init and not weight.tied_to:
                getattr(nn.init, weight.init.function)(parameter, **dict(weight.init.arguments))
    return module


class _SkipDraws(TorchFunctionMode):
    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        return kwargs["tensor"] if func in _DRAWS else func(*args, **kwargs or {})


@contextmanager
def undrawn() -> Iterator[None]:
    """Modules built here leave their weights' memory untouched, for stored ones to replace.

    The meta device would do that too, but it would lose whatever a module computes and does not
    store, and its first use imports torch's compiler, which takes longer than the whole load.
    """
    with seeded(0), on_device(CPU), _SkipDraws():
        yield


def reset(model: nn.Module, plan: Plan, seed: int | None) -> None:
    """Draw one leaf at a time, in the order of a build, and copy it into the model."""
    targets = tensors.all_tensors(model)
    if any(tensor.is_meta for tensor in targets.values()):
        message = "the model is on the meta device, which holds no values"
        raise error(
            "E_WEIGHTS", message, None, 'give it memory first: model.to_empty(device="cpu")'
        )
    filled: set[int] = set()
    with seeded(seed), on_device(CPU):
        for node in plan.walk():
            if node.step and not node.step.body:
                for name, value in tensors.all_tensors(drawn(plan, node)).items():
                    key = f"{node.path}.{name}"
                    target, weight = targets.get(key), plan.weights.get(key)
                    shared = weight and weight.tied_to and targets.get(weight.tied_to) is target
                    if target is not None and target.shape == value.shape and not shared:
                        tensors.fill(target, value.detach())
                        filled.add(id(target))
        # Layers that the user put in are reset in their own way.
        for module in list(model.modules())[1:]:
            own = [*module.parameters(recurse=False), *module.buffers(recurse=False)]
            if own and filled.isdisjoint(map(id, own)):
                getattr(module, "reset_parameters", lambda: None)()
