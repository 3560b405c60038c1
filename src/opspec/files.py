"""Writes a file so that a crash or a full disk leaves the old one whole."""

from __future__ import annotations

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Give a scratch path of the same name, which takes the place of `path` if all goes well."""
    target = Path(path).resolve()
    try:
        with tempfile.TemporaryDirectory(prefix=".opspec-", dir=target.parent) as folder:
            scratch = Path(folder, target.name)
            yield scratch
            with scratch.open("rb+") as file:
                os.fsync(file.fileno())
            if target.exists():
                shutil.copymode(target, scratch)
            scratch.replace(target)
    except OSError as problem:
        raise OSError(problem.errno, problem.strerror or str(problem), str(path)) from None
