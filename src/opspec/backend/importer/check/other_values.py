"""Makes inputs like the example, with values that show more than a lazy example's do."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

_FLIPPED = 0.4


def variations(inputs: Sequence[Tensor]) -> Iterator[Sequence[Tensor]]:
    """The boldest first, since the original may refuse values that we made up."""
    generator = torch.Generator().manual_seed(0)
    varied = [_varied(tensor, generator) for tensor in inputs]
    yield varied
    is_blank = [not (tensor.is_floating_point() or tensor.any()) for tensor in inputs]
    if any(is_blank):  # they may index a table of one row
        yield [a if kept else b for a, b, kept in zip(inputs, varied, is_blank, strict=True)]
    yield inputs


def _varied(tensor: Tensor, generator: torch.Generator) -> Tensor:
    """Its values keep to the example's range, or to that from 0 to 1."""
    if not tensor.numel() or not tensor.ndim:
        return tensor
    noise = torch.rand(tensor.shape, generator=generator).to(tensor.device)
    if tensor.is_complex():
        return tensor * (0.5 + noise / 2)
    if tensor.is_floating_point() and not torch.equal(tensor, tensor.round()):
        return tensor * (0.5 + noise / 2).to(tensor.dtype)
    if tensor.is_floating_point() and not tensor.any():
        return noise.to(tensor.dtype)
    # A mask that hides nothing shows nothing, and neither does attention over one token repeated.
    if tensor.ndim > 1 and tensor.shape[-1] > 1 and (bool((tensor == 1).all()) or not tensor.any()):
        flipped = noise < _FLIPPED
        flipped[..., 0], flipped[-1, ..., -1] = False, True
        return (tensor.bool() ^ flipped).to(tensor.dtype)
    return tensor
