"""The mkdocs plugin. It hands mkdocs the pages in memory, so `mkdocs serve` cannot loop on them."""

from __future__ import annotations

from pathlib import Path
from typing import ClassVar, Literal

from mkdocs.config import base, config_options
from mkdocs.config.defaults import MkDocsConfig
from mkdocs.exceptions import PluginError
from mkdocs.livereload import LiveReloadServer
from mkdocs.plugins import BasePlugin
from mkdocs.structure.files import File, Files

from opspec.base import resources
from opspec.base.diagnostics import Error
from opspec.site.output import written_files
from opspec.site.reference import FOLDER
from opspec.site.settings import Settings
from opspec.spec.registry import forget_builtins


class Options(base.Config):  # type: ignore[no-untyped-call]
    specs = config_options.ListOfItems(config_options.Type(str), default=[])
    templates = config_options.ListOfItems(config_options.Type(str), default=[])
    plots = config_options.Type(bool, default=True)
    home = config_options.Type(bool, default=False)


class ReferencePlugin(BasePlugin[Options]):  # type: ignore[no-untyped-call]
    command_line: ClassVar[Settings | None] = None  # what `opspec docs` adds to mkdocs.yml
    serving = False

    def on_startup(self, *, command: Literal["build", "gh-deploy", "serve"], dirty: bool) -> None:
        """Defining this makes mkdocs keep one instance across rebuilds."""

    def on_config(self, config: MkDocsConfig) -> None:
        if self.serving:
            forget_builtins()
        settings = self.command_line or Settings(Path(config.config_file_path).absolute().parent)
        self.settings = settings.plus(self.config.specs, self.config.templates, self.config.plots)
        try:
            self.reference = self.settings.generate()
        except Error as caught:
            raise PluginError(f"\n{caught}") from None
        if config.nav:
            config.nav = self._expanded(config.nav)

    def on_files(self, files: Files, /, *, config: MkDocsConfig) -> Files:
        pages = {f"{FOLDER}/{name}": text for name, text in self.reference.files.items()}
        if self.config.home:
            pages["index.md"] = self.reference.home
        on_disk = [f"{FOLDER}/{name}" for name in written_files(Path(config.docs_dir, FOLDER))]
        for uri in {*on_disk, *pages}:
            if file := files.get_file_from_path(uri):
                files.remove(file)
        for uri, text in pages.items():
            files.append(File.generated(config, uri, content=text))
        return files

    def on_serve(self, server: LiveReloadServer, /, **_: object) -> LiveReloadServer:
        self.serving = True
        shipped = (resources.OPS, resources.NETWORKS, resources.TEMPLATES)
        for folder in (*shipped, *self.settings.spec_folders(), *self.settings.templates):
            server.watch(str(folder))
        return server

    def _expanded(self, entry: object) -> object:
        """The navigation, in which a section that lists an index page also lists its pages."""
        if isinstance(entry, dict):
            return {title: self._expanded(item) for title, item in entry.items()}
        if not isinstance(entry, list):
            return entry
        sections = self.reference.sections
        return [
            added
            for item in entry
            for added in [self._expanded(item), *sections.get(str(item), ())]
        ]
