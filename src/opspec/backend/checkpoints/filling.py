"""Copies matched values into a model, and gives memory to one on the meta device."""

from __future__ import annotations

from collections.abc import Mapping

import torch
from torch import Tensor, nn

from opspec.backend.model import capacity, tensors
from opspec.backend.model.drawing import CPU
from opspec.base.diagnostics import error

NOT_WHOLE = "a model on the meta device is filled only whole, and unsharded"
GIVE_MEMORY = 'give it memory first: model.to_empty(device="cpu").reset_parameters()'


def fill(model: nn.Module, slots: Mapping[str, Tensor], values: Mapping[str, Tensor]) -> None:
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
    made = {key: _like(slots[key]) for key in empty}
    for key, value in values.items():
        tensors.fill(made.get(key, slots[key]), value)
    if made:
        made |= {key: made[owner] for key, owner in ties.items() if owner in made}
        tensors.assign_all(model, made)


def _like(slot: Tensor) -> Tensor:
    tensor = torch.empty(slot.shape, dtype=slot.dtype, device=CPU)
    return nn.Parameter(tensor, slot.requires_grad) if isinstance(slot, nn.Parameter) else tensor
