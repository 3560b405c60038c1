"""Which of a folder's files hold a model, and which shards an index names."""

from __future__ import annotations

import json
from collections.abc import Collection
from fnmatch import fnmatchcase
from pathlib import Path, PurePath, PurePosixPath

from opspec.base.diagnostics import error, listing, read_text

CONFIG = "config.json"
SINGLE, INDEX = "model.safetensors", "model.safetensors.index.json"
TORCH_SINGLE, TORCH_INDEX = "pytorch_model.bin", "pytorch_model.bin.index.json"
SUFFIXES = (".safetensors", ".index.json", ".bin", ".pt", ".pth", ".ckpt")
_BY_PREFERENCE = (
    (SINGLE,),
    (INDEX,),
    ("*.safetensors.index.json",),
    ("*.safetensors",),
    (TORCH_SINGLE,),
    ("*.index.json",),
    ("*.bin", "*.pt", "*.pth", "*.ckpt"),
)


def main_file(names: Collection[str], place: str) -> str:
    """The one file, or index of shards, to read. Subfolders count if nothing lies above them."""
    weights = [PurePosixPath(name) for name in sorted(names) if name.endswith(SUFFIXES)]
    if not weights:
        raise error("E_WEIGHTS", f"{place} has no safetensors file, and none from torch.save")
    depth = min(len(path.parts) for path in weights)
    found = [path for path in weights if len(path.parts) == depth]
    if len({path.parent for path in found}) == 1:
        for patterns in _BY_PREFERENCE:
            if matched := [p for p in found if any(fnmatchcase(p.name, x) for x in patterns)]:
                found = matched
                break
    if len(found) > 1:
        message = f"{place} has several files of weights, such as {listing(found[:3])}"
        raise error("E_WEIGHTS", message, None, f"name the one to read: {place}/{found[0]}")
    return str(found[0])


def read_config(path: Path) -> dict[str, object]:
    try:
        config = json.loads(read_text(path, "E_WEIGHTS"))
    except (RecursionError, ValueError) as caught:
        raise error("E_WEIGHTS", f"{path} is not valid JSON: {caught}") from None
    if not isinstance(config, dict):
        raise error("E_WEIGHTS", f"{path} is not a table of settings")
    return config


def shards_of(index: Path) -> dict[str, str]:
    """For each key, its shard's path from the folder of the index."""
    try:
        places = dict(json.loads(index.read_bytes())["weight_map"].items())
    except OSError as caught:
        raise error("E_WEIGHTS", f"cannot read {index}: {caught.strerror}") from None
    except (AttributeError, LookupError, RecursionError, TypeError, ValueError):
        message = f"{index} is not an index of shards: it needs a `weight_map` table"
        raise error("E_WEIGHTS", message) from None
    if outside := [name for name in places.values() if not _stays_inside(name)]:
        raise error("E_WEIGHTS", f"{index} names a shard outside its folder: {outside[0]!r:.80}")
    return places


def _stays_inside(name: object) -> bool:
    if not isinstance(name, str) or "\0" in name:
        return False
    return not PurePath(name).anchor and ".." not in PurePath(name).parts
