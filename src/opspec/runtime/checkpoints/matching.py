"""Matches a checkpoint's tensors with a model's weights, and only if all fit, copies them in."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from opspec import resources
from opspec.diagnostics import did_you_mean, error
from opspec.runtime import memory, tensors
from opspec.runtime.block import Network, unwrapped
from opspec.runtime.checkpoints.keymap import KeyMap, matcher, read_keymap, shipped
from opspec.runtime.checkpoints.sources import read_checkpoint
from opspec.runtime.initial import CPU
from opspec.runtime.mismatch import Mismatch

_SKIP_HELP = 'to leave a part out on purpose, name it: skip=["{}"]'


def load_weights(
    wrapped: nn.Module, source: Any, keymap: Any, skip: str | Iterable[str], revision: str | None
) -> None:
    model = unwrapped(wrapped)
    if not isinstance(model, nn.Module):
        raise error("E_ARGUMENT", f"`load_weights` fills a model, not {type(model).__name__}")
    names = list(skip) if isinstance(skip, Iterable) and not isinstance(skip, str) else [skip]
    if not all(isinstance(name, str) and "{" not in name for name in names):
        raise error("E_ARGUMENT", '`skip` takes names of parts, as in skip=["head"]')
    rules = None if keymap is None else read_keymap(keymap)
    label, stored = read_checkpoint(source, revision)
    slots = {k: v for k, v in model.state_dict(keep_vars=True).items() if isinstance(v, Tensor)}
    rules = rules or _own_keymap(model, slots, stored)
    values, mismatch = _match(slots, stored, rules, names)
    at_fault = next(iter(mismatch.unfit or mismatch.missing or mismatch.left_over), "")
    helps = [_SKIP_HELP.format(at_fault.rpartition(".")[0] or at_fault)]
    if keymap is None and not values:
        helps = ["if the checkpoint names its weights differently, pass `keymap=`"]
    mismatch.raise_if_any(label, *helps)
    _commit(model, slots, values)


def _own_keymap(model: nn.Module, slots: Mapping[str, Any], stored: Mapping[str, Any]) -> KeyMap:
    """A zoo network's key map, unless most of the checkpoint has the model's own keys."""
    file = Path(model.plan.request.file) if isinstance(model, Network) else Path()
    same = sum(key in slots for key in stored)
    if file.parent == resources.NETWORKS and file.stem in shipped() and 2 * same < len(stored):
        return read_keymap(file.stem)
    return KeyMap()


def _match(
    slots: Mapping[str, Tensor], original: Mapping[str, Tensor], rules: KeyMap, skip: list[str]
) -> tuple[dict[str, Tensor], Mismatch]:
    """The value for each weight, under the first of its keys if it is tied."""
    spelled = {rules.normal(key): key for key in original}
    stored = {name: original[key] for name, key in spelled.items()}
    skipped = _skipped(skip, [*slots, *original, *stored])
    ties, found = tensors.ties_in(slots), Mismatch()
    values: dict[str, Tensor] = {}
    used = set()
    for key, slot in slots.items():
        rule, sources = rules.rule_for(key)
        used.update(sources)
        if key in skipped:
            continue
        if absent := [name for name in sources if name not in stored]:
            found.missing[key], found.sought[key] = tuple(slot.shape), absent[0]
            continue
        try:
            value = rule.apply([stored[name] for name in sources], tuple(slot.shape))
        except ValueError as problem:
            found.unfit[key] = f"comes from `{sources[0]}`, but {problem}"
            continue
        found.compare(key, slot, value, sources[0])
        first = values.setdefault(ties.get(key, key), value)
        if key not in found.unfit and first is not value and not torch.equal(first, value):
            found.unfit[key] = f"is tied to `{ties[key]}`, but their stored values differ"
    # One stored copy serves all the keys of a tied weight.
    found.missing = {k: shape for k, shape in found.missing.items() if ties.get(k, k) not in values}
    for key, tensor in original.items():
        name = rules.normal(key)
        wanted = name in used and spelled[name] == key
        if not (wanted or rules.ignores(name) or {key, name} & skipped):
            found.left_over[key] = tuple(tensor.shape)
    return values, found


def _skipped(skip: list[str], keys: list[str]) -> set[str]:
    skipped: set[str] = set()
    for name in skip:
        if not (covered := set(filter(matcher(name).fullmatch, keys))):
            parts = {
                key.rsplit(".", n)[0] for key in keys[:2000] for n in range(key.count(".") + 1)
            }
            message = f"`skip` names `{name}`, which neither the model nor the checkpoint has"
            raise error("E_NAME", message, None, *did_you_mean(name, parts))
        skipped |= covered
    return skipped


def _commit(model: nn.Module, slots: Mapping[str, Tensor], values: Mapping[str, Tensor]) -> None:
    ties = tensors.ties_in(slots)
    if empty := [key for key, slot in slots.items() if slot.is_meta and key not in ties]:
        if len(values) < len(slots) - len(ties) or any(map(tensors.is_sharded, slots.values())):
            message = "a model on the meta device is filled only whole, and unsharded"
            fix = 'give it memory first: model.to_empty(device="cpu").reset_parameters()'
            raise error("E_WEIGHTS", message, None, fix)
        memory.require(sum(slots[key].nbytes for key in empty), CPU)
    # A given dict may hold the model's own tensors, which must not change before they are read.
    own = {t.untyped_storage().data_ptr() for t in slots.values() if not tensors.is_sharded(t)}
    values = {
        k: v.clone() if v.untyped_storage().data_ptr() in own else v for k, v in values.items()
    }
    made = {key: _like(slots[key]) for key in empty}
    for key, value in values.items():
        tensors.fill(made.get(key, slots[key]), value)
    if made:
        made |= {key: made[owner] for key, owner in ties.items() if owner in made}
        tensors.assign_all(model, made)


def _like(slot: Tensor) -> Tensor:
    tensor = torch.empty(slot.shape, dtype=slot.dtype, device=CPU)
    return nn.Parameter(tensor, slot.requires_grad) if isinstance(slot, nn.Parameter) else tensor
