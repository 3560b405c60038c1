"""Finds the values that a cast to the model's dtype would ruin, and not only round."""

from __future__ import annotations

import torch
from torch import Tensor

from opspec.backend.checkpoints.values.folding import widened


def ruined_value(stored: Tensor, dtype: torch.dtype) -> float | None:
    """A value that would become infinite or wrap around. Both dtypes are of one kind."""
    if stored.dtype == dtype or not stored.numel():
        return None
    if stored.is_complex():
        return ruined_value(torch.view_as_real(stored.resolve_conj()), dtype.to_real())
    if not stored.is_floating_point():
        ruined = stored.long()[stored.to(dtype).long() != stored.long()]
    elif torch.finfo(stored.dtype).max > (limits := torch.finfo(dtype)).max:
        wide = widened(stored)
        beyond = wide[wide.abs() > limits.max]
        ruined = beyond[~torch.isclose(beyond.to(dtype).to(wide.dtype), beyond, rtol=limits.eps)]
    else:
        return None
    return ruined[0].item() if len(ruined) else None
