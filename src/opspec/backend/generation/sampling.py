"""Chooses the next token from a model's scores."""

from __future__ import annotations

import math
import sys
import warnings
from numbers import Integral, Real

import torch
from torch import Tensor

from opspec.base.diagnostics import error

_LARGEST = sys.float_info.max
_FIRST_CANDIDATES = 64  # the nucleus is nearly always among so few, and a sort of all is slow


class Sampler:
    """The most likely token, or with a temperature a drawn one."""

    def __init__(
        self, temperature: float | None, top_k: int | None, top_p: float | None, seed: int | None
    ) -> None:
        if temperature is not None and not (
            _is(temperature, Real) and 0 <= temperature <= _LARGEST
        ):
            raise wrong("temperature", "a number that is 0 or more", temperature)
        if top_k is not None and not (is_whole(top_k) and top_k >= 1):
            raise wrong("top_k", "a whole number that is 1 or more", top_k)
        if top_p is not None and not (_is(top_p, Real) and 0 < top_p <= 1):
            raise wrong("top_p", "a number above 0 and at most 1", top_p)
        if seed is not None and not (is_whole(seed) and -(2**63) <= seed < 2**64):
            raise wrong("seed", "a whole number of at most 64 bits", seed)
        if temperature is None and (top_k, top_p) != (None, None):
            message = "top_k and top_p do nothing without a temperature: decoding is greedy"
            warnings.warn(message, stacklevel=5)
        self._temperature, self._top_k, self._top_p = float(temperature or 0), top_k, top_p
        self._generator = None if seed is None else torch.Generator().manual_seed(int(seed))

    def __call__(self, scores: Tensor) -> Tensor:
        """One id for each row of `[B, V]`."""
        best, ids = scores.max(1)
        if not all(map(math.isfinite, best.tolist())):
            message = "no token can be chosen: the model's scores hold NaN, or no finite largest"
            raise error("E_RUNTIME", message)
        if not self._temperature:
            return ids
        # On the CPU, so that a seed draws the same numbers for every device.
        gaps = (scores.cpu().double() - best.cpu().double()[:, None]) / self._temperature
        weights, candidates = self._candidates(gaps.exp_())
        sums = weights.cumsum(1)
        draws = torch.rand(len(sums), 1, generator=self._generator, dtype=sums.dtype, device="cpu")
        chosen = torch.searchsorted(sums, (1 - draws) * sums[:, -1:])  # never one of no weight
        return (chosen if candidates is None else candidates.gather(1, chosen))[:, 0].to(ids.device)

    def _candidates(self, weights: Tensor) -> tuple[Tensor, Tensor | None]:
        """The weights of the tokens that may be drawn, and their ids unless they are all."""
        size, ids = weights.shape[1], None
        if self._top_k is not None and self._top_k < size:
            weights, ids = weights.topk(int(self._top_k))
        if self._top_p is None or self._top_p == 1:
            return weights, ids
        enough, count = float(self._top_p) * weights.sum(1, keepdim=True), _FIRST_CANDIDATES
        while True:
            top, places = weights.topk(min(count, weights.shape[1]))
            sums = top.cumsum(1)
            if count >= weights.shape[1] or (sums[:, -1:] >= enough).all():
                nucleus = top.masked_fill(sums - top >= enough, 0)
                return nucleus, places if ids is None else ids.gather(1, places)
            count *= 16


def is_whole(value: object) -> bool:
    return _is(value, Integral)


def wrong(name: str, wanted: str, value: object) -> Exception:
    return error("E_ARGUMENT", f"`{name}` must be {wanted}, not {value!r}")


def _is(value: object, kind: type) -> bool:
    return isinstance(value, kind) and not isinstance(value, bool)
