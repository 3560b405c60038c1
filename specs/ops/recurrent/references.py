"""A recurrent layer, token by token."""

from collections.abc import Callable

import torch
from torch import Tensor

from ..core.references import Weights

# From what the input and the state add, and from `h` and `c`, the next `h` and `c`.
Cell = Callable[[Tensor, Tensor, Tensor, Tensor], tuple[Tensor, Tensor]]


def lstm_step(
    from_input: Tensor, from_state: Tensor, h: Tensor, c: Tensor
) -> tuple[Tensor, Tensor]:
    i, f, g, o = (from_input + from_state).chunk(4, -1)
    c = f.sigmoid() * c + i.sigmoid() * g.tanh()
    return o.sigmoid() * c.tanh(), c


def gru_step(from_input: Tensor, from_state: Tensor, h: Tensor, c: Tensor) -> tuple[Tensor, Tensor]:
    (r_x, z_x, n_x), (r_h, z_h, n_h) = from_input.chunk(3, -1), from_state.chunk(3, -1)
    r, z = (r_x + r_h).sigmoid(), (z_x + z_h).sigmoid()
    return z * h + (1 - z) * (n_x + r * n_h).tanh(), c


def elman_step(nonlinearity: str) -> Cell:
    function = getattr(torch, nonlinearity)
    return lambda from_input, from_state, h, c: (function(from_input + from_state), c)


def one_step(
    cell: Cell,
    x: Tensor,
    weights: Weights,
    h: Tensor | None,
    c: Tensor | None = None,
    suffix: str = "",
) -> tuple[Tensor, Tensor]:
    def affine(key: str, value: Tensor) -> Tensor:
        return value @ weights[f"weight_{key}{suffix}"].T + weights.get(f"bias_{key}{suffix}", 0)

    if h is None:
        h = x.new_zeros(*x.shape[:-1], weights[f"weight_hh{suffix}"].shape[1])
    h, c = cell(affine("ih", x), affine("hh", h), h, x.new_zeros(()) if c is None else c)
    projection = weights.get(f"weight_hr{suffix}")
    return h if projection is None else h @ projection.T, c


def unrolled_from(
    cell: Cell,
    x: Tensor,
    weights: Weights,
    layers: int,
    directions: int,
    mask: Tensor | None = None,
    h0: Tensor | None = None,
    c0: Tensor | None = None,
) -> tuple[Tensor, Tensor, Tensor]:
    """The output, and the last `h` and `c` of each layer and direction."""
    if x.ndim == 2:
        h0, c0 = (None if state is None else state.unsqueeze(1) for state in (h0, c0))
        mask = None if mask is None else mask.unsqueeze(0)
        out, h, c = unrolled_from(cell, x.unsqueeze(0), weights, layers, directions, mask, h0, c0)
        return out.squeeze(0), h.squeeze(1), c.squeeze(1)
    keep = (torch.ones(x.shape[:2], dtype=torch.bool) if mask is None else mask)[..., None]
    last_h: list[Tensor] = []
    last_c: list[Tensor] = []
    for layer in range(layers):
        passes = []
        for side, step in [("", 1), ("_reverse", -1)][:directions]:
            h = (
                x.new_zeros(len(x), weights["weight_hh_l0"].shape[1])
                if h0 is None
                else h0[len(last_h)]
            )
            c = x.new_zeros(()) if c0 is None else c0[len(last_c)]
            states = []
            for t in range(x.shape[1])[::step]:
                new_h, new_c = one_step(cell, x[:, t], weights, h, c, f"_l{layer}{side}")
                h, c = new_h.where(keep[:, t], h), new_c.where(keep[:, t], c)
                states.append(h * keep[:, t])
            passes.append(torch.stack(states[::step], 1))
            last_h.append(h)
            last_c.append(c)
        x = torch.cat(passes, 2)
    return x, torch.stack(last_h), torch.stack(last_c)
