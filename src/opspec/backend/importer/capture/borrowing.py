"""Lends a module out: it runs on copies of its tensors, and is then put back as it was."""

from __future__ import annotations

import copy
import random
import sys
from collections import OrderedDict, deque
from collections.abc import Iterator
from contextlib import contextmanager
from enum import Enum
from types import SimpleNamespace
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
        helpers = [v for inner in self.paths for v in vars(inner).values() if _is_record(v)]
        self._states = {id(o): (o, dict(vars(o))) for o in [*self.paths, *helpers]}
        self._draws = _draws()
        self._unsteady: set[str] = set()  # the keys of the flags that a run has changed
        self._parameters = {
            id(p): nn.Parameter(p.detach().clone(), p.requires_grad) for p in module.parameters()
        }
        self._is_written = self._is_unsettled = False
        first: dict[int, str] = {}
        # A tensor with several keys goes by the first.
        self.sources = {key: first.setdefault(id(t), key) for key, t in self.originals.items()}

    def was_training(self, module: nn.Module) -> bool:
        return bool(self._states[id(module)][1]["training"])

    def parameter(self, key: str) -> nn.Parameter:
        return self._parameters[id(self.originals[key])]

    @property
    def is_plain(self) -> bool:
        """Whether all its modules were in one mode, and none has written into a parameter."""
        return len(set(map(self.was_training, self.paths))) == 1 and not self._is_written

    @property
    def has_drawn(self) -> bool:
        """Whether Python's or NumPy's random numbers were used since the last `renew`."""
        return self._draws != _draws()

    def changed_numbers(self) -> dict[tuple[nn.Module, str], float]:
        """The attributes that runs have changed since the last `renew`, with their values."""
        return {
            (inner, name): now
            for inner in self.paths
            for name, old in self._states[id(inner)][1].items()
            if type(old) in (int, float) and type(now := vars(inner).get(name)) in (int, float)
            if now is not None and now != old
        }

    def steady_flags(self) -> dict[str, Tensor]:
        """The buffers of one value that no run has changed, which serve as settings."""
        return {
            key: tensor
            for key, tensor in self.originals.items()
            if tensor.numel() == 1 and not isinstance(tensor, nn.Parameter)
            if key not in self._unsteady
        }

    def renew(self, training: bool | None) -> None:
        """Forget whatever earlier runs have left in the module. `None` keeps the user's modes."""
        self.settle()
        self.restart(training)

    def restart(self, training: bool | None) -> None:
        """The same, with the parameters left as they are."""
        if flags := self.steady_flags():
            now = all_tensors(self.module)
            self._unsteady |= {k for k in flags if k not in now or not now[k].equal(flags[k])}
        self._draws = _draws()
        made: dict[int, Tensor] = dict(self._parameters)

        def copied(value: Any, depth: int = 0) -> Any:
            if isinstance(value, Tensor):
                if id(value) not in made:
                    made[id(value)] = value.detach().clone()
                return made[id(value)]
            if type(value) is OrderedDict and not value:  # a module has a dozen, for its hooks
                return OrderedDict()
            if depth < 2 and isinstance(value, dict) and _is_standard(value):
                items = {key: copied(item, depth + 1) for key, item in value.items()}
                value = copy.copy(value)
                value.update({key: item for key, item in items.items() if item is not value[key]})
            if type(value) is deque:
                return deque([copied(item, depth + 1) for item in value], value.maxlen)
            if depth < 2 and type(value) in (list, set):
                return type(value)([copied(item, depth + 1) for item in value])
            return value

        for inner, state in self._states.values():
            _assign(inner, {name: copied(value) for name, value in state.items()})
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
        for inner, state in self._states.values():
            _assign(inner, state)


def _assign(owner: object, state: dict[str, Any]) -> None:
    """It is never empty, since another thread may be using it."""
    vars(owner).update(state)
    for name in vars(owner).keys() - state.keys():
        del vars(owner)[name]


def _is_standard(value: object) -> bool:
    return type(value).__module__.partition(".")[0] in sys.stdlib_module_names


def _is_record(value: object) -> bool:
    """Whether it is an object, such as a cache or a meter, in which a module may keep state."""
    if isinstance(value, Tensor | nn.Module | type | Enum) or not hasattr(value, "__dict__"):
        return False
    return type(value) is SimpleNamespace or not _is_standard(value)


def _draws() -> object:
    state: Any = numpy.random.get_state()
    return random.getstate(), state[1].tobytes(), state[2:]


def _sample(weight: Tensor) -> Tensor:
    return weight.detach().flatten()[-_LOOKED_AT:]


@contextmanager
def draws_kept() -> Iterator[None]:
    python, numpys = random.getstate(), numpy.random.get_state()
    try:
        yield
    finally:
        random.setstate(python)
        numpy.random.set_state(numpys)


@contextmanager
def borrowed(module: nn.Module) -> Iterator[Loan]:
    loan, had_fast_path = Loan(module), torch.backends.mha.get_fastpath_enabled()
    # On its fast path a TransformerEncoder gives zeros for padding, which its own code does not.
    torch.backends.mha.set_fastpath_enabled(False)
    try:
        with torch.random.fork_rng(devices=()), draws_kept():
            yield loan
    finally:
        torch.backends.mha.set_fastpath_enabled(had_fast_path)
        loan.give_back()
