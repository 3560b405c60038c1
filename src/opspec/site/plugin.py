"""The mkdocs plugin. It hands mkdocs the pages in memory, so `mkdocs serve` cannot loop on them."""

from __future__ import annotations

import posixpath
import re
from pathlib import Path
from typing import ClassVar, Literal

from jinja2 import Environment
from mkdocs.config import base, config_options
from mkdocs.config.defaults import MkDocsConfig
from mkdocs.exceptions import PluginError
from mkdocs.livereload import LiveReloadServer
from mkdocs.plugins import BasePlugin, CombinedEvent, event_priority
from mkdocs.structure.files import File, Files
from mkdocs.structure.nav import Navigation
from mkdocs.structure.pages import Page
from mkdocs.utils.templates import TemplateContext

from opspec.base.diagnostics import Error
from opspec.site.navigation import expanded
from opspec.site.output import written_files
from opspec.site.pages import attachments
from opspec.site.reference import FOLDER, Memory
from opspec.site.render import Templates
from opspec.site.serving.built import Built
from opspec.site.serving.follower import Follower
from opspec.site.serving.source import Source
from opspec.site.settings import Settings

_NOT_FOUND = "404.html"
_UNKNOWN_ROOT = "/opspec-site-root/"
# Code has its quotes escaped, so these are found only in tags.
_RAW_ADDRESS = re.compile(
    rf"""(<(?:a|img)\b[^<>]*?\b(?:href|src)=["'])([\w./-]+\.md|{attachments.FOLDER}/[\w.-]+)"""
)
_NOT_SEARCHED = re.compile(
    r'<details class="abstract" data-search-exclude.*?</details>|<svg\b.*?</svg>|</?span\b[^>]*>',
    re.DOTALL,
)


class Options(base.Config):  # type: ignore[no-untyped-call]
    specs = config_options.ListOfItems(config_options.Type(str), default=[])
    templates = config_options.ListOfItems(config_options.Type(str), default=[])
    plots = config_options.Type(bool, default=True)
    home = config_options.Type(bool, default=False)


class ReferencePlugin(BasePlugin[Options]):  # type: ignore[no-untyped-call]
    command_line: ClassVar[Settings | None] = None  # what `opspec docs` adds to mkdocs.yml
    command_memory: ClassVar[Memory | None] = None  # the pages that it has made already
    source: Source | None = None
    follower: Follower | None = None
    serving = False

    def on_startup(self, *, command: Literal["build", "gh-deploy", "serve"], dirty: bool) -> None:
        """Defining this makes mkdocs keep one instance across rebuilds."""
        self.source, self.serving = None, command == "serve"

    def on_config(self, config: MkDocsConfig) -> None:
        settings = self.command_line or Settings(Path(config.config_file_path).absolute().parent)
        settings = settings.plus(self.config.specs, self.config.templates, self.config.plots)
        self.source = self.source or Source(settings, self.command_memory or Memory(self.serving))
        self.source.settings, self.source.has_home = settings, self.config.home
        self.source.is_flat = not config.use_directory_urls
        try:
            self.content = self.source.read()
        except Error as caught:
            raise PluginError(f"\n{caught}") from None
        if config.nav:
            config.nav = expanded(config.nav, self.content.sections)

    def on_files(self, files: Files, /, *, config: MkDocsConfig) -> Files:
        on_disk = [f"{FOLDER}/{name}" for name in written_files(Path(config.docs_dir, FOLDER))]
        for uri in {*on_disk, *self.content.files}:
            if file := files.get_file_from_path(uri):
                files.remove(file)
        for uri, text in self.content.files.items():
            files.append(File.generated(config, uri, content=text))
        return files

    def on_nav(self, nav: Navigation, /, **_: object) -> None:
        self.nav = nav

    def on_env(self, env: Environment, /, *, config: MkDocsConfig, files: Files) -> None:
        self.built = Built(self.content, config, files, self.nav, env)

    def on_page_content(self, html: str, /, *, page: Page, files: Files, **_: object) -> str:
        """mkdocs follows the links in Markdown, but not those in HTML, such as a diagram's."""

        def followed(found: re.Match[str]) -> str:
            uri = posixpath.normpath(posixpath.join(posixpath.dirname(page.file.src_uri), found[2]))
            target = files.get_file_from_path(uri)
            return found[1] + target.url_relative_to(page.file) if target else found[0]

        return _RAW_ADDRESS.sub(followed, html) if page.file.src_uri in self.content.files else html

    @event_priority(1)
    def _before_search(self, context: TemplateContext, /, *, page: Page, **_: object) -> None:
        """The search would spend a third of a build on tags and text that it then leaves out."""
        self.whole_page = page.content
        if page.file.src_uri in self.content.files:
            page.content = _NOT_SEARCHED.sub("", page.content or "")

    @event_priority(-1)
    def _after_search(self, context: TemplateContext, /, *, page: Page, **_: object) -> None:
        if page.file.src_uri in self.content.files:
            page.content = self.whole_page

    on_page_context = CombinedEvent(_before_search, _after_search)

    def on_template_context(
        self, context: TemplateContext, /, *, template_name: str, config: MkDocsConfig
    ) -> None:
        if template_name == _NOT_FOUND and not config.site_url:
            context["base_url"] = _UNKNOWN_ROOT

    def on_post_template(self, html: str, /, *, template_name: str, config: MkDocsConfig) -> str:
        if template_name != _NOT_FOUND or config.site_url:
            return html
        assert self.source
        templates = Templates(self.source.settings.templates, str)
        return templates.render("project/404.html.jinja", page=html, root=_UNKNOWN_ROOT)

    def on_serve(self, server: LiveReloadServer, /, **_: object) -> LiveReloadServer:
        assert self.source
        self.follower = Follower(server, self.source, lambda: self.built)
        return server

    def on_shutdown(self) -> None:
        if self.follower:
            self.follower.stop()
        self.source = self.follower = None
