"""Finds, replaces and fills a module's tensors by their `state_dict` keys."""

from __future__ import annotations

from collections.abc import Callable, Mapping

import torch
from torch import Tensor, nn

from opspec.backend.weights import pages

_ALIGNMENT = 64


def ties_in(tensors: Mapping[str, Tensor]) -> dict[str, str]:
    """For each key whose tensor was met before, the first key that has it."""
    first: dict[int, str] = {}
    owners = {key: first.setdefault(id(tensor), key) for key, tensor in tensors.items()}
    return {key: owner for key, owner in owners.items() if key != owner}


def all_tensors(module: nn.Module) -> dict[str, Tensor]:
    """Every parameter and buffer under each of its names, whether or not it is stored."""
    return dict(module.named_parameters(remove_duplicate=False)) | dict(
        module.named_buffers(remove_duplicate=False)
    )


def assign(module: nn.Module, key: str, tensor: Tensor) -> None:
    path, _, name = key.rpartition(".")
    setattr(module.get_submodule(path), name, tensor)


def assign_all(module: nn.Module, tensors: Mapping[str, Tensor]) -> None:
    if tensors.keys() <= all_tensors(module).keys():
        for key, tensor in tensors.items():  # `load_state_dict` is quadratic in a module's children
            assign(module, key, tensor)
    else:  # a wrapper renames its keys, and only its own hooks can undo that
        module.load_state_dict(tensors, strict=False, assign=True)


def tie(module: nn.Module, ties: Mapping[str, str]) -> None:
    tensors = all_tensors(module) if ties else {}
    for key, owner in ties.items():
        assign(module, key, tensors[owner])


def cast(module: nn.Module, device: torch.device, dtype: torch.dtype) -> nn.Module:
    """What `module.to` does, but a complex tensor stays complex."""
    return module._apply(caster(device, dtype))  # type: ignore[no-any-return, no-untyped-call]


def is_all(module: nn.Module, device: torch.device, dtype: torch.dtype) -> bool:
    """Whether each of its tensors has this device and dtype. Asking is quicker than casting."""
    for tensor in (*module._parameters.values(), *module._buffers.values()):
        if tensor is not None and (tensor.dtype is not dtype or tensor.device != device):
            return False
    return all(
        is_all(inner, device, dtype) for inner in module._modules.values() if inner is not None
    )


def caster(device: torch.device, dtype: torch.dtype) -> Callable[[Tensor], Tensor]:
    return keeping_complex(lambda t: t.to(device, dtype if t.is_floating_point() else None))


def keeping_complex(convert: Callable[[Tensor], Tensor]) -> Callable[[Tensor], Tensor]:
    """torch casts a complex tensor to a real dtype by dropping its imaginary part."""

    def converted(tensor: Tensor) -> Tensor:
        if not tensor.is_complex():
            return convert(tensor)
        parts = torch.view_as_real(tensor.resolve_conj())
        result = convert(parts)
        if result is parts or result.is_complex():
            return tensor if result is parts else convert(tensor)
        if result.element_size() < 4:  # few ops take complex numbers of half precision
            result = parts.to(result.device, torch.float32)
        return torch.view_as_complex(result)

    return converted


def is_sharded(tensor: Tensor) -> bool:
    """Whether it is a DTensor, without importing `torch.distributed` to ask."""
    return hasattr(tensor, "device_mesh")


def fill(target: Tensor, value: Tensor) -> None:
    """Copy `value` into `target`. A sharded target takes only its own part."""
    with torch.no_grad():
        if is_sharded(target):
            from torch.distributed.tensor import DTensor, distribute_tensor

            assert isinstance(target, DTensor)
            mesh, placements = target.device_mesh, target.placements
            value = distribute_tensor(value, mesh, placements, src_data_rank=None)
        target.copy_(value)


def copies(views: Mapping[str, Tensor], device: torch.device) -> dict[str, Tensor]:
    """Copies in memory of their own, so that nothing done to a mapped file can reach them."""
    sizes = [-(-view.nbytes // _ALIGNMENT) * _ALIGNMENT for view in views.values()]
    if not pages.helps(sum(sizes), device):
        return {key: view.to(device, copy=True) for key, view in views.items()}
    region, result, offset = pages.region(sum(sizes)), {}, 0
    for (key, view), size in zip(views.items(), sizes, strict=True):
        if size:
            result[key] = pages.tensor_in(region, view.shape, view.dtype, offset).copy_(view)
        else:
            result[key] = view.clone()
        offset += size
    return result
