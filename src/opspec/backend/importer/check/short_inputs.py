"""Chooses smaller inputs on which to watch a large module, since each run of it takes long."""

from __future__ import annotations

import itertools
import math

from torch import nn

from opspec.backend.importer.capture.examples import Example, Sizes

_LARGE = 2_000_000  # parameters
_BATCH, _FEWEST_TOKENS = 2, 5


def shortened(module: nn.Module, example: Example, sizes: Sizes) -> Sizes | None:
    """With fewer rows and tokens, if that at least halves the inputs. Images keep their sizes."""
    if sum(weight.numel() for weight in module.parameters()) < _LARGE:
        return None
    inputs = [(t, list(map(str, example.axes[name]))) for name, t in example.tensors.items()]
    lengths, fewer = itertools.count(_FEWEST_TOKENS), dict(sizes)
    for name, size in sizes.items():
        if any(axes[:1] == [name] and axes[1:] for _, axes in inputs):
            fewer[name] = min(size, _BATCH)
        elif any(name in axes and not tensor.is_floating_point() for tensor, axes in inputs):
            fewer[name] = min(size, next(lengths))
    before, after = (sum(map(math.prod, example.shapes_at(at) or ())) for at in (sizes, fewer))
    return fewer if 0 < 2 * after <= before else None
