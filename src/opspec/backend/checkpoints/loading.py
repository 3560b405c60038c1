"""The steps of `load_weights`. The model changes only in the last, once everything fits."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from fnmatch import fnmatchcase

from torch import nn

from opspec.backend.checkpoints.advice import advice
from opspec.backend.checkpoints.config import check_targets, compare
from opspec.backend.checkpoints.filling import fill
from opspec.backend.checkpoints.folding import folded
from opspec.backend.checkpoints.keymap import KeyMap, is_shipped, read_keymap
from opspec.backend.checkpoints.matching import Matcher
from opspec.backend.checkpoints.own_plan import compare_plans
from opspec.backend.checkpoints.quantised import dequantised
from opspec.backend.checkpoints.sources.entries import state_dict_in
from opspec.backend.checkpoints.sources.reading import Source, read_checkpoint
from opspec.backend.checkpoints.wrappers import Bare, spellings
from opspec.backend.model.block import Network
from opspec.base.diagnostics import did_you_mean, error


def load_weights(
    model: nn.Module,
    source: Source,
    keymap: Source | None,
    skip: str | Iterable[str],
    revision: str | None,
    entry: str | None,
    config: Source | None,
) -> None:
    if not isinstance(model, nn.Module):
        raise error("E_ARGUMENT", f"`load_weights` fills a model, not {type(model).__name__}")
    globs = list(skip) if isinstance(skip, Iterable) and not isinstance(skip, str) else [skip]
    if not all(isinstance(glob, str) and "{" not in glob for glob in globs):
        raise error("E_ARGUMENT", '`skip` takes names or globs, as in skip=["head", "*.bias"]')
    if not isinstance(entry, str | None):
        raise error("E_ARGUMENT", '`entry` names a state dict, as in entry="model"')
    bare, given = Bare(model), None if keymap is None else read_keymap(keymap)
    # A shipped map also serves networks that lack some layers, or build them from smaller ops.
    if given and given.config and not is_shipped(keymap):
        check_targets(given, bare)

    def matcher_for(keys: Collection[str]) -> Matcher:
        return Matcher(bare.slots, given or _own_keymap(bare, keys))

    network = bare.layers[""]
    plan = network.plan if isinstance(network, Network) else None
    checkpoint = read_checkpoint(source, revision, config, plan)
    original = state_dict_in(
        checkpoint, entry, lambda keys: any(map(matcher_for(keys).seeks, keys))
    )
    matcher = matcher_for(original)
    stored, raw = dequantised(folded(original, matcher.seeks), matcher.seeks, checkpoint)
    names = [name for key in {**original, **stored} for name in matcher.names(key)]
    skipped = _skipped(globs, list(dict.fromkeys([*bare.slots, *names])))
    if matcher.rules.config:
        left_out = skipped & bare.slots.keys()
        compare(matcher.rules, checkpoint.config, bare, left_out, checkpoint.label)
    values, found = matcher.match(stored, raw, skipped)
    found.raise_if_any(checkpoint.label, *advice(found, bare.slots, keymap is not None))
    if plan and checkpoint.plan and keymap is None:
        compare_plans(checkpoint.plan, plan, bare.slots.keys() - skipped, checkpoint.label)
    fill(model, bare.state, {k: values[bare.name(k)] for k in bare.state if bare.name(k) in values})


def _own_keymap(model: Bare, stored: Collection[str]) -> KeyMap:
    """A zoo network's key map, unless most of the checkpoint has the model's own keys."""
    network = model.layers[""]
    name = network.plan.zoo if isinstance(network, Network) else None
    same = sum(spellings(key)[-1] in model.slots for key in stored)
    return read_keymap(name) if is_shipped(name) and 2 * same < len(stored) else KeyMap()


def _skipped(globs: list[str], keys: list[str]) -> set[str]:
    skipped: set[str] = set()
    for glob in globs:
        if not (covered := {key for key in keys if _covers(glob, key)}):
            parts = {
                key.rsplit(".", n)[0] for key in keys[:2000] for n in range(key.count(".") + 1)
            }
            message = f"`skip` names `{glob}`, which neither the model nor the checkpoint has"
            raise error("E_NAME", message, None, *did_you_mean(glob, parts))
        skipped |= covered
    return skipped


def _covers(glob: str, key: str) -> bool:
    named = f"{key}.".startswith(f"{glob}.")
    return named or fnmatchcase(key, glob) or fnmatchcase(key, f"{glob}.*")
