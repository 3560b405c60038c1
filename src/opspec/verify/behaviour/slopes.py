"""Measures how an op's outputs really move with one tensor, by finite differences."""

from __future__ import annotations

from collections.abc import Sequence

import torch
from attrs import frozen
from torch import Tensor

from opspec.verify.checks.watched_model import WatchedModel

# The long steps are for code that computes in float32 whatever it is given.
_STEPS = (1e-6, 1e-4, 1e-3, 1e-2)
_TOLERANCE = 0.01
# Of the outputs' size: a slope below this is rounding.
_FLOOR = 1e-4


@frozen
class Slope:
    """Of the outputs, weighted by `grads`, as `tensor` moves along `direction`."""

    watched: WatchedModel
    tensor: Tensor  # one of its inputs or weights
    direction: Tensor
    grads: Sequence[Tensor]
    training: bool

    def of(self, gradient: Tensor) -> float:
        return float((gradient.conj() * self.direction).real.sum())

    def measured(self, expected: float) -> float | None:
        """`expected` if some step bears it out, or `None` at a kink, where there is no slope."""
        terms = self._terms(0)
        found, floor = None, _FLOOR * float(terms.norm()) + 1e-9

        def close(a: float, b: float) -> bool:
            return abs(a - b) <= _TOLERANCE * max(abs(a), abs(b)) + floor

        for step in _STEPS:
            left, right = (float((self._terms(h) - terms).sum()) / h for h in (-step, step))
            if close(left, right):
                if close((left + right) / 2, expected):
                    return expected
                found = (left + right) / 2 if found is None else found
        return found

    @torch.no_grad()
    def _terms(self, step: float) -> Tensor:
        before = self.tensor.clone()
        self.tensor.add_(step * self.direction)
        try:
            outputs = self.watched.run(training=self.training, keep_buffers=True)
            if [out.shape for out in outputs] != [grad.shape for grad in self.grads]:
                return torch.tensor(torch.nan)  # the step changed a size that depends on data
            pairs = zip(outputs, self.grads, strict=True)
            return torch.cat([(out.conj() * grad).real.flatten().double() for out, grad in pairs])
        finally:
            self.tensor.copy_(before)
