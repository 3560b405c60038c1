"""Rotary positions, for every op that turns queries and keys. Positions are on axis -2.

cos, sin = rotary_table(q, T, head_dim, theta)
q, k = rotate(q, cos, sin), rotate(k, cos, sin)
"""

import math

import torch
from torch import Tensor


def rotary_frequencies(
    pairs: Tensor,
    width: int,
    theta: float,
    scaling: str,
    scale: float,
    trained: int,
    fast: float | None = None,
    slow: float = 1.0,
) -> Tensor:
    """Radians per position for the feature pairs numbered `pairs`, of `width` features."""
    if scaling == "ntk" and width > 2:
        theta = theta * scale ** (width / (width - 2))
    frequencies: Tensor = 1.0 / theta ** (pairs * 2 / width)
    if scaling == "linear":
        return frequencies / scale
    if scaling == "llama3":
        turns = frequencies * (trained / (2 * math.pi))
        slowed = ((fast or 4) - turns) / ((fast or 4) - slow or 1e-6)
    elif scaling == "yarn":
        pairs_per_log = width / (2 * math.log(theta))
        first = max(math.floor(pairs_per_log * math.log(trained / ((fast or 32) * 2 * math.pi))), 0)
        last = min(math.ceil(pairs_per_log * math.log(trained / (slow * 2 * math.pi))), width - 1)
        slowed = (pairs - first) / (last - first or 0.001)
    else:
        return frequencies
    return frequencies * (1 + slowed.clamp(0, 1) * (1 / scale - 1))


def yarn_gain(scale: float, mscale: float) -> float:
    """How much longer YaRN makes queries and keys, for a context stretched by `scale`."""
    return 1 + 0.1 * mscale * math.log(scale) if scale > 1 else 1.0


def rotary_table(
    like: Tensor,
    length: int,
    width: int,
    theta: float,
    scaling: str = "none",
    scale: float = 1.0,
    grid: tuple[int, int] | None = None,
    trained: int = 8192,
    fast: float | None = None,
    slow: float = 1.0,
    mscale: float = 1.0,
    mscale_all_dim: float = 0.0,
    ids: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """Cosines and sines, each `[length, width // 2]`, with the device and dtype of `like`.

    Given position `ids`, their axes take the place of `length`.
    """
    # Half precision cannot count positions past a few hundred.
    exact = torch.promote_types(like.dtype, torch.float32)
    if grid is not None:
        width = width // 2
    pairs = torch.arange(width // 2, device=like.device, dtype=exact)
    frequencies = rotary_frequencies(pairs, width, theta, scaling, scale, trained, fast, slow)
    positions = (torch.arange(length, device=like.device) if ids is None else ids)[..., None]
    if grid is None:
        angles = positions * frequencies
    else:
        rows, columns = positions // grid[1], positions % grid[1]
        angles = torch.cat((rows * frequencies, columns * frequencies), -1)
    cos, sin = angles.cos(), angles.sin()
    if scaling == "yarn" and scale > 1 and mscale != mscale_all_dim:
        gain = yarn_gain(scale, mscale) / yarn_gain(scale, mscale_all_dim)
        cos, sin = cos * gain, sin * gain
    return cos.to(like.dtype), sin.to(like.dtype)


def rotate(x: Tensor, cos: Tensor, sin: Tensor, interleaved: bool = False) -> Tensor:
    """Turn feature `i` together with feature `i + width // 2`, or each with its neighbour."""
    if interleaved:
        a, b = x[..., 0::2], x[..., 1::2]
        return torch.stack((a * cos - b * sin, b * cos + a * sin), -1).flatten(-2)
    halves = x.chunk(2, -1)
    a, b = halves[0], halves[1]
    return torch.cat((a * cos - b * sin, b * cos + a * sin), -1)


def rotate_first(
    x: Tensor, cos: Tensor, sin: Tensor, count: int | None, interleaved: bool
) -> Tensor:
    """Turn the first `count` features, or all of them."""
    if count is None:
        return rotate(x, cos, sin, interleaved)
    return torch.cat((rotate(x[..., :count], cos, sin, interleaved), x[..., count:]), -1)
