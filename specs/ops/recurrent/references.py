"""A recurrent layer, token by token."""

from collections.abc import Callable

import torch
from torch import Tensor

from ..core.references import Weights

Cell = Callable[[Tensor, Tensor, Tensor, Tensor], tuple[Tensor, Tensor]]


def unrolled(cell: Cell, x: Tensor, weights: Weights, layers: int, directions: int) -> Tensor:
    """Runs `cell(from_input, from_state, h, c)`, which gives the next `h` and `c`."""

    def affine(key: str, value: Tensor) -> Tensor:
        return value @ weights[f"weight_{key}"].T + weights.get(f"bias_{key}", 0)

    for layer in range(layers):
        passes = []
        for side, step in [("", 1), ("_reverse", -1)][:directions]:
            name = f"l{layer}{side}"
            h = c = x.new_zeros(len(x), weights["weight_hh_l0"].shape[1])
            states = []
            for token in x.unbind(1)[::step]:
                h, c = cell(affine(f"ih_{name}", token), affine(f"hh_{name}", h), h, c)
                states.append(h)
            passes.append(torch.stack(states[::step], 1))
        x = torch.cat(passes, 2)
    return x
