"""Reads and writes files of weights, and says why when that fails."""

from __future__ import annotations

import os
import pickle
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor

from opspec.base.diagnostics import error
from opspec.base.files import replacing

_LFS_POINTER = b"version https://git-lfs"
_ZIP = b"PK\x03\x04"
# What torch.save wrote before it wrote zip files: a pickle of this number comes first.
_OLD_TORCH = (0x1950A86A20F9469CFC6C).to_bytes(10, "little")


def as_path(path: object) -> Path:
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
    except (OSError, SafetensorError) as caught:
        reason = getattr(caught, "strerror", caught)
        raise error("E_ARGUMENT", f"cannot write {target}: {reason}") from None


def read(path: Path) -> tuple[dict[str, Tensor], dict[str, str]]:
    """The tensors, as views of the mapped file that are valid until it changes, and metadata."""
    start = _start(path)
    try:
        with safe_open(path, "pt") as opened:
            keys = opened.keys()
            return {key: opened.get_tensor(key) for key in keys}, opened.metadata() or {}
    except OSError as caught:
        raise error("E_WEIGHTS", f"cannot read {path}: {caught.strerror or caught}") from None
    except (SafetensorError, RuntimeError, TypeError, ValueError, OverflowError) as caught:
        reason = str(caught).partition("\n")[0][:200]
    if start.startswith(_LFS_POINTER):
        raise error("E_WEIGHTS", f"{path} is only a Git LFS pointer", None, "run `git lfs pull`")
    if is_pickled(path):
        message = f"{path} was written by torch.save, not by `opspec.save`"
        raise error("E_WEIGHTS", message, None, "build the model, then use `opspec.load_weights`")
    if start[8:9] in (b"{", b""):
        raise error("E_WEIGHTS", f"{path} is truncated or damaged ({reason})")
    raise error("E_WEIGHTS", f"{path} is not a safetensors file ({reason})")


def is_pickled(path: Path) -> bool:
    """Whether torch.save wrote it, whatever its suffix."""
    start = _start(path)
    return start.startswith(_ZIP) or _OLD_TORCH in start


def read_pickled(path: Path) -> object:
    """What torch.save wrote, if it is only tensors and plain data. Nothing in the file is run."""
    can_map = _start(path).startswith(_ZIP)
    try:
        return torch.load(path, map_location="cpu", weights_only=True, mmap=can_map)
    except Exception as caught:  # a damaged pickle raises almost anything
        found = re.search(r"GLOBAL (\S{1,200})", str(caught))
        if found and isinstance(caught, pickle.UnpicklingError):
            message = f"{path} holds more than weights: reading its `{found[1]}` could run code"
            fix = "if you trust the file, allow that with `torch.serialization.add_safe_globals`"
            raise error("E_WEIGHTS", message, None, fix) from None
        # torch wraps the cause in advice to turn its safety off.
        cause = caught.__context__ if isinstance(caught, pickle.UnpicklingError) else None
        reason = str(cause or caught).partition(". ")[0][:200] or type(caught).__name__
        message = f"{path} is truncated, damaged or not a file of weights ({reason})"
        raise error("E_WEIGHTS", message) from None


def _start(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            return file.read(64)
    except OSError as caught:
        raise error("E_WEIGHTS", f"cannot read {path}: {caught.strerror or caught}") from None
    except ValueError as caught:
        raise error("E_WEIGHTS", f"cannot read {path!r}: {caught}") from None
