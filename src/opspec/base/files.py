"""Writes a file so that a crash or a full disk leaves the old one whole."""

from __future__ import annotations

import errno
import os
import re
import shutil
import stat
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

_MAX_LINKS = 40


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Give a scratch path of the same name, which takes the place of `path` if all goes well.

    A read-only file is refused. A stream stays in place, and is sent the scratch file's bytes.
    """
    try:
        require_writable(path)
        with (_sending if is_stream(path) else _moving)(Path(path)) as scratch:
            yield scratch
    except OSError as caught:
        raise OSError(caught.errno, caught.strerror or str(caught), str(path)) from None


def require_writable(path: str | os.PathLike[str]) -> None:
    """Raise `OSError` for a folder or a read-only file. Root too is held to the file's mode."""
    if _descriptor(Path(path)):  # how it was opened decides
        return
    try:
        mode = Path(path).stat().st_mode
    except FileNotFoundError:
        return
    if stat.S_ISDIR(mode):
        raise OSError(errno.EISDIR, "it is a folder", str(path))
    if not (mode & 0o222 and os.access(path, os.W_OK)):
        raise OSError(errno.EACCES, "it is read-only", str(path))


def is_stream(path: str | os.PathLike[str]) -> bool:
    """Whether `path` is a pipe, a device, or an open descriptor such as `/dev/stdout`."""
    path = Path(path)
    return bool(_descriptor(path)) or (path.exists() and not (path.is_file() or path.is_dir()))


def _descriptor(path: Path) -> Path | None:
    """The entry of a process's open files that `path` leads to, such as `/proc/7/fd/1`."""
    for _ in range(_MAX_LINKS):
        path = Path(os.path.realpath(path.parent), path.name)
        if re.fullmatch(r"/(dev|proc/\d+(/task/\d+)?)/fd/\d{1,9}", str(path), re.ASCII):
            return path
        if not path.is_symlink():
            break
        path = path.parent / path.readlink()
    return None


@contextmanager
def _moving(path: Path) -> Iterator[Path]:
    target = path.resolve()
    with tempfile.TemporaryDirectory(prefix=".opspec-", dir=target.parent) as folder:
        scratch = Path(folder, target.name)
        yield scratch
        with scratch.open("rb+") as file:
            os.fsync(file.fileno())
        if target.exists():
            shutil.copymode(target, scratch)
        scratch.replace(target)


@contextmanager
def _sending(path: Path) -> Iterator[Path]:
    # Opened first, so that a pipe's reader sees its end even if nothing is sent.
    with _opened(path) as stream, tempfile.TemporaryDirectory(prefix="opspec-") as folder:
        scratch = Path(folder, path.name)
        yield scratch
        with scratch.open("rb") as file:
            shutil.copyfileobj(file, stream)


def _opened(path: Path) -> BinaryIO:
    entry = _descriptor(path)
    if entry and entry.parent == Path("/dev/fd").resolve():
        # Opening it again by name would lose its position, and empty a file behind it.
        return os.fdopen(int(entry.name), "wb", closefd=False)
    return path.open("ab") if entry else path.open("wb")
