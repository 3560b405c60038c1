"""Matches a checkpoint's tensors with a model's weights."""

from __future__ import annotations

from collections.abc import Collection, Mapping

import torch
from torch import Tensor

from opspec.backend.checkpoints.keymap import KeyMap
from opspec.backend.checkpoints.values.casts import ruined_value
from opspec.backend.checkpoints.values.steps import applied
from opspec.backend.checkpoints.wrappers import spellings
from opspec.backend.model import tensors
from opspec.backend.weights.differences import Differences
from opspec.base.dtypes import dtype_name

_COUNTER = "num_batches_tracked"  # torch too loads a norm without it


class Matcher:
    """A model's weights, and the stored names that a key map seeks for them."""

    def __init__(self, slots: Mapping[str, Tensor], rules: KeyMap) -> None:
        self.slots, self.rules = slots, rules
        self._plans = {key: rules.rule_for(key) for key in slots}
        self._sought = {name for _, sources in self._plans.values() for name in sources}

    def names(self, key: str) -> list[str]:
        """Every name that a stored key goes by."""
        return [*spellings(key), *self._normal(key)]

    def seeks(self, key: str) -> bool:
        return self._name(key) in self._sought

    def match(
        self, stored: Mapping[str, Tensor], raw: Mapping[str, str], skipped: Collection[str]
    ) -> tuple[dict[str, Tensor], Differences]:
        """The value for each weight, under the first of its keys if it is tied.

        `raw` says, for each stored tensor that must not be used as it is, why not.
        """
        spelled = {self._name(key): key for key in stored}
        ties, found = tensors.ties_in(self.slots), Differences()
        values: dict[str, Tensor] = {}
        for key, slot in self.slots.items():
            rule, sources = self._plans[key]
            absent = [name for name in sources if name not in spelled]
            origins = [spelled[name] for name in sources if name in spelled]
            is_counter = key.rpartition(".")[2] == _COUNTER
            if key in skipped:
                continue
            if absent and is_counter:
                count = torch.zeros_like(slot, device="cpu") if slot.is_meta else slot
                values[ties.get(key, key)] = count
                continue
            if absent:
                found.missing[key], found.sought[key] = tuple(slot.shape), absent[0]
                continue
            if unusable := [origin for origin in origins if origin in raw]:
                found.unfit[key] = f"comes from `{unusable[0]}`, but {raw[unusable[0]]}"
                continue
            try:
                value = applied(rule, [stored[origin] for origin in origins], tuple(slot.shape))
            except ValueError as caught:
                found.unfit[key] = f"comes from `{sources[0]}`, but {caught}"
                continue
            if is_counter and value.is_floating_point():  # every tensor was cast before saving
                value = value.float().nan_to_num(posinf=0).to(slot.dtype)
            _compare(found, key, slot, value, sources[0])
            first = values.setdefault(ties.get(key, key), value)
            if key not in found.unfit and first is not value and not torch.equal(first, value):
                found.unfit[key] = f"is tied to `{ties[key]}`, but their stored values differ"
        # One stored copy serves all the keys of a tied weight.
        found.missing = {k: s for k, s in found.missing.items() if ties.get(k, k) not in values}
        used = {spelled[name] for name in self._sought if name in spelled}
        for key in stored:
            if key not in used and not self._is_passed_over(key, skipped):
                found.left_over[key] = tuple(stored[key].shape)
        return values, found

    def _normal(self, key: str) -> list[str]:
        """A wrapper's part may stand before the key map's prefix, or after it."""
        return [name for bare in spellings(key) for name in spellings(self.rules.normal(bare))]

    def _name(self, key: str) -> str:
        names = self._normal(key)
        return next((name for name in names if name in self._sought), names[-1])

    def _is_passed_over(self, key: str, skipped: Collection[str]) -> bool:
        ignored = any(map(self.rules.ignores, self._normal(key)))
        return ignored or any(name in skipped for name in self.names(key))


def _compare(found: Differences, key: str, slot: Tensor, value: Tensor, origin: str) -> None:
    found.compare(key, slot, value, origin)
    if key not in found.unfit and (ruined := ruined_value(value, slot.dtype)) is not None:
        found.unfit[key] = f"is {dtype_name(slot.dtype)}, which cannot hold the stored {ruined:g}"
