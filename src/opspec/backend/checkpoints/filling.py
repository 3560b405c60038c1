"""Copies matched values into a model, and gives memory to one on the meta device."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor

import torch
from torch import Tensor, nn
from torch.utils.dlpack import from_dlpack

from opspec.backend.model import capacity, tensors
from opspec.backend.model.drawing import CPU
from opspec.base.diagnostics import error

NOT_WHOLE = "a model on the meta device is filled only whole, and unsharded"
GIVE_MEMORY = 'give it memory first: model.to_empty(device="cpu").reset_parameters()'


def fill(
    model: nn.Module, slots: Mapping[str, Tensor], values: Mapping[str, Tensor], lasting: bool
) -> None:
    """Values are `lasting` if nothing else will change them. An empty model keeps those."""
    ties = tensors.ties_in(slots)
    if empty := [key for key, slot in slots.items() if slot.is_meta and key not in ties]:
        if len(values) < len(slots) - len(ties) or any(map(tensors.is_sharded, slots.values())):
            raise error("E_WEIGHTS", NOT_WHOLE, None, GIVE_MEMORY)
        capacity.require(sum(slots[key].nbytes for key in empty), CPU)
    # A given dict may hold the model's own tensors, which must not change before they are read.
    own = {t.untyped_storage().data_ptr() for t in slots.values() if not tensors.is_sharded(t)}
    values = {
        k: v.clone() if v.untyped_storage().data_ptr() in own else v for k, v in values.items()
    }
    kept = _kept({key: slots[key] for key in empty}, values) if lasting else {}
    new = {
        k: torch.empty(slots[k].shape, dtype=slots[k].dtype, device=CPU)
        for k in empty
        if k not in kept
    }
    # Torch copies a transposed matrix on one core, and any other tensor on all.
    turned = {key for key, tensor in new.items() if _is_transpose(values[key], tensor)}
    with ThreadPoolExecutor(torch.get_num_threads()) as pool:
        list(pool.map(lambda key: tensors.fill(new[key], values[key]), turned))
    for key, value in values.items():
        if key not in kept and key not in turned:
            tensors.fill(new.get(key, slots[key]), value)
    if made := {key: _as(slots[key], tensor) for key, tensor in (kept | new).items()}:
        made |= {key: made[owner] for key, owner in ties.items() if owner in made}
        tensors.assign_all(model, made)


def _kept(slots: Mapping[str, Tensor], values: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Those that are ready as they are, each with a storage of its own that is just its size."""
    ready = {k: values[k] for k, slot in slots.items() if values[k].dtype == slot.dtype}
    uses = Counter(value.data_ptr() for value in ready.values())
    return {
        key: from_dlpack(value)
        for key, value in ready.items()
        if value.is_contiguous() and value.numel() and uses[value.data_ptr()] == 1
        if value.data_ptr() % value.element_size() == 0
    }


def _is_transpose(value: Tensor, target: Tensor) -> bool:
    if target.is_inference():  # which only the thread that is in that mode may write
        return False
    return value.ndim == 2 and value.dtype == target.dtype and value.T.is_contiguous()


def _as(slot: Tensor, tensor: Tensor) -> Tensor:
    return nn.Parameter(tensor, slot.requires_grad) if isinstance(slot, nn.Parameter) else tensor
