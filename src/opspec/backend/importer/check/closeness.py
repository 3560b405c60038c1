"""Whether two results are the same, but for rounding."""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torch import Tensor

_TOLERANCES = {torch.float64: 1e-6, torch.float16: 2e-2, torch.bfloat16: 1e-1}
_USUAL_TOLERANCE = 3e-4
_MASKED = 1e4  # values this large stand for infinity, and say nothing of the others' scale


def tolerance_of(dtype: torch.dtype) -> float:
    return _TOLERANCES.get(dtype, _USUAL_TOLERANCE)


def is_all_nan(tensor: Tensor) -> bool:
    return tensor.numel() > 1 and bool(tensor.isnan().all())


def are_close(found: Sequence[Tensor], expected: Sequence[Tensor], tolerance: float) -> bool:
    pairs = zip(found, expected, strict=True)
    return not any(difference(ours, theirs, tolerance) for ours, theirs in pairs)


def difference(found: Tensor, expected: Tensor, tolerance: float) -> str | None:
    """How they differ, if they do. A value may be off by that share of itself or of a usual one."""
    if found.shape != expected.shape:
        return f"is {list(found.shape)}, where the original's is {list(expected.shape)}"
    if found.dtype != expected.dtype:
        return f"is {found.dtype}, where the original's is {expected.dtype}"
    if torch.equal(found, expected):
        return None
    if not (expected.is_floating_point() or expected.is_complex()):
        return f"differs in {int((found != expected).sum())} of {found.numel()} values"
    wide = torch.promote_types(expected.dtype, torch.float32)
    found, expected = found.detach().to(wide), expected.detach().to(wide)
    sizes = expected.abs()
    ordinary = sizes[sizes < _MASKED]
    usual = float(ordinary.square().mean().sqrt() or ordinary.max()) if ordinary.numel() else 0.0
    is_close = torch.isclose(found, expected, tolerance, tolerance * usual, equal_nan=True)
    if is_close.all():
        return None
    worst = float((found - expected)[~is_close].abs().max())
    return f"is off by as much as {worst:.3g}, where a usual value is {usual:.3g}"
