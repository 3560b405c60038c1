"""Scores for a network that has no step, by a pass over all tokens so far for each new one."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress

import torch
from attrs import evolve
from torch import Tensor

from opspec.backend.stream.splitting import is_close
from opspec.base.diagnostics import Error

_PROBE_LENGTH = 8


def random_ids(like: Tensor, length: int, vocabulary: int) -> Tensor:
    """The same for each call. They are low, since a model may score more tokens than it reads."""
    generator = torch.Generator().manual_seed(0)
    count = min(vocabulary, max(int(like.max()) + 1, 2))
    return torch.randint(count, (len(like), length), generator=generator, device="cpu").to(like)


def are_alike(found: Tensor, wanted: Tensor) -> bool:
    """Scores, of which only the differences matter."""
    middle = wanted.nan_to_num(0, 0, 0).mean(-1, keepdim=True)
    return is_close(found - middle, wanted - middle)


class WholePasses:
    """Nothing proves such a network causal, so each pass is held to the one before it.

    `run` gives the scores of every position. `refusal` is why there is no step.
    """

    def __init__(
        self, run: Callable[[Tensor], Tensor], refusal: Error, ids: Tensor, vocabulary: int
    ) -> None:
        self._run, self._refusal = run, refusal
        self._scores: Tensor | None = None
        # The prompt may be one token, or repeat one, and so show nothing.
        probe, passes = random_ids(ids, _PROBE_LENGTH, vocabulary), []
        with suppress(Error):  # the model need not take these lengths
            passes = [run(probe[:, : _PROBE_LENGTH // 2]), run(probe)]
        for scores in passes:
            self._go_on(scores)
        self._ids, self._scores = ids, None

    def __call__(self, new: Tensor | None) -> Tensor:
        if new is not None:
            self._ids = torch.cat((self._ids, new[:, None].to(self._ids)), 1)
        return self._go_on(self._run(self._ids))[:, -1]

    def _go_on(self, scores: Tensor) -> Tensor:
        earlier, self._scores = self._scores, scores
        if earlier is not None and not are_alike(scores[:, : earlier.shape[1]], earlier):
            first, *others = self._refusal.diagnostics
            seen = "whole passes cannot stand in: later tokens change the scores of earlier ones"
            raise Error(evolve(first, helps=(*first.helps, seen)), *others)
        return scores
