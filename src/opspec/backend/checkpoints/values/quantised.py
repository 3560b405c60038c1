"""Multiplies 8-bit weights by the scales that are stored beside them."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping

import torch
from torch import Tensor

from opspec.backend.checkpoints.settings import value_at
from opspec.backend.checkpoints.sources.reading import Checkpoint
from opspec.backend.checkpoints.values.folding import widened

_SCALES = ("_scale", "_scale_inv")  # despite its name, the second multiplies too
_LIKE_A_SCALE = re.compile(r"scale[^.]*$")
_ZERO_POINT = "_zero_point"
# They round a layer's inputs and outputs, which a model in floating point does not do.
_OF_ACTIVATIONS = ("input_scale", "input_zero_point", "activation_scale", "output_scale")
_BLOCK_SIZE = "quantization_config.weight_block_size"
_USUAL_BLOCK = 128


def dequantised(
    tensors: Mapping[str, Tensor], is_sought: Callable[[str], bool], checkpoint: Checkpoint
) -> tuple[dict[str, Tensor], dict[str, str]]:
    """The tensors with their scales applied, and why for each that stays raw and must not load."""
    narrow = [key for key, tensor in tensors.items() if _is_narrow(tensor)]
    scales = {key: key + end for key in narrow for end in _SCALES if key + end in tensors}
    scaled_layers = {_layer(key) for key in tensors if _LIKE_A_SCALE.search(key)}
    result, raw = dict(tensors), {}
    for key in narrow:
        if key not in scales:
            unscaled = tensors[key].is_floating_point() and key not in scales.values()
            if unscaled and (scales or _layer(key) in scaled_layers):
                raw[key] = f"it is quantised, and no `{key}{_SCALES[0]}` is stored"
        elif not is_sought(scales[key]):
            zero = result.pop(key + _ZERO_POINT, None)
            try:
                result[key] = _scaled(tensors[key], result.pop(scales[key]), zero, checkpoint)
            except ValueError as caught:
                raw[key] = str(caught)
            for unused in [_layer(key) + name for name in _OF_ACTIVATIONS]:
                if not is_sought(unused):
                    result.pop(unused, None)
    return result, raw


def _is_narrow(tensor: Tensor) -> bool:
    return tensor.element_size() == 1 and tensor.dtype != torch.bool


def _layer(key: str) -> str:
    return key[: key.rfind(".") + 1]


def _scaled(weight: Tensor, factor: Tensor, zero: Tensor | None, checkpoint: Checkpoint) -> Tensor:
    packed = "float4" in str(weight.dtype) or (weight.dtype == torch.uint8 and zero is None)
    if packed or not factor.is_floating_point():
        raise ValueError("it is quantised in a form that opspec does not read")
    values = weight.float()
    if zero is not None:
        values = values - _spread(zero.float(), weight.shape, checkpoint)
    return values * _spread(widened(factor), weight.shape, checkpoint)


def _spread(factor: Tensor, shape: torch.Size, checkpoint: Checkpoint) -> Tensor:
    """A value for the tensor, for each row or for each block, made to broadcast over `shape`."""
    if factor.numel() == 1:
        return factor.reshape(())
    if factor.shape == shape[:1]:
        return factor.reshape(-1, *[1] * (len(shape) - 1))
    if factor.ndim != len(shape):
        raise ValueError(f"a scale of {list(factor.shape)} does not fit its {list(shape)}")
    for axis in range(-len(shape), 0):
        size, count = shape[axis], factor.shape[axis]
        if count not in (1, size):
            block = _block(size, count, axis, value_at(checkpoint.config, _BLOCK_SIZE))
            factor = factor.index_select(axis, torch.arange(size, device=factor.device) // block)
    return factor


def _block(size: int, count: int, axis: int, stated: object) -> int:
    """The length of each of `count` blocks along an axis, of which the last may be cut short."""
    if isinstance(stated, list | tuple) and len(stated) >= -axis and type(stated[axis]) is int:
        lengths = {stated[axis]}
    else:
        lengths = {2**power for power in range(size.bit_length())}
        if count and size % count == 0:
            lengths.add(size // count)
    fitting = {length for length in lengths if length > 0 and -(-size // length) == count}
    if _USUAL_BLOCK in fitting:
        return _USUAL_BLOCK
    if len(fitting) != 1:
        unclear = f"it is not clear how {count} scales cover {size} values"
        raise ValueError(f"{unclear}: see `{_BLOCK_SIZE}` in its config.json")
    return int(fitting.pop())
