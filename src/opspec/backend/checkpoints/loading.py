"""The steps of `load_weights`. The model changes only in the last, once everything fits."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator
from fnmatch import fnmatchcase
from pathlib import Path

from torch import nn

from opspec.backend.checkpoints.advice import advice
from opspec.backend.checkpoints.config import check_targets, compare
from opspec.backend.checkpoints.filling import GIVE_MEMORY, NOT_WHOLE, fill
from opspec.backend.checkpoints.keymap import KeyMap, is_shipped, read_keymap
from opspec.backend.checkpoints.matching import Matcher
from opspec.backend.checkpoints.own_plan import compare_plans
from opspec.backend.checkpoints.planned import planned
from opspec.backend.checkpoints.sources.entries import state_dict_in
from opspec.backend.checkpoints.sources.reading import Checkpoint, Source, read_checkpoint
from opspec.backend.checkpoints.unstored import lost_buffers
from opspec.backend.checkpoints.values.folding import folded
from opspec.backend.checkpoints.values.quantised import dequantised
from opspec.backend.checkpoints.wrappers import Bare, spellings
from opspec.backend.weights import tensor_file
from opspec.base.diagnostics import did_you_mean, error, listing


def load_weights(
    model: nn.Module,
    source: Source,
    keymap: Source | None,
    skip: str | Iterable[str],
    revision: str | None,
    entry: str | None,
    config: Source | None,
    part: str | None,
) -> None:
    if not isinstance(model, nn.Module):
        raise error("E_ARGUMENT", f"`load_weights` fills a model, not {type(model).__name__}")
    globs = list(skip) if isinstance(skip, Iterable) and not isinstance(skip, str) else [skip]
    if not all(isinstance(glob, str) and "{" not in glob for glob in globs):
        raise error("E_ARGUMENT", '`skip` takes names or globs, as in skip=["head", "*.bias"]')
    if not isinstance(entry, str | None):
        raise error("E_ARGUMENT", '`entry` names a state dict, as in entry="model"')
    whole = Bare(model)
    if part is not None:
        model = _part_of(whole, part)
    bare = whole if part is None else Bare(model)
    network = planned(bare.layers[""])
    has_rest = len(bare.slots) < len(whole.slots) or (network and not network.has_all_weights)
    # Giving the rest its memory later would wipe the part, and a tie between them would be lost.
    if has_rest and any(slot.is_meta for slot in bare.slots.values()):
        raise error("E_WEIGHTS", NOT_WHOLE, None, GIVE_MEMORY)
    given = None if keymap is None else read_keymap(keymap)
    # A shipped map also serves networks that lack some layers, or build them from smaller ops.
    if given and given.config and not is_shipped(keymap):
        check_targets(given, bare)
    checkpoint = read_checkpoint(source, revision, config, network.plan if network else None)
    load_checkpoint(model, checkpoint, given, globs, entry)


def load_checkpoint(
    model: nn.Module,
    checkpoint: Checkpoint,
    keymap: KeyMap | None,
    globs: Iterable[str] = (),
    entry: str | None = None,
    lasting: bool = False,
) -> None:
    """A `lasting` checkpoint is mapped from files that never change."""
    bare = Bare(model)
    network = planned(bare.layers[""])

    def matcher_for(keys: Collection[str]) -> Matcher:
        return Matcher(bare.slots, keymap or _own_keymap(bare, keys))

    original = state_dict_in(
        checkpoint, entry, lambda keys: any(map(matcher_for(keys).seeks, keys))
    )
    matcher = matcher_for(original)
    if matcher.rules.constants:
        original = {**tensor_file.read(Path(matcher.rules.constants))[0], **original}
    stored, raw = dequantised(folded(original, matcher.seeks), matcher.seeks, checkpoint)
    names = [name for key in {**original, **stored} for name in matcher.names(key)]
    skipped = _skipped(globs, list(dict.fromkeys([*bare.slots, *names])))
    if matcher.rules.config:
        left_out = skipped & bare.slots.keys()
        compare(matcher.rules, checkpoint.config, bare, left_out, checkpoint.label)
    values, found = matcher.match(stored, raw, skipped)
    helps = list(advice(found, bare.slots, keymap is not None))
    if found.missing and found.left_over.keys() == stored.keys():
        helps = [*_advice_on_parts(bare), *helps]
    found.raise_if_any(checkpoint.label, *helps)
    if network and checkpoint.plan and keymap is None:
        compare_plans(checkpoint.plan, network, bare.slots.keys() - skipped, checkpoint.label)
    by_key = {k: values[bare.name(k)] for k in bare.state if bare.name(k) in values}
    lost = list(lost_buffers(bare, network))
    fill(model, bare.state, by_key, lasting)
    for layer, name, buffer in lost:
        setattr(layer, name, buffer)


def _part_of(model: Bare, path: object) -> nn.Module:
    if not isinstance(path, str):
        raise error("E_ARGUMENT", '`part` is the path of a layer, as in part="backbone"')
    if path not in model.layers:
        helps = did_you_mean(path, [name for name in model.layers if name][:2000])
        raise error("E_NAME", f"`part` names `{path}`, which the model lacks", None, *helps)
    return model.layers[path]


def _advice_on_parts(model: Bare) -> Iterator[str]:
    """For a checkpoint that has nothing of the model, and so may be one part's."""
    if paths := [path for path, layer in model.layers.items() if path and planned(layer)]:
        choices = listing([f'part="{path}"' for path in paths[:4]], "or")
        yield f"if these are the weights of one network inside the model, pass {choices}"


def _own_keymap(model: Bare, stored: Collection[str]) -> KeyMap:
    """A zoo network's key map, unless most of the checkpoint has the model's own keys."""
    network = planned(model.layers[""])
    if not (network and is_shipped(network.zoo)):
        return KeyMap()
    shipped = read_keymap(network.zoo)
    same = sum(spellings(key)[-1] in model.slots for key in stored)
    return shipped if 2 * same < len(stored) else KeyMap(ignore=shipped.ignore)


def _skipped(globs: Iterable[str], keys: list[str]) -> set[str]:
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
