"""The first values of a model's weights."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from typing import Any

import torch
from torch import nn
from torch.overrides import TorchFunctionMode

from opspec.backend.emit.op_module import after_init, build_op
from opspec.backend.model import tensors
from opspec.backend.model.drawing import drawing
from opspec.base.diagnostics import error
from opspec.ir.nodes import Node
from opspec.ir.weights import Weight
from opspec.plan.plan import Plan

CPU = torch.device("cpu")
_DRAWS = (nn.init.uniform_, nn.init.normal_, nn.init.kaiming_uniform_)


def on_device(device: torch.device) -> Any:
    """A context in which new tensors go to `device`. It slows calls, so is used only if needed."""
    return nullcontext() if device == torch.get_default_device() else device


def drawn_leaves(plan: Plan) -> Iterator[tuple[Node, nn.Module]]:
    """Each leaf's module in float32. Those with ties come last, once both ends are drawn."""
    weights = plan.weights
    ties = {key: weight.tied_to for key, weight in weights.items() if weight.tied_to}
    shared = {*ties, *ties.values()}
    held: list[tuple[Node, nn.Module]] = []
    for node in plan.walk():
        if node.leaf:
            module = _drawn(node, weights)
            if shared.isdisjoint(node.weight_keys):
                yield node, module
            else:
                held.append((node, module))
    places = {
        k: (module, k[len(node.path) + 1 :]) for node, module in held for k in node.weight_keys
    }
    for key, owner in ties.items():
        module, name = places[owner]
        tensors.assign(*places[key], operator.attrgetter(name)(module))
    for node, module in held:
        if node.instance and not ties.keys().isdisjoint(node.weight_keys):
            after_init(node.instance, module)
    yield from held


def _drawn(node: Node, weights: Mapping[str, Weight]) -> nn.Module:
    """A leaf's module in float32, with the network's `init=` and `trainable=` applied."""
    assert node.instance
    module = build_op(node.instance)
    for key in node.weight_keys:
        weight = weights[key]
        if not weight.buffer and (weight.init or not weight.trainable):
            parameter = module.get_parameter(key[len(node.path) + 1 :])
            parameter.requires_grad_(weight.trainable)
            if weight.init and not weight.tied_to:
                getattr(nn.init, weight.init.function)(parameter, **dict(weight.init.arguments))
    if any(weights[key].init for key in node.weight_keys):
        after_init(node.instance, module)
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
    with drawing(0), on_device(CPU), _SkipDraws():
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
    with drawing(seed), on_device(CPU):
        for node, drawn in drawn_leaves(plan):
            for name, value in tensors.all_tensors(drawn).items():
                target = targets.get(f"{node.path}.{name}")
                if target is not None and target.shape == value.shape and id(target) not in filled:
                    tensors.fill(target, value.detach())
                    filled.add(id(target))
        # Layers that the user put in are reset in their own way.
        for module in list(model.modules())[1:]:
            own = [*module.parameters(recurse=False), *module.buffers(recurse=False)]
            if own and filled.isdisjoint(map(id, own)):
                getattr(module, "reset_parameters", lambda: None)()
