"""Reads the files that a network imports: from the zoo, from its own folder, or as stored."""

from __future__ import annotations

import copy
import os
from collections.abc import Mapping
from pathlib import Path, PurePosixPath

from opspec.base import resources
from opspec.base.diagnostics import MAX_TEXT_BYTES, error, read_text
from opspec.frontend.source import Source

ZOO = "zoo"
SUFFIX = ".opnet"
MAX_FILES = 500


class Library:
    """A file's key is its path from the first file's folder, with no suffix, as in `layers/stem`.

    With `stored` texts, no file is read. `texts` has each text that was asked for, by its key.
    """

    def __init__(self, file: str, stored: Mapping[str, str] | None = None) -> None:
        self.first = None if file.startswith("<") else Path(file)
        self.stored = stored
        self.texts: dict[str, str] = {}
        self._sources: dict[str, Source] = {}

    def path(self, key: str) -> Path | None:
        """`None` where the network is text, and so has no folder."""
        if is_in_zoo(key):
            return resources.NETWORKS / (key.removeprefix(f"{ZOO}/") + SUFFIX)
        return self.first and self.first.parent / (key + SUFFIX)

    def is_first(self, key: str) -> bool:
        return self.first is not None and self.path(key) == self.first

    def has(self, key: str) -> bool:
        if self.stored is not None:
            return key in self.stored
        path = self.path(key)
        return path is not None and os.path.isfile(path)  # noqa: PTH113 (any name is fine here)

    def names_beside(self, key: str) -> list[str]:
        path = self.path(key)
        if self.stored is not None or path is None or not os.path.isdir(path.parent):  # noqa: PTH112
            return []
        return sorted(found.stem for found in path.parent.glob(f"*{SUFFIX}"))

    def source(self, key: str) -> Source:
        """May raise `Error`."""
        if key not in self._sources:
            path = self.path(key)
            text = self._read(key) if self.stored is None else self.stored[key]
            total = len(text) + sum(map(len, self.texts.values()))
            if total > MAX_TEXT_BYTES or len(self.texts) >= MAX_FILES:
                limits = f"{MAX_FILES} files and {MAX_TEXT_BYTES >> 20} MiB"
                raise error("E_LIMIT", f"a network's imports are limited to {limits}")
            source = Source(text, str(path or key + SUFFIX))
            source.claim_nodes()
            self.texts[key], self._sources[key] = source.text, source
        return self._sources[key]

    def text_of(self, file: str) -> str | None:
        """That of a file which was imported, and is the user's to edit."""
        own = (s.text for key, s in self._sources.items() if s.file == file and not is_in_zoo(key))
        return next(own, None)

    def with_text(self, file: str, text: str) -> Library:
        """With an edit of one of those."""
        edited, source = copy.copy(self), Source(text, file)
        source.claim_nodes()
        edited.texts = dict(self.texts)
        edited._sources = {k: source if s.file == file else s for k, s in self._sources.items()}
        return edited

    def check_inside(self, key: str) -> None:
        path = self.path(key)
        assert path
        if self.first and not is_in_zoo(key):
            folder = self.first.parent.resolve()
            if not path.resolve().is_relative_to(folder):
                message = f"{path} is a link out of {folder}, which imports do not leave"
                raise error("E_NAME", message, None, "copy the file there")

    def _read(self, key: str) -> str:
        self.check_inside(key)
        path = self.path(key)
        assert path
        return read_text(path, "E_SYNTAX")


def is_in_zoo(key: str) -> bool:
    return key.startswith(f"{ZOO}/")


def key_of(importer: str, words: list[str], is_relative: bool) -> str:
    """The key that a dotted name means in the file with the key `importer`."""
    is_zoo = words[:1] == [ZOO] and not is_relative
    return PurePosixPath("" if is_zoo else PurePosixPath(importer).parent, *words).as_posix()
