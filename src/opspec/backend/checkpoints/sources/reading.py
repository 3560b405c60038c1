"""Reads a checkpoint: a dict, a file, a folder of shards or a model on the Hugging Face Hub."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path

from attrs import define
from torch import Tensor

from opspec.backend.checkpoints.own_plan import plan_in
from opspec.backend.checkpoints.sources import hub, layout
from opspec.backend.weights import header, tensor_file
from opspec.backend.weights.upgrading import Upgrader
from opspec.base.diagnostics import error
from opspec.plan.plan import Plan

Source = str | os.PathLike[str] | Mapping[str, object]


@define(slots=False)
class Checkpoint:
    """`content` may be nested. The tensors of files are mapped, not yet read."""

    label: str
    content: object
    config_source: Source
    plan: Plan | None = None  # that of a saved model

    @cached_property
    def config(self) -> Mapping[str, object]:
        """Read only when needed, since the config.json beside a file may be anything."""
        if isinstance(self.config_source, Mapping):
            return self.config_source
        return layout.read_config(tensor_file.as_path(self.config_source))


def read_checkpoint(
    source: Source, revision: str | None, config: Source | None, target: Plan | None
) -> Checkpoint:
    """A saved model's weights are upgraded for the ops of `target`."""
    if isinstance(source, Mapping):
        return Checkpoint("the given dict", source, {} if config is None else config)
    path = _located(source, revision)
    is_told_not_to_compare = config == {}
    if config is None:
        beside = path.parent / layout.CONFIG
        config = beside if beside.exists() else {}
    if path.suffix == ".json":
        return Checkpoint(str(source), _read_shards(path), config)
    content, stored = _read_file(path, target)
    return Checkpoint(str(source), content, config, None if is_told_not_to_compare else stored)


def _located(source: str | os.PathLike[str], revision: str | None) -> Path:
    path = tensor_file.as_path(source)
    if isinstance(source, str) and hub.names_a_model(source):
        return hub.download(source, revision)
    if revision is not None:
        raise error("E_ARGUMENT", f"`revision` is for a Hub model, and {source} is a path")
    if isinstance(source, str) and re.fullmatch(r"[\w-]{1,200}", source) and not path.exists():
        fix = "a Hub model is named with its owner, as in openai-community/gpt2"
        raise error("E_WEIGHTS", f"there is no file or folder named {source}", None, fix)
    if path.is_dir():
        return path / layout.main_file([file.name for file in path.glob("*")], str(path))
    return path


def _read_file(path: Path, target: Plan | None = None) -> tuple[object, Plan | None]:
    if tensor_file.is_pickled(path):
        return tensor_file.read_pickled(path), None
    views, metadata = tensor_file.read(path)
    if (state := header.read_state(path, metadata)) is None:
        return views, None
    weights = header.with_ties(path, views, state)
    plan = plan_in(metadata.get(header.PLAN, ""), target) if target else None
    return Upgrader(plan, state.changed).weights(weights) if plan else weights, plan


def _read_shards(index: Path) -> dict[str, Tensor]:
    places = layout.shards_of(index)
    shards = {name: _read_file(index.parent / name)[0] for name in dict.fromkeys(places.values())}
    found = {}
    for key, name in places.items():
        shard = shards[name]
        if not isinstance(shard, Mapping) or key not in shard:
            raise error("E_WEIGHTS", f"{index} puts `{key:.120}` in {name}, which lacks it")
        found[key] = shard[key]
    return found
