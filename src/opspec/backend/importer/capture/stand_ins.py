"""Says common Python another way while a module is captured, where `torch.export` would stumble.

None of it is trusted: the network is compared with the module as it was written.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest import mock

import torch
from torch import Tensor, nn
from torch.nn.utils import rnn
from torch.overrides import TorchFunctionMode

from opspec.backend.importer.capture.survey import Survey
from opspec.backend.importer.places import is_users

Flags = Mapping[str, tuple[object, torch.dtype]]  # the value of each such buffer, by its key


@contextmanager
def standing_in(root: nn.Module) -> Iterator[None]:
    changes: list[tuple[object, str, object]] = [
        # Torch's transformers look whether a mask is the causal one, only to choose a kernel.
        (nn.modules.transformer, "_detect_is_causal_mask", _is_said_to_be_causal),
        (torch.distributions.Distribution, "_validate_args", False),
        (nn.Module, "_apply", lambda module, *_, **__: module),  # `self.head.to(x.dtype)`
    ]
    packing = {rnn.pack_padded_sequence: _packed, rnn.pad_packed_sequence: _padded}
    with ExitStack() as stack:
        for owner, name, value in changes:
            stack.enter_context(mock.patch.object(owner, name, value))
        for names in [vars(rnn), *_users_globals(root)]:
            new = {n: packing[v] for n, v in names.items() if any(v is old for old in packing)}
            stack.callback(names.update, {name: names[name] for name in new})
            names.update(new)
            if "len" not in names:
                stack.callback(names.pop, "len")
                names["len"] = _length
        yield


@contextmanager
def as_literals(root: nn.Module, flags: Flags) -> Iterator[None]:
    """Export follows the value of a tensor that it has seen made from a number."""
    with ExitStack() as stack:
        for key, (value, dtype) in flags.items():
            path, _, name = key.rpartition(".")
            buffers = root.get_submodule(path)._buffers
            if (old := buffers.get(name)) is not None:
                literal = torch.tensor(value, dtype=dtype, device=old.device)
                stack.enter_context(mock.patch.dict(buffers, {name: literal}))
        yield


class Unhidden(TorchFunctionMode):
    """Export loses track of `.data`, and leaves out a hook on a tensor without a word."""

    def __init__(self, survey: Survey) -> None:
        super().__init__()
        self._survey = survey

    def __torch_function__(
        self, func: Callable[..., Any], types: object, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        name = getattr(func, "__name__", "")
        is_data = getattr(getattr(func, "__self__", None), "__name__", "") == "data"
        if is_data and name == "__get__" and _is_called_by_user():
            return args[0].detach()
        if is_data and name == "__set__" and _is_called_by_user():
            args[0].detach().copy_(args[1])
            return None
        is_write = name == "__setitem__" or (name.endswith("_") and not name.endswith("__"))
        is_write |= name in ("__iadd__", "__isub__", "__imul__", "__itruediv__")
        if name == "register_hook" or (is_write and not torch.is_grad_enabled()):
            self._survey.has_own_gradient |= bool(getattr(args[0], "requires_grad", False))
        return func(*args, **(kwargs or {}))


def _is_called_by_user() -> bool:
    frame = inspect.currentframe()
    while frame and frame.f_code.co_name in ("_is_called_by_user", "__torch_function__"):
        frame = frame.f_back
    return frame is not None and is_users(frame.f_code.co_filename)


def _users_globals(root: nn.Module) -> list[dict[str, Any]]:
    forwards = {inspect.unwrap(type(module).forward) for module in root.modules()}
    own = [f for f in forwards if inspect.isfunction(f) and is_users(f.__code__.co_filename)]
    return list({id(f.__globals__): f.__globals__ for f in own}.values())


def _is_said_to_be_causal(mask: object, is_causal: object = None, size: object = None) -> bool:
    return is_causal is True


def _length(value: Any) -> Any:
    """Python's `len` makes a plain number of a run-time size."""
    return value.shape[0] if isinstance(value, Tensor) and value.ndim else len(value)


def _packed(
    input: Tensor, lengths: Any, batch_first: bool = False, enforce_sorted: bool = True
) -> rnn.PackedSequence:
    """The sequences stay padded, batch first, and `batch_sizes` is their mask."""
    padded = input if batch_first else input.transpose(0, 1)
    places = torch.arange(padded.shape[1], device=padded.device)
    mask = places < torch.as_tensor(lengths).to(padded.device)[:, None]
    return tuple.__new__(rnn.PackedSequence, (padded, mask, None, None))


def _padded(
    sequence: rnn.PackedSequence,
    batch_first: bool = False,
    padding_value: float = 0.0,
    total_length: int | None = None,
) -> tuple[Tensor, Tensor]:
    padded, mask = sequence.data, sequence.batch_sizes
    padded = padded.masked_fill(~mask[(..., *[None] * (padded.ndim - 2))], padding_value)
    if total_length is None:  # as long as the longest
        padded = padded.index_select(1, mask.any(0).nonzero()[:, 0])
        torch._check(padded.shape[1] > 0)  # type: ignore[no-untyped-call]
    else:
        padded = nn.functional.pad(
            padded.movedim(1, -1), (0, total_length - padded.shape[1]), value=padding_value
        ).movedim(-1, 1)
    return padded if batch_first else padded.transpose(0, 1), mask.sum(1)
