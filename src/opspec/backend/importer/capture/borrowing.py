"""Lends a module out: it runs on copies of its tensors, and is then put back as it was."""

from __future__ import annotations

import random
from collections import OrderedDict
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy
import torch
from torch import Tensor, nn

from opspec.backend.model.tensors import all_tensors

_LOOKED_AT = 256  # values of a weight, to tell whether it is untrained, or has changed


class Loan:
    """The copies of the parameters end up in the imported model, so that no third is made.

    A deep copy would not do: a closure that holds `self` would still reach the original.
    """

    def __init__(self, module: nn.Module) -> None:
        self.module = module
        self.paths = {inner: path for path, inner in module.named_modules()}
        self.originals = all_tensors(module)
        self.stored = frozenset(module.state_dict(keep_vars=True))
        self._states = {inner: dict(vars(inner)) for inner in self.paths}
        self._parameters = {
            id(p): nn.Parameter(p.detach().clone(), p.requires_grad) for p in module.parameters()
        }
        self._is_written = self._is_unsettled = False
        first: dict[int, str] = {}
        # A tensor with several keys goes by the first.
        self.sources = {key: first.setdefault(id(t), key) for key, t in self.originals.items()}

    def was_training(self, module: nn.Module) -> bool:
        return bool(self._states[module]["training"])

    def parameter(self, key: str) -> nn.Parameter:
        return self._parameters[id(self.originals[key])]

    @property
    def is_plain(self) -> bool:
        """Whether all its modules were in one mode, and none has written into a parameter."""
        return len(set(map(self.was_training, self.paths))) == 1 and not self._is_written

    def renew(self, training: bool | None) -> None:
        """Forget whatever earlier runs have left in the module. `None` keeps the user's modes."""
        self.settle()
        made: dict[int, Tensor] = dict(self._parameters)

        def copied(value: Any, depth: int = 0) -> Any:
            if isinstance(value, Tensor):
                if id(value) not in made:
                    made[id(value)] = value.detach().clone()
                return made[id(value)]
            if depth < 2 and type(value) in (dict, OrderedDict):
                return type(value)([(key, copied(item, depth + 1)) for key, item in value.items()])
            if depth < 2 and type(value) in (list, set):
                return type(value)([copied(item, depth + 1) for item in value])
            return value

        for inner, state in self._states.items():
            vars(inner).clear()
            vars(inner).update({name: copied(value) for name, value in state.items()})
        if training is not None:
            self.module.train(training)

    def unsettle(self) -> None:
        """Vary each parameter that holds one value, since a gain of 0 hides all before it."""
        generator, self._is_unsettled = torch.Generator().manual_seed(0), True
        for weight in self._parameters.values():
            start = _sample(weight)
            if weight.is_floating_point() and start.numel() and bool((start == start[0]).all()):
                noise = torch.rand(weight.shape, generator=generator).to(weight)
                if weight.ndim > 1:
                    noise = (noise - 0.5) * weight[0].numel() ** -0.5
                weight.data += noise if weight.ndim > 1 else 0.25 * noise

    def settle(self, surely: bool = False) -> None:
        """Give the parameters the original's values again: all, or those that look changed."""
        for key in set(self.sources.values()):
            original = self.originals[key]
            if isinstance(original, nn.Parameter):
                is_changed = not _sample(self.parameter(key)).equal(_sample(original))
                self._is_written |= is_changed and not self._is_unsettled
                if is_changed or surely:
                    self.parameter(key).data.copy_(original.detach())
        self._is_unsettled = False

    def give_back(self) -> None:
        for inner, state in self._states.items():
            vars(inner).clear()
            vars(inner).update(state)


def _sample(weight: Tensor) -> Tensor:
    return weight.detach().flatten()[-_LOOKED_AT:]


@contextmanager
def borrowed(module: nn.Module) -> Iterator[Loan]:
    loan, had_fast_path = Loan(module), torch.backends.mha.get_fastpath_enabled()
    # On its fast path a TransformerEncoder gives zeros for padding, which its own code does not.
    torch.backends.mha.set_fastpath_enabled(False)
    draws = random.getstate(), numpy.random.get_state()
    try:
        with torch.random.fork_rng(devices=()):
            yield loan
    finally:
        random.setstate(draws[0])
        numpy.random.set_state(draws[1])
        torch.backends.mha.set_fastpath_enabled(had_fast_path)
        loan.give_back()
