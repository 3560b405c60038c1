"""Rotary positions for references: complex products, with transformers' frequencies."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor


def reference_frequencies(
    width: int,
    theta: float,
    scaling: str,
    scale: float,
    trained: int,
    fast: float | None = None,
    slow: float = 1.0,
    mscale: float = 1.0,
    mscale_all_dim: float = 0.0,
) -> tuple[list[float], float]:
    """Radians per position for each pair of features, and the length of a turned unit vector."""
    if scaling in ("yarn", "llama3"):
        from transformers import LlamaConfig
        from transformers.modeling_rope_utils import ROPE_INIT_FUNCTIONS

        config = LlamaConfig(hidden_size=width, num_attention_heads=1, head_dim=width)
        config.rope_parameters = {
            "rope_type": scaling,
            "rope_theta": theta,
            "factor": scale,
            "original_max_position_embeddings": trained,
            "low_freq_factor": slow,
            "high_freq_factor": fast or 4,
            "beta_slow": slow,
            "beta_fast": fast,
            # transformers reads these two only when neither is zero.
            "mscale": mscale or 1e-30,
            "mscale_all_dim": mscale_all_dim or 1e-30,
        }
        frequencies, gain = ROPE_INIT_FUNCTIONS[scaling](config)
        return frequencies.tolist(), gain
    pairs = range(width // 2)
    if scaling == "ntk":
        # It slows the last pair by `scale`, the first not at all, and the rest geometrically.
        slowing = [scale ** (i / max(len(pairs) - 1, 1)) for i in pairs]
    else:
        slowing = [scale if scaling == "linear" else 1.0 for _ in pairs]
    return [theta ** (-2 * i / width) / slowing[i] for i in pairs], 1.0


def reference_rotation(
    x: Tensor,
    theta: float,
    scaling: str = "none",
    scale: float = 1.0,
    grid: tuple[int, int] | None = None,
    trained: int = 8192,
    fast: float | None = None,
    slow: float = 1.0,
    mscale: float = 1.0,
    mscale_all_dim: float = 0.0,
    interleaved: bool = False,
    positions: list[int] | None = None,
) -> Tensor:
    """`x[..., T, width]`, turned by its positions."""
    length, width = x.shape[-2:]
    places = [divmod(t, grid[1]) if grid else (t,) for t in positions or range(length)]
    frequencies, gain = reference_frequencies(
        width // len(places[0]), theta, scaling, scale, trained, fast, slow, mscale, mscale_all_dim
    )
    angles = [[along * f for along in place for f in frequencies] for place in places]
    turns = gain * torch.exp(1j * torch.tensor(angles, dtype=torch.float64, device=x.device))
    if interleaved:
        pairs = torch.view_as_complex(x.double().reshape(*x.shape[:-1], -1, 2).clone())
        return torch.view_as_real(pairs * turns).flatten(-2).to(x.dtype)
    first, second = x.double().chunk(2, -1)
    turned = torch.complex(first, second) * turns
    return torch.cat((turned.real, turned.imag), -1).to(x.dtype)


def reference_turn(
    x: Tensor,
    settings: Sequence[Any],
    count: int | None = None,
    interleaved: bool = False,
    ids: Tensor | None = None,
) -> Tensor:
    """`x[B, ..., T, width]`, with the first `count` features of each sample turned by its `ids`."""
    out = x.clone()
    for b, sample in enumerate(x[..., :count]):
        positions = None if ids is None else ids[b].tolist()
        turn = partial(reference_rotation, interleaved=interleaved, positions=positions)
        out[b, ..., :count] = turn(sample, *settings)
    return out
