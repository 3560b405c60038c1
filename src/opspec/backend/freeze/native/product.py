"""Linear layers and convolutions, with the sum and the activation that follow them."""

from __future__ import annotations

from functools import lru_cache

import torch
from torch import Tensor
from torch.nn import functional as F

from opspec.backend.freeze.layers import Activation
from opspec.backend.freeze.native import tiles
from opspec.backend.freeze.native.formulas import ACTIVATIONS
from opspec.backend.freeze.native.machine import Kernel, compiled, is_plain
from opspec.backend.freeze.native.packing import Packed

_Pair = tuple[int, ...]


class Product:
    """`activation(F.linear(x, weight, bias) + residual)`. torch takes what the kernel cannot."""

    __name__ = "product"  # a graph calls only what has a name
    _convolves = False

    def __init__(
        self, weights: Packed, activation: Activation | None = None, overwrites: bool = False
    ) -> None:
        self.weights, self.activation, self._overwrites = weights, activation, overwrites
        self.fuses = activation is None or activation in ACTIVATIONS
        self.kernel = self._kernel(activation if self.fuses else None)

    def __call__(self, x: Tensor, residual: Tensor | None = None) -> Tensor:
        if not (_is_readable(x) and self._takes(x)):
            return self._then(self._by_torch(x), residual)
        x, shape = self._laid_out(x), self._shape_for(x)
        if residual is None:
            out = self._run(self.kernel, x, self._new(x, shape), None)
        elif residual.shape == shape and _is_readable(residual):
            residual = self._laid_out(residual)
            out = residual if self._overwrites else self._new(x, shape)
            self._run(self.kernel, x, out, residual)
        else:
            out = self._run(self._kernel(None), x, self._new(x, shape), None)
            return self._then(out, residual)
        return out if self.fuses else self._then(out, None)

    def _kernel(self, activation: Activation | None) -> Kernel:
        formula = ACTIVATIONS[activation] if activation else None
        return compiled(tiles.write, self.weights.panels.dtype, formula, self._convolves)

    def _run(self, kernel: Kernel, x: Tensor, out: Tensor, residual: Tensor | None) -> Tensor:
        addresses = x.data_ptr(), out.data_ptr(), 0 if residual is None else residual.data_ptr()
        window, _held = self._window(x)
        rows = out.numel() // self.weights.width
        kernel(*self.weights.arguments(torch.get_num_threads(), *addresses, rows, *window))
        return out

    def _then(self, out: Tensor, residual: Tensor | None) -> Tensor:
        out = out if residual is None else out + residual
        return self.activation.on_scratch()(out) if self.activation else out

    def _takes(self, x: Tensor) -> bool:
        return x.shape[-1:] == (self.weights.depth,)

    def _by_torch(self, x: Tensor) -> Tensor:
        return F.linear(x, self.weights.unpacked(), self.weights.bias)

    def _laid_out(self, tensor: Tensor) -> Tensor:
        return tensor.contiguous()

    def _shape_for(self, x: Tensor) -> tuple[int, ...]:
        return *x.shape[:-1], self.weights.width

    def _new(self, x: Tensor, shape: tuple[int, ...]) -> Tensor:
        return x.new_empty(shape)

    def _window(self, x: Tensor) -> tuple[tuple[int, ...], object]:
        """More of the kernel's arguments, and what holds the memory that they point to."""
        return (), None


class Convolution(Product):
    """The same for `F.conv2d` with one group. Its results have their channels last."""

    _convolves = True

    def __init__(
        self, weights: Packed, activation: Activation | None, overwrites: bool, *window: _Pair
    ) -> None:
        super().__init__(weights, activation, overwrites)
        self._settings = window  # the extent, the stride, the padding and the dilation
        self._zeros = weights.bias.new_zeros(weights.depth)

    def _takes(self, x: Tensor) -> bool:
        return (
            x.ndim == 4 and x.shape[1] == self.weights.depth and min(*x.shape, *self._sides(x)) > 0
        )

    def _by_torch(self, x: Tensor) -> Tensor:
        _, stride, padding, dilation = self._settings
        return F.conv2d(x, self.weights.unpacked(), self.weights.bias, stride, padding, dilation)

    def _laid_out(self, tensor: Tensor) -> Tensor:
        return tensor.contiguous(memory_format=torch.channels_last)

    def _shape_for(self, x: Tensor) -> tuple[int, ...]:
        return len(x), self.weights.width, *self._sides(x)

    def _new(self, x: Tensor, shape: tuple[int, ...]) -> Tensor:
        return torch.empty(shape, dtype=x.dtype, device=x.device, memory_format=torch.channels_last)

    def _sides(self, x: Tensor) -> list[int]:
        axes = zip(x.shape[2:], *self._settings, strict=True)
        return [(n + 2 * pad - gap * (size - 1) - 1) // by + 1 for n, size, by, pad, gap in axes]

    def _window(self, x: Tensor) -> tuple[tuple[int, ...], object]:
        offsets = _offsets(x.shape, tuple(self._sides(x)), *self._settings)
        return (offsets.shape[-1], offsets.data_ptr(), self._zeros.data_ptr()), offsets


@lru_cache(maxsize=64)
def _offsets(shape: torch.Size, sides: _Pair, *window: _Pair) -> Tensor:
    """`[place, tap]`: the byte of an image where that tap's channels begin, or -1 for padding."""

    def count(n: int) -> Tensor:
        return torch.arange(n, device="cpu")

    batch, channels, height, width = shape
    rows, columns = (
        count(n)[:, None] * by + count(size) * gap - pad
        for n, size, by, pad, gap in zip(sides, *window, strict=True)
    )
    rows, columns = rows[:, None, :, None], columns[:, None, :]
    inside = (rows >= 0) & (rows < height) & (columns >= 0) & (columns < width)
    pixels = (count(batch).view(-1, 1, 1, 1, 1) * height + rows) * width + columns
    return torch.where(inside, pixels * (4 * channels), -1).flatten(3).flatten(0, 2).contiguous()


def _is_readable(tensor: Tensor) -> bool:
    return tensor.dtype is torch.float32 and tensor.is_cpu and is_plain(tensor)
