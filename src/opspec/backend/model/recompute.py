"""Runs a layer again in the backward pass, from the state that its first run found."""

from __future__ import annotations

from contextlib import nullcontext
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint


def checkpointed(layer: nn.Module, *inputs: Tensor, **named: Any) -> Any:
    """`named` are sizes, and modules from outside that the layer calls."""
    borrowed = [value for value in named.values() if isinstance(value, nn.Module)]
    if not torch.is_grad_enabled() or torch.compiler.is_exporting():
        return layer(*inputs, **named)
    if torch.compiler.is_compiling():
        # Only the layer's own buffers can go in as values, and another's would be updated twice.
        is_safe = not any(True for module in borrowed for _ in module.buffers())
        return _traceable(layer, inputs, named) if is_safe else layer(*inputs, **named)
    contexts = nullcontext(), _Rewound([layer, *borrowed])
    return checkpoint(layer, *inputs, use_reentrant=False, context_fn=lambda: contexts, **named)


class _Rewound:
    """Inside it a layer has the mode and buffers of when this was made, and updates are dropped."""

    def __init__(self, layers: list[nn.Module]) -> None:
        self._modules = list({module: None for layer in layers for module in layer.modules()})
        self._first = _copied(self._state())

    def __enter__(self) -> None:
        self._current = self._state()
        self._restore(_copied(self._first))  # a graph that is retained runs the layer again

    def __exit__(self, *_: object) -> None:
        self._restore(self._current)

    def _state(self) -> _State:
        return [(module.training, dict(module._buffers)) for module in self._modules]

    def _restore(self, state: _State) -> None:
        for module, (training, buffers) in zip(self._modules, state, strict=True):
            module.training = training
            module._buffers.update(buffers)


_State = list[tuple[bool, dict[str, Tensor | None]]]


def _copied(state: _State) -> _State:
    """A buffer that two modules share is copied once."""
    tensors = {tensor for _, buffers in state for tensor in buffers.values() if tensor is not None}
    copies = {id(tensor): tensor.clone() for tensor in tensors}
    return [
        (training, {name: copies.get(id(tensor)) for name, tensor in buffers.items()})
        for training, buffers in state
    ]


@torch.library.custom_op("opspec::snapshot", mutates_args=())
def _snapshot(tensor: Tensor) -> Tensor:
    """A copy that the compiler keeps. It would make a `clone` again, from the updated buffer."""
    return tensor.clone()


_snapshot.register_fake(torch.empty_like)


def _traceable(layer: nn.Module, inputs: tuple[Tensor, ...], named: dict[str, Any]) -> Any:
    """The compiler cannot follow `_Rewound`, so here buffers go in and come out as values."""
    before: dict[str, Any] = {name: _snapshot(t.detach()) for name, t in layer.named_buffers()}
    for path, module in layer.named_modules():
        unset = [name for name, buffer in module._buffers.items() if buffer is None]
        before |= {f"{path}.{name}" if path else name: None for name in unset}
    if not before:
        return checkpoint(layer, *inputs, use_reentrant=False, **named)

    def run(*inputs: Any) -> Any:
        after: Any = {name: t if t is None else t.clone() for name, t in before.items()}
        result = torch.func.functional_call(layer, after, inputs, named)
        return result, {name: t for name, t in after.items() if t is not None}

    result, after = checkpoint(run, *inputs, use_reentrant=False)
    for name, tensor in after.items():
        path, _, key = name.rpartition(".")
        module = layer.get_submodule(path)
        if before[name] is not None and before[name].shape == tensor.shape:
            module.get_buffer(key).copy_(tensor.detach())
        else:
            setattr(module, key, tensor.detach())
    return result
