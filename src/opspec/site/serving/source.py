"""The generated files of a site, as they are now."""

from __future__ import annotations

import json
import logging
import threading
import time

from attrs import define, field, frozen

from opspec.base.diagnostics import Diagnostic, Error
from opspec.site.navigation import Sections
from opspec.site.pages.memory import Stamps, stamps
from opspec.site.reference import FOLDER, SCRIPT, Files, Memory, Reference, flattened
from opspec.site.settings import Settings
from opspec.spec.registry import forget_builtins

_MOST_SHOWN = 5
_SETTLING = 0.05  # seconds
_MOST_WAITS = 10  # a log beside the specs never settles
_LOG = logging.getLogger("mkdocs.plugins.opspec")


@frozen
class Content:
    """`files` are by their paths under the docs folder."""

    files: Files
    sections: Sections


@define
class Source:
    """A server's source outlives a broken spec, template or folder, and reports it on each page."""

    settings: Settings
    memory: Memory
    has_home: bool = False
    is_flat: bool = False
    _last: Reference | None = None
    _reported: tuple[Diagnostic, ...] = ()
    _read_at: Stamps = field(factory=dict)
    _lock: threading.Lock = field(factory=threading.Lock)

    def is_outdated(self) -> bool:
        """It waits while files are changing: an editor may remove one to save it."""
        before, now = self._read_at, self._stamps()
        for _ in range(_MOST_WAITS):
            if now == before:
                break
            time.sleep(_SETTLING)
            before, now = now, self._stamps()
        return now != self._read_at

    def read(self, edited_only: bool = False) -> Content:
        with self._lock:
            if self.memory.forgives and (now := self._stamps()) != self._read_at:
                self._read_at = now
                forget_builtins()
            try:
                self._last = self.settings.generate(self.memory, edited_only)
                diagnostics = self._last.diagnostics
            except Error as caught:
                if not (self._last and self.memory.forgives):
                    raise
                diagnostics = tuple(caught.diagnostics)
            files = {f"{FOLDER}/{name}": data for name, data in self._last.files.items()}
            if self.has_home:
                files["index.md"] = self._last.home
            if diagnostics:
                report = _report(diagnostics)
                script = f"{FOLDER}/{SCRIPT}"
                files[script] = f"var opspecReport = {json.dumps(report)};\n{files[script]!s}"
                if diagnostics != self._reported:
                    _LOG.error("%s", report)
            self._reported = diagnostics
            return Content(flattened(files) if self.is_flat else files, self._last.sections)

    def _stamps(self) -> Stamps:
        try:
            return stamps([*self.settings.sources(), self.settings.root / "pyproject.toml"])
        except Error:  # a broken pyproject.toml, which `read` reports
            return {}


def _report(diagnostics: tuple[Diagnostic, ...]) -> str:
    more = len(diagnostics) - _MOST_SHOWN
    shown = [diagnostic.render() for diagnostic in diagnostics[:_MOST_SHOWN]]
    return "\n\n".join([*shown, f"and {more} more"] if more > 0 else shown)
