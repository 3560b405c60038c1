"""Finds a checkpoint's tensors: in a file, in a folder of shards or on the Hugging Face Hub."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from torch import Tensor

from opspec.diagnostics import error, listing
from opspec.runtime import saved, tensor_file
from opspec.runtime.extras import optional

_SINGLE, _INDEX = "model.safetensors", "model.safetensors.index.json"
_HUB_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*", re.ASCII)
_FILE_SUFFIXES = (".safetensors", ".json", ".bin", ".pt", ".pth", ".ckpt")


def read_checkpoint(source: Any, revision: str | None) -> tuple[str, dict[str, Tensor]]:
    """A name for messages, and the tensors. Those of files are mapped, not yet read."""
    if isinstance(source, Mapping):
        for key, value in source.items():
            if not (isinstance(key, str) and isinstance(value, Tensor) and not value.is_meta):
                message = f"a checkpoint maps names to tensors with values, and {key!r} does not"
                raise error("E_WEIGHTS", message)
        return "the given dict", {key: value.detach() for key, value in source.items()}
    path = tensor_file.as_path(source)
    if isinstance(source, str) and _names_a_hub_model(source):
        path = _download(source, revision)
    elif revision is not None:
        raise error("E_ARGUMENT", f"`revision` is for a Hub model, and {source} is a path")
    if isinstance(source, str) and re.fullmatch(r"[\w-]{1,200}", source) and not path.exists():
        fix = "a Hub model is named with its owner, as in openai-community/gpt2"
        raise error("E_WEIGHTS", f"there is no file or folder named {source}", None, fix)
    if path.is_dir():
        path = _main_file(path)
    return str(source), _read_shards(path) if path.suffix == ".json" else _read_file(path)


def _names_a_hub_model(text: str) -> bool:
    named = _HUB_NAME.fullmatch(text) and not text.endswith(_FILE_SUFFIXES)
    return bool(named) and len(text) < 200 and not Path(text).exists()


def _download(name: str, revision: str | None) -> Path:
    hub = optional("huggingface_hub", "hub", f"downloading {name}")
    wanted = [_SINGLE, _INDEX, "model-*.safetensors"]
    try:
        folder = Path(hub.snapshot_download(name, revision=revision, allow_patterns=wanted))
    except Exception as problem:  # the client raises its own errors and its HTTP library's
        reason = str(problem).strip().partition("\n")[0][:300]
        message = f"{name} is not a path here, and could not be downloaded: {reason}"
        raise error("E_WEIGHTS", message) from problem
    if not any(folder.glob("*.safetensors")):
        raise error("E_WEIGHTS", f"the Hub model {name} has no {_SINGLE}")
    return folder


def _main_file(folder: Path) -> Path:
    for pattern in (_SINGLE, _INDEX, "*.safetensors.index.json", "*.safetensors"):
        if len(found := sorted(folder.glob(pattern))) == 1:
            return found[0]
    if found:
        names = listing(path.name for path in found[:3])
        message = f"{folder} has several safetensors files, such as {names}, and no index of them"
        raise error("E_WEIGHTS", message, None, "name the file to read")
    raise error("E_WEIGHTS", f"{folder} has no safetensors file")


def _read_file(path: Path) -> dict[str, Tensor]:
    views, metadata = tensor_file.read(path)
    state = saved.read_state(path, metadata)
    return saved.with_ties(path, views, state) if state else views


def _read_shards(index: Path) -> dict[str, Tensor]:
    try:
        places = json.loads(index.read_bytes())["weight_map"].items()
    except OSError as problem:
        raise error("E_WEIGHTS", f"cannot read {index}: {problem.strerror}") from None
    except (AttributeError, LookupError, RecursionError, TypeError, ValueError):
        message = f"{index} is not an index of shards: it needs a `weight_map` table"
        raise error("E_WEIGHTS", message) from None
    shards: dict[str, dict[str, Tensor]] = {}
    found = {}
    for key, name in places:
        if not isinstance(name, str) or Path(name).name != name:
            raise error("E_WEIGHTS", f"{index} names a shard outside its folder: {name!r:.80}")
        if name not in shards:
            shards[name] = tensor_file.read(index.parent / name)[0]
        if key not in shards[name]:
            raise error("E_WEIGHTS", f"{index} puts `{key:.120}` in {name}, which lacks it")
        found[key] = shards[name][key]
    return found
