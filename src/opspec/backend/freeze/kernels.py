"""Ways to compute a layer. All of torch's private operators that freezing calls are in this file.

A kernel takes a layer and an example input, and gives a function of `x` and any residual, or `None`
where it does not apply. It may also raise: each is checked and timed before it is used.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import torch
from attrs import evolve
from torch import Tensor
from torch.nn import functional as F

from opspec.backend.freeze.graph.layers import Activation, Layer

Run: TypeAlias = Callable[..., Tensor]
Kernel: TypeAlias = Callable[[Layer, Tensor], Run | None]


def default(layer: Layer, example: Tensor) -> Run:
    function, weight, bias, window = layer.function, layer.weight, layer.bias, layer.window
    settings = tuple(window.values())
    return _completed(lambda x: function(x, weight, bias, *settings), layer)


def transposed(layer: Layer, example: Tensor) -> Run | None:
    """A product of plain matrices, which saves small layers the cost of dispatch."""
    if layer.function is not F.linear or example.ndim != 2 or layer.bias is None:
        return None
    addmm, weight, bias = torch.addmm, layer.weight.t().contiguous(), layer.bias
    return _completed(lambda x: addmm(bias, x, weight), layer)


def packed_product(layer: Layer, example: Tensor) -> Run | None:
    """oneDNN's matrix product, with the weight in the layout that it reads fastest."""
    found = _onednn(example, "_reorder_linear_weight", "_linear_pointwise")
    if layer.function is not F.linear or not found:
        return None
    pack, kernel = found
    product, with_sum, bias = kernel.default, kernel.binary, layer.bias
    weight = pack(layer.weight.contiguous(), example.numel() // example.shape[-1])
    width, after, plain = len(layer.weight), _post_op(layer.activation), _post_op(None)
    if not layer.adds:
        return lambda x: product(x, weight, bias, *after)
    apart = _completed(lambda x: product(x, weight, bias, *plain), layer)
    if layer.activation:
        return apart

    def run(x: Tensor, residual: Tensor) -> Tensor:
        if residual.shape != (*x.shape[:-1], width):
            return apart(x, residual)
        return with_sum(x, residual, weight, bias, _SUM)  # type: ignore[no-any-return]

    return run


def packed_convolution(layer: Layer, example: Tensor) -> Run | None:
    """oneDNN's convolution, with a packed weight. Its results have their channels last."""
    names = "_reorder_convolution_weight", "_convolution_pointwise", "_convolution_pointwise_"
    found = _onednn(example, *names)
    if layer.function not in (F.conv2d, F.conv3d) or not found:
        return None
    pack, kernel, in_place = found
    width, _, *extent = layer.weight.shape
    if not (even := _even_window(layer)):
        return None
    padding, stride, dilation = even
    reach = [step * (size - 1) for step, size in zip(dilation, extent, strict=True)]
    window = padding, stride, dilation, layer.window["groups"]
    weights = pack(layer.weight.contiguous(), *window, example.shape), layer.bias, *window
    product, after, plain = kernel.default, _post_op(layer.activation), _post_op(None)
    if not layer.adds:
        return lambda x: product(x, *weights, *after)
    apart = _completed(lambda x: product(x, *weights, *plain), layer)
    summed = _SUM, None, None, (), None
    activate = layer.activation.on_scratch() if layer.activation else None
    overwrites = layer.overwrites  # `run` must not hold the layer, with its plain weight
    layout = torch.channels_last if len(extent) == 2 else torch.channels_last_3d

    def run(x: Tensor, residual: Tensor) -> Tensor:
        axes = zip(x.shape[2:], padding, reach, stride, strict=True)
        shape = x.shape[0], width, *[(n + 2 * pad - far - 1) // by + 1 for n, pad, far, by in axes]
        if residual.shape != shape or not residual.is_contiguous(memory_format=layout):
            return apart(x, residual)
        if overwrites:
            out = in_place.binary(residual, x, *weights, *summed)
        else:
            out = kernel.binary(x, residual, *weights, *summed)
        return out if activate is None else activate(out)

    return run


def native_product(layer: Layer, example: Tensor) -> Run | None:
    """Our own product, which reads a weight from 16 bits where that loses nothing."""
    from opspec.backend.freeze.native import packing, product  # LLVM loads only when it is tried

    weights = packing.packed(layer) if layer.function is F.linear else None
    return product.Product(weights, layer.activation, layer.overwrites) if weights else None


def native_convolution(layer: Layer, example: Tensor) -> Run | None:
    """The same product, of each window of an image."""
    from opspec.backend.freeze.native import convolution, packing

    window = layer.function is F.conv2d and layer.window["groups"] == 1 and _even_window(layer)
    if not window or not (weights := packing.packed(layer)):
        return None
    padding, stride, dilation = map(tuple, window)
    extent = tuple(layer.weight.shape[2:])
    return convolution.Convolution(
        weights, layer.activation, layer.overwrites, extent, stride, padding, dilation
    )


def native_winograd(layer: Layer, example: Tensor) -> Run | None:
    """A 3 x 3 convolution with fewer multiplications, and more weights to read."""
    from opspec.backend.freeze.native import convolution, machine, packing

    window = layer.function is F.conv2d and layer.window["groups"] == 1 and _even_window(layer)
    if not window or layer.weight.shape[2:] != (3, 3) or {*window[1], *window[2]} != {1}:
        return None
    # A race has the weights in the cache, and would hide their cost where they serve few pixels.
    if example.numel() < _LEAST_PIXELS * layer.weight.shape[1]:
        return None
    weights, cpu = packing.packed(layer), machine.processor()
    if weights is None or cpu is None:
        return None
    return convolution.Winograd(weights, layer.activation, tuple(window[0]), cpu)


def native_attention(args: Any, kwargs: Any, is_needed_now: bool) -> Run | None:
    """What may take the place of torch's attention, which has been called with these."""
    from opspec.backend.freeze.native import attention, machine

    applies = attention.suits(*args, **kwargs) if is_needed_now else args[0].is_cpu
    return attention.native_attention if applies and machine.processor() else None


KERNELS: tuple[Kernel, ...] = (
    default,
    transposed,
    packed_product,
    packed_convolution,
    native_product,
    native_convolution,
    native_winograd,
)
_SUM = "add"  # oneDNN's word
_LEAST_PIXELS = 128


def activating_apart(kernel: Kernel, layer: Layer, example: Tensor) -> Run | None:
    """The kernel without the layer's activation, and then torch's own, in place."""
    run = kernel(evolve(layer, activation=None), example)
    if run is None or layer.activation is None:
        return run
    activate = layer.activation.on_scratch()
    return lambda *inputs: activate(run(*inputs))


def _completed(product: Run, layer: Layer) -> Run:
    """`product`, then the layer's sum and activation, in the product's own memory."""
    activate = layer.activation.on_scratch() if layer.activation else None
    if not layer.adds:
        return product if activate is None else lambda x: activate(product(x))

    def run(x: Tensor, residual: Tensor) -> Tensor:
        out = product(x)
        out = out.add_(residual) if out.shape == residual.shape else out + residual
        return out if activate is None else activate(out)

    return run


def _onednn(example: Tensor, *names: str) -> list[Any] | None:
    """The operators of these names, if this torch has them all and they suit the tensor."""
    backend: Any = torch.backends.mkldnn
    if not (example.is_cpu and backend.is_available() and backend.enabled):
        return None
    found = [getattr(torch.ops.mkldnn, name, None) for name in names]
    return None if None in found else found


def _post_op(activation: Activation | None) -> tuple[str, list[float], str]:
    """An activation as oneDNN takes it: a name, numbers and a variant."""
    if activation is None:
        return "none", [], ""
    name = "swish" if activation.function is F.silu else activation.function.__name__
    values = [value for _, value in activation.options]
    numbers = [value for value in values if not isinstance(value, str)]
    return name, numbers, next((value for value in values if isinstance(value, str)), "")


def _even_window(layer: Layer) -> tuple[list[int], list[int], list[int]] | None:
    """The padding, the stride and the dilation of each axis, unless an axis's two pads differ."""
    extent, padding = layer.weight.shape[2:], layer.window["padding"]
    stride, dilation = (_each(layer.window[key], len(extent)) for key in ("stride", "dilation"))
    reach = [step * (size - 1) for step, size in zip(dilation, extent, strict=True)]
    if padding == "same" and any(length % 2 for length in reach):
        return None
    named: dict[str, int | list[int]] = {"same": [length // 2 for length in reach], "valid": 0}
    return (
        _each(named[padding] if isinstance(padding, str) else padding, len(extent)),
        stride,
        dilation,
    )


def _each(value: int | Sequence[int], axes: int) -> list[int]:
    values = [value] if isinstance(value, int) else list(value)
    return values * axes if len(values) == 1 else values
