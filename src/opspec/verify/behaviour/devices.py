"""Finds, on the CPU, the tensors that would be left there if the model were on a GPU."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils.weak import WeakTensorKeyDictionary

from opspec.verify.checks.watched_model import WatchedModel, tensors_in
from opspec.verify.failure import Failure, body_key, place_in

# What the model's tensors say that their device is. torch takes it for the CPU.
_ACCELERATOR = torch.device("cpu", 1)
# It outlives a check, since a spec's code may cache what it made on that device.
_MOVED: Any = WeakTensorKeyDictionary()
# These take their other tensors from any device, or give a result that is like the first one.
_LIKE_FIRST = {
    *("copy_", "view_as", "reshape_as", "expand_as", "new_tensor", "tensor_split", "ctc_loss"),
    *("_pack_padded_sequence", "_pad_packed_sequence", "lstm", "gru", "rnn_tanh", "rnn_relu"),
    *("new_zeros", "new_ones", "new_full", "new_empty", "narrow", "split", "view", "reshape"),
}
_INDEXING = ("__getitem__", "__setitem__", "index_put", "index_put_")
# These refuse even a CPU tensor with no axes, which others take for a number.
_JOINING = ("stack", "cat", "concat", "hstack", "vstack")
_HELPS = (
    "make it with `device=x.device`, or with `x.new_zeros(...)` and its kin",
    "a tensor that is made once belongs under `buffers`, which move with the model",
)


class _Elsewhere(TorchFunctionMode):
    """Follows which tensors would be on the accelerator, by CUDA's rules."""

    def __init__(self, watched: WatchedModel, moved: Iterable[Tensor]) -> None:
        self.spec = watched.spec
        _MOVED.update(dict.fromkeys(moved, True))

    def __torch_function__(
        self,
        func: Callable[..., object],
        types: object,
        args: Sequence[Any] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> object:
        name, kwargs = getattr(func, "__name__", ""), kwargs or {}
        if func == Tensor.device.__get__ and _is_moved(args[0]):
            return _ACCELERATOR
        target = _target(name, args, kwargs)
        given = tensors_in(args, kwargs)
        moved = [_is_moved(tensor) for tensor in given]
        if target is None and any(moved):
            if name in _LIKE_FIRST or (name in _INDEXING and moved[0]):
                target = moved[0]
            elif any(
                not is_moved and (tensor.ndim or name in _JOINING)
                for tensor, is_moved in zip(given, moved, strict=True)
            ):
                message = f"on a GPU, `{name.strip('_')}` would be given a tensor on the CPU"
                raise self.failure(message)
        result = func(*args, **kwargs)
        if target is not None and moved and result is given[0] and target != moved[0]:
            result = given[0].clone()  # as a move to another device does
        for tensor in tensors_in(result):
            _MOVED.setdefault(tensor, any(moved) if target is None else target)
        return result

    def failure(self, message: str) -> Failure:
        key, place = body_key(self.spec), place_in(self.spec)
        return Failure("device", self.spec, key, message, helps=_HELPS, place=place)


def _is_moved(tensor: Tensor) -> bool:
    """A tensor that no watched call made is a constant, unless autograd made it."""
    with torch._C.DisableTorchFunction():
        base = tensor._base
        return bool(
            _MOVED.get(tensor, tensor.requires_grad or (base is not None and _is_moved(base)))
        )


def _target(name: str, args: Sequence[Any], kwargs: dict[str, Any]) -> bool | None:
    """Whether the device that a call names is the accelerator; `None` if it names none."""
    if name in ("cpu", "numpy"):
        return False
    places = [kwargs.get("device")]
    if name in ("to", "type_as"):
        places += [*args[1:2], kwargs.get("other"), kwargs.get("tensor")]
    for place in places:
        if isinstance(place, Tensor):
            return _is_moved(place)
        if isinstance(place, str | torch.device):
            return torch.device(place) == _ACCELERATOR
    return None


def check_devices(watched: WatchedModel, can_train: bool) -> None:
    # A new model, so that a cache which its first call fills is filled under the watch.
    fresh = WatchedModel(watched.spec, watched.plan, watched.sizes, "cpu")
    model = fresh.model
    for training in (False, True)[: 1 + can_train]:
        inputs = [t.clone().requires_grad_(t.is_floating_point()).clone() for t in watched.inputs]
        with _Elsewhere(fresh, [*inputs, *model.parameters(), *model.buffers()]) as watch:
            outputs = fresh.call(inputs, training)
        for port, tensor in zip(watched.nodes[0][1].output_ports, outputs, strict=True):
            if not _is_moved(tensor):
                raise watch.failure(f"on a GPU, `{port}` would be on the CPU")
