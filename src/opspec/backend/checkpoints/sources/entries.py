"""Finds the model's state dict among the entries of a training checkpoint."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping

import numpy as np
import torch
from torch import Tensor

from opspec.backend.checkpoints.sources.reading import Checkpoint
from opspec.base.diagnostics import did_you_mean, error, listing

Arrays = dict[str, "Tensor | np.ndarray"]
_MAX_DEPTH = 4


def state_dict_in(
    checkpoint: Checkpoint, entry: str | None, is_for_model: Callable[[list[str]], bool]
) -> dict[str, Tensor]:
    """The entry named, or else the only one whose keys are for the model."""
    label, found = checkpoint.label, dict(_entries(checkpoint.content, (), set()))
    if isinstance(checkpoint.content, Mapping) and not checkpoint.content:
        found = {"": {}}  # the state dict of a model with no weights
    if not found:
        raise error("E_WEIGHTS", f"{label} holds no dict of names and tensors")
    if entry is None:
        fitting = [name for name, arrays in found.items() if is_for_model(list(arrays))]
        if len(fitting) > 1:
            message = f"{label} has several sets of weights for the model: {_named(fitting)}"
            raise error("E_WEIGHTS", message, None, f'choose one, as in entry="{fitting[0]}"')
        # If none fits, the largest is the one whose differences are worth telling.
        entry = fitting[0] if fitting else max(found, key=lambda name: _size(found[name]))
    elif entry not in found:
        helps = did_you_mean(str(entry), found) or (f"it has weights at {_named(list(found))}",)
        raise error("E_NAME", f"{label} has no entry `{entry}` that holds weights", None, *helps)
    return {key: _plain(key, array) for key, array in found[entry].items()}


def _entries(
    content: object, path: tuple[str, ...], seen: set[int]
) -> Iterator[tuple[str, Arrays]]:
    if not isinstance(content, Mapping) or len(path) > _MAX_DEPTH or id(content) in seen:
        return
    seen.add(id(content))
    if "param_groups" in content:  # an optimiser's state, which has the shapes of the weights
        return
    named = {key: value for key, value in content.items() if isinstance(key, str)}
    if arrays := {key: v for key, v in named.items() if isinstance(v, Tensor | np.ndarray)}:
        yield ".".join(path), arrays
    for key, value in named.items():
        yield from _entries(value, (*path, key), seen)


def _size(arrays: Arrays) -> int:
    return sum(torch.Size(array.shape).numel() for array in arrays.values())


def _named(entries: list[str]) -> str:
    return listing(f"`{name:.80}`" if name else "its top level" for name in entries[:8])


def _plain(key: str, array: Tensor | np.ndarray) -> Tensor:
    if isinstance(array, np.ndarray):
        try:
            return torch.from_numpy(array.copy())
        except (TypeError, ValueError) as caught:
            raise error("E_WEIGHTS", f"`{key:.120}` cannot be a tensor: {caught}") from None
    if array.is_meta:
        raise error("E_WEIGHTS", f"`{key:.120}` is on the meta device, and has no values to load")
    return array.dequantize() if array.is_quantized else array.detach().to_dense()
