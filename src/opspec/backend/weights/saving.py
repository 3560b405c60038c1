"""Writes a model as one safetensors file."""

from __future__ import annotations

import warnings
from collections.abc import Mapping
from typing import Any

import torch
from safetensors.torch import save_file
from torch import Tensor, nn

from opspec.backend.model import tensors
from opspec.backend.model.block import Network, network_in
from opspec.backend.model.generated import FollowsDtype
from opspec.backend.weights import tensor_file
from opspec.backend.weights.changes import changed_layers, settings
from opspec.backend.weights.edits import named_layers
from opspec.backend.weights.header import State, header_of
from opspec.base.diagnostics import error
from opspec.base.dtypes import PLAN_DTYPES, dtype_name


def save(wrapped: nn.Module, path: object) -> None:
    model, target = network_in(wrapped, "save"), tensor_file.as_path(path)
    weights = model.state_dict(keep_vars=True)
    for name, tensor in weights.items():
        if not isinstance(tensor, Tensor) or tensor.layout != torch.strided or tensor.is_quantized:
            message = f"`{name}` is not a plain tensor, so safetensors cannot hold it"
            raise error("E_WEIGHTS", message, None, "use torch.save for this model")
        if tensor.is_meta:
            raise error("E_WEIGHTS", f"`{name}` is on the meta device, and has no values to save")
    state = _state_of(model, weights)
    metadata = header_of(model.plan, state)
    plain = _storable({k: tensor for k, tensor in weights.items() if k not in state.ties})
    if any(map(tensors.is_sharded, weights.values())) and torch.distributed.get_rank():
        return
    with tensor_file.writing(target) as scratch:
        save_file(plain, scratch, metadata)
    if state.changed:
        message = (
            f"every weight is saved, but the plan does not describe {named_layers(state.changed)}"
        )
        warnings.warn(f"{message}: `opspec.load` will need `edit=`", stacklevel=3)


def _state_of(model: Network, weights: Mapping[str, Tensor]) -> State:
    layers = dict(model.named_modules(remove_duplicate=False))
    cast = {p: dtype_name(m.compute) for p, m in layers.items() if isinstance(m, FollowsDtype)}
    parameters = {k: tensor for k, tensor in weights.items() if isinstance(tensor, nn.Parameter)}
    changed, ties = changed_layers(model), tensors.ties_in(weights)
    return State(
        ties=ties,
        frozen=tuple(name for name, tensor in parameters.items() if not tensor.requires_grad),
        evaluating=tuple(path for path, layer in layers.items() if not layer.training),
        compute={p: d for p, d in cast.items() if d != model.plan.dtype and d in PLAN_DTYPES},
        changed=changed,
        settings=settings(model, changed),
        complex=tuple(k for k, tensor in weights.items() if tensor.is_complex() and k not in ties),
    )


def _storable(weights: Mapping[str, Any]) -> dict[str, Tensor]:
    """Whole, contiguous tensors that share no memory, which is all that safetensors takes."""
    plain, storages = {}, set()
    for name, weight in weights.items():
        whole = weight.detach().full_tensor().cpu() if tensors.is_sharded(weight) else weight
        real = torch.view_as_real(whole.resolve_conj()) if whole.is_complex() else whole
        tensor = real.detach().contiguous()
        storage = tensor.device, tensor.untyped_storage().data_ptr()
        plain[name] = tensor.clone() if storage in storages else tensor
        storages.add(storage)
    return plain
