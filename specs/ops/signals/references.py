"""Fourier transforms as the sums that define them."""

import math

import torch
from torch import Tensor


def summed_waves(x: Tensor, n: int, dim: int, norm: str, inverse: bool = False) -> Tensor:
    """All `n` values of the transform, in complex128."""
    values = x.movedim(dim, -1)[..., :n].to(torch.complex128)
    turns = torch.outer(torch.arange(values.shape[-1]), torch.arange(n)).double() / n
    waves = torch.exp((2j if inverse else -2j) * math.pi * turns)
    divides = norm == ("backward" if inverse else "forward")
    divisor = math.sqrt(n) if norm == "ortho" else n if divides else 1
    return (values @ waves / divisor).movedim(-1, dim)


def torch_window(name: str, length: int) -> Tensor:
    make = torch.ones if name == "rectangular" else getattr(torch, f"{name}_window")
    return make(length, dtype=torch.float64)


def frame_spectra(x: Tensor, window: Tensor, n_fft: int, hop: int, border: str | None) -> Tensor:
    """`[..., n_fft, frames]`, with the signal continued by half a frame as `border` says."""
    length, half = x.shape[-1], n_fft // 2 if border else 0
    places = torch.arange(-half, length + half)
    nearest = places.clamp(0, length - 1)
    sources = {"reflect": 2 * nearest - places, "circular": places % length}
    x = x[..., sources.get(str(border), nearest)].double()
    if border == "constant":
        x = x * (places == nearest)
    weights, start = torch.zeros(n_fft, dtype=torch.float64), (n_fft - len(window)) // 2
    weights[start : start + len(window)] = window
    starts = range(0, len(places) - n_fft + 1, hop)
    frames = torch.stack([x[..., at : at + n_fft] * weights for at in starts], -1)
    return summed_waves(frames, n_fft, -2, "backward")
