"""2-D convolutions with one group, as products of each window. Channels come last in results."""

from __future__ import annotations

import math

import torch
from torch import Tensor
from torch.nn import functional as F

from opspec.backend.freeze.graph.layers import Activation
from opspec.backend.freeze.native import tiles, winograd
from opspec.backend.freeze.native.formulas import Formula
from opspec.backend.freeze.native.machine import Processor, compiled
from opspec.backend.freeze.native.packing import Packed
from opspec.backend.freeze.native.product import Product
from opspec.backend.freeze.native.windows import Axis, window_arguments

_Pair = tuple[int, ...]
_FEW_CHANNELS = 16  # too short a sum for one tap


class Convolution(Product):
    """`activation(F.conv2d(x, weight, bias, ...) + residual)`."""

    def __init__(
        self, weights: Packed, activation: Activation | None, overwrites: bool, *window: _Pair
    ) -> None:
        super().__init__(weights, activation, overwrites)
        self._settings = window  # the extent, the stride, the padding and the dilation
        self._zeros = weights.bias.new_zeros(weights.depth * window[0][1])

    def _run(
        self, formula: Formula | None, x: Tensor, out: Tensor, residual: Tensor | None
    ) -> Tensor:
        (down, across), depth = self._axes(x), self.weights.depth
        is_dense = across.taps > 1 and across.dilation == 1
        if is_dense and (depth < _FEW_CHANNELS or not across.padding):
            # With no padding beside it, a row of a window is one run of floats, and so one tap.
            if across.padding:
                x = self._laid_out(F.pad(x, (across.padding, across.padding)))
            depth *= across.taps
            across = across._replace(size=x.shape[3], taps=1, padding=0)
        kernel = compiled(tiles.write, self.weights.panels.dtype, formula, True)
        given = self._arguments(x, out, residual)._replace(depth=depth)
        kernel(*given, *window_arguments(self._zeros.data_ptr(), x.shape[1], (down, across)))
        return out

    def _takes(self, x: Tensor) -> bool:
        is_image = x.ndim == 4 and x.shape[1] == self.weights.depth and x.numel() > 0
        return is_image and min(self._shape_for(x)) > 0

    def _by_torch(self, x: Tensor) -> Tensor:
        _, stride, padding, dilation = self._settings
        return F.conv2d(x, self.weights.unpacked(), self.weights.bias, stride, padding, dilation)

    def _laid_out(self, tensor: Tensor) -> Tensor:
        return tensor.contiguous(memory_format=torch.channels_last)

    def _shape_for(self, x: Tensor) -> tuple[int, ...]:
        return x.shape[0], self.weights.width, *[axis.places for axis in self._axes(x)]

    def _new(self, x: Tensor, shape: tuple[int, ...]) -> Tensor:
        return torch.empty(shape, dtype=x.dtype, device=x.device, memory_format=torch.channels_last)

    def _axes(self, x: Tensor) -> list[Axis]:
        return [
            Axis(size, (size + 2 * pad - gap * (taps - 1) - 1) // by + 1, taps, by, pad, gap)
            for size, taps, by, pad, gap in zip(x.shape[2:], *self._settings, strict=True)
        ]


class Winograd(Convolution):
    """Of 3 x 3 taps, with no stride or dilation.

    Its differences would make NaN of an infinity, so a result that is not finite is computed again
    in the plain way. For that it must keep the residual.
    """

    def __init__(
        self, weights: Packed, activation: Activation | None, padding: _Pair, cpu: Processor
    ) -> None:
        super().__init__(weights, activation, False, (3, 3), (1, 1), padding, (1, 1))
        self._terms = Packed(winograd.weight_rows(weights.unpacked(), cpu.lanes), None, cpu)
        self._scratch_length = winograd.scratch_length(weights.depth, cpu.lanes)

    def _run(
        self, formula: Formula | None, x: Tensor, out: Tensor, residual: Tensor | None
    ) -> Tensor:
        axes = [a._replace(places=(a.places + 1) // 2, taps=4, stride=2) for a in self._axes(x)]
        rows, panels = x.shape[0] * axes[0].places * axes[1].places, self._terms.panels
        given = self._arguments(x, out, residual)._replace(rows=rows, panels=panels.data_ptr())
        scratch = x.new_empty(given.threads, self._scratch_length)
        flaws = scratch[:, 0].zero_()  # OpenMP may start fewer threads than it is asked for
        windows = window_arguments(self._zeros.data_ptr(), x.shape[1], axes)
        kernel = compiled(winograd.write, panels.dtype, formula)
        kernel(*given, scratch.data_ptr(), *out.shape[2:], *windows)
        is_finite = math.isfinite(sum(flaws.tolist()))
        return out if is_finite else super()._run(formula, x, out, residual)
