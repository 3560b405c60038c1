"""Tensors that grow along one axis, as keys and values do, without being copied at each step.

A cache is a view of a longer buffer. Appending writes behind the view and gives a longer one, so
the old view still holds what it did. Two appends to the same view would share their place, so a
state that is to go on in two ways must be cloned.
"""

from __future__ import annotations

import torch
from torch import Tensor
from torch.overrides import handle_torch_function, has_torch_function

_SPARE = 16  # the least room that a new buffer leaves


def append(cache: Tensor, new: Tensor, axis: int) -> Tensor:
    """`torch.cat((cache, new), axis)`, in a buffer that doubles when it is full."""
    if torch.compiler.is_compiling():
        return torch.cat((cache, new), axis)
    if has_torch_function((cache, new)) and type(new) is not Tensor:
        return handle_torch_function(append, (cache, new), cache, new, axis)
    longer = extended(cache, new, axis)
    longer.narrow(axis, cache.shape[axis], new.shape[axis]).copy_(new)
    return longer


def extended(cache: Tensor, like: Tensor, axis: int) -> Tensor:
    """The cache with room at its end for a tensor `like` this one, which is yet to be written."""
    shape, count = list(like.shape), like.shape[axis]
    length = cache.shape[axis]
    is_writable = torch.is_inference_mode_enabled() or not cache.is_inference()
    if is_writable and room_behind(cache, axis) >= count:
        shape[axis] = length + count
        # `data` has a version of its own: nothing that `cache` shows is changed.
        longer = cache.data.as_strided(shape, cache.stride())
    else:
        shape[axis] = max(2 * length, length + count + _SPARE)
        longer = like.new_empty(shape).narrow(axis, 0, length + count)
        longer.narrow(axis, 0, length).copy_(cache)
    return longer


def recent(cache: Tensor, axis: int, keep: int) -> Tensor:
    """The last `keep` positions. They do not hold on to the buffer of a long chunk."""
    if torch.compiler.is_compiling():
        length = cache.shape[axis]
        return cache.narrow(axis, torch.sym_max(length - keep, 0), torch.sym_min(length, keep))  # type: ignore[no-untyped-call]
    if has_torch_function((cache,)) and type(cache) is not Tensor:
        return handle_torch_function(recent, (cache,), cache, axis, keep)
    length = cache.shape[axis]
    if length <= keep:
        return cache
    kept = cache.narrow(axis, length - keep, keep)
    return kept.clone(memory_format=torch.contiguous_format) if length > 2 * keep + _SPARE else kept


def room_behind(cache: Tensor, axis: int) -> int:
    """How many more positions its buffer holds. One that `append` did not make is full."""
    if not (values := cache.numel()):
        return 0
    length, stored = cache.shape[axis], cache.untyped_storage().nbytes() // cache.element_size()
    return stored * length // values - cache.storage_offset() // cache.stride(axis) - length
