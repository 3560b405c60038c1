"""Files as an editor has them: an open one by its unsaved text, and any other from disk."""

from __future__ import annotations

import os
from collections.abc import Mapping
from pathlib import Path

from opspec.base.diagnostics import within_limit
from opspec.frontend.imports.library import Library

Unsaved = Mapping[Path, str]


def known_as(path: Path) -> Path:
    """One name for a file, through whichever links its folder was reached."""
    return Path(os.path.realpath(path.parent), path.name)


def version(path: Path, unsaved: Unsaved) -> object:
    """Something that differs whenever the file's text does."""
    if (text := unsaved.get(known_as(path)) if unsaved else None) is not None:
        return text
    try:
        found = path.stat()
    except (OSError, ValueError):
        return None
    return found.st_mtime_ns, found.st_ctime_ns, found.st_size


class OpenLibrary(Library):
    """`seen` has the version of each file that was looked for, whether it was there or not."""

    def __init__(self, file: str, unsaved: Unsaved, seen: dict[Path, object]) -> None:
        super().__init__(file)
        self._unsaved, self._seen = unsaved, seen

    def has(self, key: str) -> bool:
        if path := self.path(key):
            self._seen.setdefault(path, version(path, self._unsaved))
        return self._open_text(key) is not None or super().has(key)

    def _read(self, key: str) -> str:
        text = self._open_text(key)
        if text is None:
            return super()._read(key)
        self.check_inside(key)
        return within_limit(text, key)

    def _open_text(self, key: str) -> str | None:
        path = self.path(key)
        return self._unsaved.get(known_as(path)) if path and self._unsaved else None
