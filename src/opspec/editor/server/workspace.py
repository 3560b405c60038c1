"""The open files, what is known of each, and which diagnostics the editor has yet to be told."""

from __future__ import annotations

import logging
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from attrs import define, evolve

from opspec.base.diagnostics import Diagnostic, Error, read_text
from opspec.base.interrupt import stop_if_overtaken
from opspec.editor.document import Document
from opspec.editor.hints import Hint, hints
from opspec.editor.open_files import known_as
from opspec.editor.placing import placed
from opspec.editor.server.projects import Projects
from opspec.editor.specs import SpecDocument
from opspec.spec.registry import Registry, builtin_registry

_log = logging.getLogger(__name__)


@define(eq=False)
class OpenFile:
    """`path` is `None` for a text that was never saved. The other fields follow from the text.

    `document` is `None` for a TOML file that is not a spec. `trouble` is with its project.
    """

    uri: str
    path: Path | None
    text: str
    version: int
    document: Document | SpecDocument | None = None
    registry: Registry | None = None
    trouble: tuple[Diagnostic, ...] = ()
    hinted: tuple[Document, list[Hint]] | None = None
    told: tuple[Diagnostic, ...] | None = None
    is_spec: bool = False
    is_checked: bool = False
    is_advised: bool = False

    @property
    def name(self) -> str:
        """As spans have it."""
        return str(self.path) if self.path else "<untitled>"

    def diagnostics(self, with_advice: bool) -> tuple[Diagnostic, ...]:
        if (document := self.document) is None:
            return ()
        found = self.trouble or (
            document.diagnostics if with_advice else document.first_diagnostics
        )
        return tuple([placed(each, document) for each in found])

    def hints(self) -> list[Hint]:
        if not isinstance(document := self.document, Document):
            return document.hints if document else []
        if not (self.hinted and self.hinted[0] is document):
            self.hinted = document, hints(document, self.hinted)
        return self.hinted[1]


class Report(NamedTuple):
    """With `is_indirect`, the file's own text is as it was: a file that it uses has changed."""

    file: OpenFile
    diagnostics: Sequence[Diagnostic]
    is_indirect: bool = False


class Workspace:
    def __init__(self, projects: Projects) -> None:
        self.projects = projects
        self._files: dict[str, OpenFile] = {}  # the latest edit last
        self._unsaved: dict[Path, str] = {}

    def put(self, uri: str, path: Path | None, text: str, version: int) -> None:
        old, file = (
            self._files.pop(uri, None),
            OpenFile(uri, path and known_as(path), text, version),
        )
        self._files[uri] = evolve(file, hinted=old.hinted, is_spec=old.is_spec) if old else file
        if file.path:
            self._unsaved[file.path] = text

    def close(self, uri: str) -> None:
        if (file := self._files.pop(uri, None)) and file.path:
            self._unsaved.pop(file.path, None)

    def current(self, uri: str) -> OpenFile | None:
        """With a document that takes in every change so far, in the editor and on disk."""
        if file := self._files.get(uri):
            self._refresh(file, set())
        return file

    def open_file(self, name: str) -> OpenFile | None:
        path = None if name.startswith("<") else known_as(Path(name))
        return next((file for file in reversed(self._files.values()) if file.path == path), None)

    def saved_text(self, name: str) -> str:
        try:
            return read_text(Path(name), "E_SYNTAX")
        except Error:
            return ""

    def reports(self) -> Iterator[Report]:
        """First what one solve tells of each file, and then the advice. It may be interrupted."""
        files, fresh = list(reversed(self._files.values())), set[object]()
        for file in files:
            stop_if_overtaken()
            self._refresh(file, fresh)
            if file.document and not file.is_checked:
                is_indirect = file.told is not None
                file.told, file.is_checked = _diagnostics(file, with_advice=False), True
                yield Report(file, file.told, is_indirect)
        for file in files:
            if file.document and not file.is_advised:
                found, file.is_advised = _diagnostics(file, with_advice=True), True
                if found != file.told:
                    file.told = found
                    yield Report(file, found)

    def _refresh(self, file: OpenFile, fresh: set[object]) -> None:
        is_toml = file.path is not None and file.path.suffix == ".toml"
        if file.path and is_toml:
            # It stays a spec while an edit breaks the lines that it was known by.
            file.is_spec = file.is_spec or self.projects.is_spec(file.path, file.text)
            if not file.is_spec:
                return
        trouble: tuple[Diagnostic, ...] = ()
        try:
            registry = self.projects.registry_for(file.path, self._unsaved, fresh)
        except Error as caught:
            registry, trouble = builtin_registry(), caught.diagnostics
        is_same = file.registry is registry and file.trouble == trouble
        if is_same and file.document and file.document.is_current():
            return
        if is_toml:
            file.document = SpecDocument(file.text, file.name, registry)
        else:
            file.document = Document(file.text, file.name, registry, unsaved=self._unsaved)
        file.registry, file.trouble = registry, trouble
        file.is_checked = file.is_advised = False


def _diagnostics(file: OpenFile, with_advice: bool) -> tuple[Diagnostic, ...]:
    """A bug of ours must not pass for a file with no mistake, nor hold up the other files."""
    try:
        return file.diagnostics(with_advice)
    except Exception as caught:
        _log.exception("cannot check %s", file.name)
        assert file.document
        message = f"opspec failed while checking this file, which is a bug in opspec: {caught!r}"
        return (placed(Diagnostic("E_UNDECIDED", message), file.document),)
