"""Linear layers, with the sum and the activation that follow them."""

from __future__ import annotations

import torch
from torch import Tensor
from torch.nn import functional as F

from opspec.backend.freeze.graph.layers import Activation
from opspec.backend.freeze.native import tiles
from opspec.backend.freeze.native.formulas import ACTIVATIONS, Formula
from opspec.backend.freeze.native.machine import Kernel, compiled, is_plain
from opspec.backend.freeze.native.memory import new_empty
from opspec.backend.freeze.native.packing import Packed


class Product:
    """`activation(F.linear(x, weight, bias) + residual)`. torch takes what the kernel cannot."""

    __name__ = "product"  # a graph calls only what has a name

    def __init__(
        self, weights: Packed, activation: Activation | None = None, overwrites: bool = False
    ) -> None:
        self.weights, self.activation, self._overwrites = weights, activation, overwrites
        self.fuses = activation is None or activation in ACTIVATIONS
        self._formula = ACTIVATIONS.get(activation) if activation else None

    def __call__(self, x: Tensor, residual: Tensor | None = None) -> Tensor:
        if not (_is_readable(x) and self._takes(x)):
            return self._then(self._by_torch(x), residual)
        x, shape = self._laid_out(x), self._shape_for(x)
        if residual is None:
            out = self._run(self._formula, x, self._new(x, shape), None)
        elif residual.shape == shape and _is_readable(residual):
            residual = self._laid_out(residual)
            out = residual if self._overwrites else self._new(x, shape)
            self._run(self._formula, x, out, residual)
        else:
            out = self._run(None, x, self._new(x, shape), None)
            return self._then(out, residual)
        return out if self.fuses else self._then(out, None)

    @property
    def kernel(self) -> Kernel:
        return compiled(tiles.write, self.weights.panels.dtype, self._formula, False)

    def _run(
        self, formula: Formula | None, x: Tensor, out: Tensor, residual: Tensor | None
    ) -> Tensor:
        kernel = compiled(tiles.write, self.weights.panels.dtype, formula, False)
        kernel(*self._arguments(x, out, residual))
        return out

    def _arguments(self, x: Tensor, out: Tensor, residual: Tensor | None) -> tiles.Arguments:
        addresses = x.data_ptr(), out.data_ptr(), 0 if residual is None else residual.data_ptr()
        rows = out.numel() // self.weights.width
        return self.weights.arguments(torch.get_num_threads(), *addresses, rows)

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
        return new_empty(x, shape)


def _is_readable(tensor: Tensor) -> bool:
    return tensor.dtype is torch.float32 and tensor.is_cpu and is_plain(tensor)
