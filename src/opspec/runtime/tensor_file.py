"""Reads and writes files of weights, and says why when that fails."""

from __future__ import annotations

import os
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open
from torch import Tensor

from opspec.diagnostics import error
from opspec.files import replacing

_LFS_POINTER = b"version https://git-lfs"


def as_path(path: Any) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise error("E_ARGUMENT", f"a file's name is text or a Path, not {type(path).__name__}")
    return Path(path)


@contextmanager
def writing(target: Path) -> Iterator[Path]:
    """A scratch file that takes the place of `target` only once it is whole."""
    if target.is_dir():
        raise error("E_ARGUMENT", f"cannot write {target}: it is a folder")
    try:
        with replacing(target) as scratch:
            scratch.touch()
            mode = scratch.stat().st_mode  # what the umask gives; safetensors makes files private
            yield scratch
            scratch.chmod(mode)
    except (OSError, SafetensorError) as problem:
        reason = getattr(problem, "strerror", problem)
        raise error("E_ARGUMENT", f"cannot write {target}: {reason}") from None


def read(path: Path) -> tuple[dict[str, Tensor], dict[str, str]]:
    """The tensors, as views of the mapped file that are valid until it changes, and metadata."""
    try:
        with path.open("rb") as file:
            start = file.read(64)
        with safe_open(path, "pt") as opened:
            keys = opened.keys()
            return {key: opened.get_tensor(key) for key in keys}, opened.metadata() or {}
    except OSError as problem:
        raise error("E_WEIGHTS", f"cannot read {path}: {problem.strerror or problem}") from None
    except (SafetensorError, RuntimeError, TypeError, ValueError, OverflowError) as problem:
        reason = str(problem).partition("\n")[0][:200]
    if start.startswith(_LFS_POINTER):
        raise error("E_WEIGHTS", f"{path} is only a Git LFS pointer", None, "run `git lfs pull`")
    if zipfile.is_zipfile(path) and start.startswith(b"PK"):
        message = f"{path} was written by torch.save, and opspec reads only safetensors"
        fix = "read it with `torch.load(path, weights_only=True)`; `load_weights` takes the dict"
        raise error("E_WEIGHTS", message, None, fix)
    if start[8:9] in (b"{", b""):
        raise error("E_WEIGHTS", f"{path} is truncated or damaged ({reason})")
    raise error("E_WEIGHTS", f"{path} is not a safetensors file ({reason})")
