"""Spares `torch.export` from working out again the result of a call like one that it has seen.

Most of an export's time goes on arithmetic with run-time sizes, and the layers of a deep model all
repeat that of the first. The graph is the same either way.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any
from unittest import mock

import torch
from torch._ops import OpOverload
from torch._subclasses.fake_tensor import FakeTensor, in_kernel_invocation_manager
from torch.fx.experimental import proxy_tensor
from torch.fx.experimental.symbolic_shapes import free_unbacked_symbols
from torch.utils._pytree import tree_leaves

from opspec.backend.importer.rules.proposal import SYMBOLIC

_PLAIN = (int, float, str, type(None), torch.dtype, torch.device, torch.layout, torch.memory_format)
_Maker = Callable[[FakeTensor], FakeTensor]  # of a call's result, from its first argument
_CALL = OpOverload.__call__


class Repeats:
    """Makes calls on the fake tensors of one capture."""

    def __init__(self) -> None:
        self._makers: dict[Hashable, _Maker | None] = {}

    def call(self, op: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        if (key := _key_of(op, args, kwargs)) is None:
            return _CALL(op, *args, **kwargs)
        if maker := self._makers.get(key):
            return maker(args[0])
        # Torch's own cache is slow to fill with run-time sizes, and would now never be read.
        with mock.patch.object(args[0].fake_mode, "cache_enabled", key in self._makers):
            result = _CALL(op, *_without_dropout(op, args), **kwargs)
        self._makers[key] = _maker_of(result, tree_leaves((args, kwargs)))
        return result


@contextmanager
def repeats_spared() -> Iterator[None]:
    repeats, thread = Repeats(), threading.get_ident()
    is_inside = False  # a call, where torch may hold its tensors in another state

    def call(op: Any, /, *args: Any, **kwargs: Any) -> Any:
        nonlocal is_inside
        if is_inside or threading.get_ident() != thread or not _is_recorded(args):
            return _CALL(op, *args, **kwargs)
        is_inside = True
        try:
            return repeats.call(op, args, kwargs)
        finally:
            is_inside = False

    # Export also describes each result a second time, which nothing reads.
    undescribed = mock.patch.object(proxy_tensor, "_extract_tensor_metadata", _nothing, create=True)
    with mock.patch.object(OpOverload, "__call__", call), undescribed:
        yield


def _nothing(*_: object, **__: object) -> None:
    return None


def _is_recorded(args: tuple[object, ...]) -> bool:
    """Whether export has put the call in its graph, and now only asks for the result."""
    if not (args and isinstance(args[0], FakeTensor)) or args[0].fake_mode.in_kernel_invocation:
        return False
    return proxy_tensor.get_proxy_mode() is None


def _without_dropout(op: object, args: Sequence[object]) -> Sequence[object]:
    """It does not change the type of attention's result, and has torch go through every step."""
    is_attention = op is torch.ops.aten.scaled_dot_product_attention.default
    return (*args[:4], 0.0, *args[5:]) if is_attention and args[4:] else args


def _key_of(op: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Hashable:
    """`None` for a call with an effect, or with fixed sizes, which torch remembers itself."""
    is_pure = op.namespace == "aten" and not op._schema.is_mutable
    is_cast = torch.is_autocast_enabled("cpu") or torch._C._is_any_autocast_enabled()
    is_open = args and isinstance(args[0], FakeTensor) and args[0]._has_symbolic_sizes_strides
    if is_cast or not (is_pure and is_open):
        return None
    try:
        return op, _type([args, *kwargs.items()])
    except TypeError:
        return None


def _type(value: Any) -> Any:
    if isinstance(value, FakeTensor) and _is_plain(value):
        layout = value.shape, value.stride(), value.storage_offset()
        return value.dtype, value.fake_device, _type(layout)
    if isinstance(value, tuple | list):
        return tuple(map(_type, value))
    if isinstance(value, SYMBOLIC):
        return value.node._expr
    if isinstance(value, _PLAIN):
        return type(value), value
    raise TypeError


def _is_plain(fake: FakeTensor) -> bool:
    return fake.layout == torch.strided and not (fake.is_complex() or fake.is_neg())


def _maker_of(result: object, given: list[Any]) -> _Maker | None:
    first = given[0]
    if not (isinstance(result, FakeTensor) and _is_plain(result)) or free_unbacked_symbols(result):
        return None
    if result is first:
        return lambda first: first
    memory = result.untyped_storage()
    shared = [t for t in given if isinstance(t, FakeTensor) and t.untyped_storage() is memory]
    if shared and not (shared[0] is first and result.dtype == first.dtype):
        return None
    offset = result.storage_offset() if shared else None
    return partial(_made, result.shape, result.stride(), offset, result.dtype, result.fake_device)


def _made(
    shape: Any, stride: Any, offset: Any, dtype: torch.dtype, device: Any, first: FakeTensor
) -> FakeTensor:
    """With an `offset` it is a view of `first`."""
    with (
        in_kernel_invocation_manager(first.fake_mode),
        torch._C._AutoDispatchBelowADInplaceOrView(),
    ):
        if offset is None:
            meta = torch.empty_strided(shape, stride, dtype=dtype, device="meta")
        else:
            meta = first.as_strided(shape, stride, offset)
    return FakeTensor(first.fake_mode, meta, device)
