"""One op's module on its own, and the weights that it turns out to have."""

from __future__ import annotations

import torch
from attrs import evolve
from torch import nn

from opspec.backend.emit import programs
from opspec.backend.model.block import hosts
from opspec.backend.model.construction import as_spec_error, described
from opspec.backend.model.drawing import drawing
from opspec.backend.model.generated import loaded
from opspec.backend.model.tensors import cast, ties_in
from opspec.base.dtypes import dtype_name
from opspec.ir.graph import Instance
from opspec.ir.weights import Weight
from opspec.spec.format.python import is_norm_weight

_NORMS = (nn.LayerNorm, nn.RMSNorm, nn.GroupNorm, nn.modules.batchnorm._NormBase)


def build_op(instance: Instance) -> nn.Module:
    """The instance's module, in float32 on the default device."""
    program = programs.lone_op(instance)
    with as_spec_error(program, lambda: [instance.op.spec]):
        return described(loaded(program, hosts).main(), instance)


def measure(instance: Instance) -> dict[str, Weight]:
    """The instance's weights, read from a build that allocates nothing."""
    with drawing(), torch.device("meta"):
        module = cast(build_op(instance), torch.device("meta"), getattr(torch, instance.compute))
    return {
        key: evolve(
            weight, norm=weight.norm or is_norm_weight(instance.op.spec, key, len(weight.shape))
        )
        for key, weight in weights_of(module).items()
    }


def weights_of(module: nn.Module) -> dict[str, Weight]:
    state = module.state_dict(keep_vars=True)
    ties = ties_in(state)
    norms = [path for path, layer in module.named_modules() if isinstance(layer, _NORMS)]
    return {
        key: Weight(
            tuple(tensor.shape),
            dtype_name(tensor.dtype),
            buffer=not isinstance(tensor, nn.Parameter),
            trainable=tensor.requires_grad,
            tied_to=ties.get(key),
            norm=key.rpartition(".")[0] in norms,
        )
        for key, tensor in state.items()
    }
