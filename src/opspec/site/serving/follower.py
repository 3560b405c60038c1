"""Follows the specs under `mkdocs serve`, and builds again only the pages that they change."""

from __future__ import annotations

import logging
import threading
from collections.abc import Callable
from pathlib import Path

from attrs import evolve
from mkdocs.livereload import LiveReloadServer

from opspec.site.pages.memory import Stamps, stamps
from opspec.site.serving.built import Built
from opspec.site.serving.source import Content, Source

_INTERVAL = 0.2  # seconds between two looks
_HEAD_START = 1.0  # seconds in which a browser loads the edited page, before others are redone
_LOG = logging.getLogger("mkdocs.plugins.opspec")


class Follower:
    """It looks at folders by their paths, since mkdocs' watcher drops one that is removed."""

    def __init__(
        self, server: LiveReloadServer, source: Source, built: Callable[[], Built]
    ) -> None:
        self._server, self._source, self._built = server, source, built
        self._build_all, server.builder = server.builder, self._build
        server.unwatch(built().config.docs_dir)
        self._waiting: list[Content] = []
        self._manual, self._configured = self._manual_stamps(), self._config_stamps()
        self._stopped = threading.Event()
        threading.Thread(target=self._follow, daemon=True).start()

    def stop(self) -> None:
        self._stopped.set()

    def _follow(self) -> None:
        unfinished, pause, seen = False, _INTERVAL, self._manual
        while not self._stopped.wait(pause):
            edited = self._source.is_outdated()
            if edited or unfinished:
                # The edited op's own page goes out first, and then those that call the op.
                self._offer(edited_only=edited)
            elif (manual := self._manual_stamps()) not in (self._manual, seen):
                seen = manual
                self._wake()
            unfinished = edited
            pause = _HEAD_START if edited else _INTERVAL

    def _offer(self, edited_only: bool) -> None:
        try:
            content = self._source.read(edited_only)
        except Exception:  # a file may go while it is read; the next edit must still be followed
            _LOG.exception("The reference could not be generated.")
            return
        if edited_only:  # a new sidebar takes a whole build, which the edited page need not await
            content = evolve(content, sections=self._built().content.sections)
        if self._waiting or content != self._built().content:
            self._waiting.append(content)
            self._wake()

    def _wake(self) -> None:
        with self._server._rebuild_cond:
            self._server._want_rebuild = True
            self._server._rebuild_cond.notify_all()

    def _build(self) -> None:
        """It never raises, since mkdocs would then keep every request waiting."""
        waiting, self._waiting = self._waiting, []
        before = self._manual, self._configured
        self._manual, self._configured = self._manual_stamps(), self._config_stamps()
        only_specs = waiting and before == (self._manual, self._configured)
        try:
            if only_specs and self._built().can_become(waiting[-1]):
                self._built().become(waiting[-1])
            else:
                self._build_all()
        except Exception as caught:
            _LOG.error("The site could not be built again: %s", caught)

    def _config_stamps(self) -> Stamps:
        """Of what mkdocs still watches itself."""
        config = self._built().config
        return stamps(map(Path, [config.config_file_path, *config.watch]))

    def _manual_stamps(self) -> Stamps:
        return stamps([Path(self._built().config.docs_dir)])
