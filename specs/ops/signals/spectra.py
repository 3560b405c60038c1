"""Windows, mel filters and the dtypes that Fourier transforms run in."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor


def widened_for(x: Tensor, compute: torch.dtype) -> Tensor:
    """`x` in at least the plan's precision and float32's: torch transforms few half tensors."""
    precision = torch.promote_types(compute, torch.float32)
    return x.to(torch.promote_types(x.dtype, precision))


def fitted(x: Tensor, length: int, dim: int) -> Tensor:
    """A transform cuts or pads its own input, but an export would record which of the two."""
    if not torch.compiler.is_exporting():
        return x
    return F.pad(x, [0, 0] * (x.dim() - 1 - dim) + [0, length]).narrow(dim, 0, length)


def transform_input(x: Tensor, length: int, dim: int, compute: torch.dtype) -> Tensor:
    """For a transform that reads `length` complex values along `dim`."""
    x = widened_for(x, compute)
    if not torch.onnx.is_in_onnx_export():
        return fitted(x, length, dim)
    # The ONNX exporter can neither pad nor conjugate a complex tensor, as the transform would.
    real, imag = (x.real, x.imag) if x.is_complex() else (x, torch.zeros_like(x))
    return torch.complex(fitted(real, length, dim), fitted(imag, length, dim))


def as_spectrum(z: Tensor, compute: torch.dtype) -> Tensor:
    return z.to(torch.complex128 if compute is torch.float64 else torch.complex64)


def onnx_irfft(z: Tensor, n: int, dim: int, norm: str) -> Tensor:
    """By the full transform, since ONNX misjudges the shape of a one-sided inverse."""
    places = torch.arange(n, device=z.device).view(n, *[1] * (z.dim() - 1 - dim))
    copies = torch.where((places == 0) | (2 * places == n), 1, 2) * (2 * places <= n)
    signal: Tensor = torch.fft.ifft(torch.complex(z.real * copies, z.imag * copies), n, dim, norm)
    return signal.real


def named_window(name: str, length: int, like: Tensor) -> Tensor:
    if name == "rectangular" or length == 1:
        return like.new_ones(length)
    places = torch.arange(length, dtype=like.dtype, device=like.device)
    if name == "bartlett":
        return 1 - (places * (2 / length) - 1).abs()
    wave = (places * (math.tau / length)).cos()
    if name == "blackman":
        return 0.34 - 0.5 * wave + 0.16 * wave.square()
    return 0.5 - 0.5 * wave if name == "hann" else 0.54 - 0.46 * wave


def to_mels(hertz: float, scale: str) -> float:
    if scale == "htk":
        return 2595 * math.log10(1 + hertz / 700)
    return hertz * 0.015 if hertz < 1000 else 15 + 27 * math.log(hertz / 1000, 6.4)


def to_hertz(mels: float, scale: str) -> float:
    if scale == "htk":
        return 700 * (math.pow(10, mels / 2595) - 1)
    return mels / 0.015 if mels < 15 else 1000 * math.pow(6.4, (mels - 15) / 27)


def mel_filters(
    count: int, bins: int, rate: int, lowest: float, highest: float, scale: str, norm: str | None
) -> Tensor:
    """`[count, bins]`: triangles that each reach from one neighbour's peak to the other's."""
    first, last = to_mels(lowest, scale), to_mels(highest, scale)
    step = (last - first) / (count + 1)
    peaks = torch.tensor([[to_hertz(first + i * step, scale)] for i in range(count + 2)])
    left, middle, right = peaks[:-2], peaks[1:-1], peaks[2:]
    # Once transformers has loaded a model, linspace may no longer follow the default device.
    hertz = torch.linspace(0, rate // 2, bins, device=peaks.device)
    rising, falling = (hertz - left) / (middle - left), (right - hertz) / (right - middle)
    filters = torch.minimum(rising, falling).clamp(min=0)
    return filters * 2 / (right - left) if norm == "slaney" else filters
