"""Puts together a weight that is stored in parts: by weight norm, spectral norm or pruning."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Mapping
from functools import cache

import torch
from torch import Tensor
from torch.nn import functional

# How well a converged power iteration's `u` agrees with `W v`, at the least.
_CONVERGED = 0.9


def widened(tensor: Tensor) -> Tensor:
    """In at least float32, so that arithmetic adds no rounding of its own."""
    return tensor if tensor.dtype == torch.float64 or tensor.is_complex() else tensor.float()


def _weight_norm(direction: Tensor, gain: Tensor) -> Tensor:
    sizes = gain.shape if gain.ndim else (1,) * direction.ndim
    pairs = zip(sizes, direction.shape, strict=False)
    if len(sizes) != direction.ndim or any(size not in (1, full) for size, full in pairs):
        raise ValueError
    squares = direction.abs().square().sum_to_size(sizes)
    return direction * (gain / squares.sqrt())


def _spectral_norm(weight: Tensor, u: Tensor, v: Tensor) -> Tensor:
    axes = [axis for axis, size in enumerate(weight.shape) if u.shape == (size,)]
    if not axes or v.ndim != 1 or len(u) * len(v) != weight.numel():
        raise ValueError
    images = [weight.movedim(axis, 0).reshape(len(u), -1) @ v for axis in axes]
    # The axis is not stored. Of several that are as long as `u`, the right one maps `v` onto it.
    agreement = [float(torch.vdot(u, functional.normalize(x, dim=0)).real) for x in images]
    best = agreement.index(max(agreement)) if max(agreement) > _CONVERGED else 0
    return weight / torch.vdot(u, images[best])


def _pruned(weight: Tensor, mask: Tensor) -> Tensor:
    if weight.shape != mask.shape:
        raise ValueError
    return weight * mask


# Each way to put a weight together, with the spellings of its parts. `@` is the weight's name.
_FORMS: dict[Callable[..., Tensor], tuple[tuple[str, ...], ...]] = {
    _weight_norm: (
        ("@_v", "@_g"),
        ("parametrizations.@.original1", "parametrizations.@.original0"),
    ),
    _spectral_norm: (
        ("@_orig", "@_u", "@_v"),
        ("parametrizations.@.original", "parametrizations.@.0._u", "parametrizations.@.0._v"),
        ("@", "@_u", "@_v"),
    ),
    _pruned: (("@_orig", "@_mask"),),
}


def folded(tensors: Mapping[str, Tensor], is_sought: Callable[[str], bool]) -> dict[str, Tensor]:
    """With each weight whole, unless the model keeps its parts too: those get the model's names."""
    result = dict(tensors)
    for fold, spellings in _FORMS.items():
        for spelling in spellings:
            for layer, name in list(_weights_in(result, spelling)):
                parts, whole = _keys(spelling, layer, name), layer + name
                named = [_keys(other, layer, name) for other in (spelling, *spellings)]
                if own := next((keys for keys in named if all(map(is_sought, keys))), None):
                    values = [result.pop(part) for part in parts]
                    result.update(zip(own, values, strict=True))
                elif not any(is_sought(part) for part in parts if part != whole):
                    _fold(result, fold, parts, whole)
    return result


def _fold(
    tensors: dict[str, Tensor], fold: Callable[..., Tensor], parts: list[str], whole: str
) -> None:
    """Tensors that only have the names of parts stay as they are, and so are left over."""
    try:
        weight = fold(*[widened(tensors[part]) for part in parts])
    except (RuntimeError, ValueError):
        return
    for part in parts:
        del tensors[part]
    tensors[whole] = weight


def _weights_in(keys: Mapping[str, Tensor], spelling: tuple[str, ...]) -> Iterator[tuple[str, str]]:
    for key in keys:
        match = _pattern(spelling[-1]).fullmatch(key)
        if match and all(part in keys for part in _keys(spelling, match[1], match[2])):
            yield match[1], match[2]


@cache
def _pattern(part: str) -> re.Pattern[str]:
    return re.compile(r"((?:.*\.)?)" + re.escape(part).replace("@", "([^.]+)"))


def _keys(spelling: tuple[str, ...], layer: str, name: str) -> list[str]:
    return [layer + part.replace("@", name) for part in spelling]
