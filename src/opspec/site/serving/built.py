"""A site that mkdocs has built, in which single pages can be built again."""

from __future__ import annotations

from attrs import define
from jinja2 import Environment

# mkdocs 1.x has no public way to build one page: `--dirty` loses the others' titles and search.
from mkdocs.commands.build import _build_page, _populate_page
from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files
from mkdocs.structure.nav import Navigation
from mkdocs.structure.pages import Page

from opspec.site.serving.source import Content


@define
class Built:
    content: Content
    config: MkDocsConfig
    files: Files
    nav: Navigation
    environment: Environment

    def can_become(self, content: Content) -> bool:
        """A page that comes, goes or moves changes the others' sidebars and links."""
        changed = content.files.keys() ^ self.content.files.keys()
        same_pages = not any(uri.endswith(".md") for uri in changed)
        return same_pages and content.sections == self.content.sections

    def become(self, content: Content) -> None:
        pages = []
        for uri, data in content.files.items():
            if data == self.content.files.get(uri):
                continue
            if not (file := self.files.get_file_from_path(uri)):
                self.files.append(file := File.generated(self.config, uri, content=data))
            file.content_bytes = data.encode() if isinstance(data, str) else data
            if file.page:
                pages.append(file.page)
            else:
                file.copy_file()
        for page in pages:
            self._build(page)
        if pages:
            self.config.plugins.on_post_build(config=self.config)
        self.content = content

    def _build(self, page: Page) -> None:
        for plugin in self.config.plugins.values():
            # A search plugin adds a page's entries each time that it sees the page.
            if index := getattr(plugin, "search_index", None):
                entries = getattr(index, "entries", None) or getattr(index, "_entries", [])
                entries[:] = [e for e in entries if e["location"].partition("#")[0] != page.url]
        _populate_page(page, self.config, self.files)
        _build_page(page, self.config, self.files.documentation_pages(), self.nav, self.environment)
