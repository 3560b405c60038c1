"""The folder that mkdocs builds from: the user's own, or one that is generated whole."""

from __future__ import annotations

import logging
import os
import socket
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import yaml
from attrs import field, frozen

from opspec.base.diagnostics import error, read_text
from opspec.base.files import replacing, require_writable
from opspec.site.navigation import expanded
from opspec.site.output import MANIFEST, write_files
from opspec.site.reference import FOLDER, Memory, Reference
from opspec.site.render import Templates
from opspec.site.settings import Settings

CONFIG = "mkdocs.yml"
PLUGIN = "opspec"
ZENSICAL_CONFIG = "zensical.yml"
_ZENSICAL_HEAD = f"# Written by `opspec docs --zensical`: {CONFIG}, with every page in `nav`.\n"
HOST = "127.0.0.1"
DEFAULT_FOLDER = Path("opspec-docs")


@frozen
class Project:
    """`config` is the user's own mkdocs.yml, or `None` where opspec writes one."""

    settings: Settings
    config: dict[str, Any] | None
    memory: Memory = field(factory=Memory)

    @staticmethod
    def find(out: Path | None, specs: list[Path], templates: list[Path], plots: bool) -> Project:
        """The project in `out`; else in this folder, if it has one; else a new one."""
        config = _own_config(out or Path())
        root = out or (Path() if config else DEFAULT_FOLDER)
        return Project(Settings(root, tuple(specs), tuple(templates), plots), config)

    def write(self) -> tuple[Path, int]:
        """Write the Markdown, and give its folder and the number of pages."""
        root, reference = self.settings.root, self._generate()
        if not self.config:
            write_files(root, {CONFIG: self._config_text(), "docs/index.md": reference.home})
        folder = root / (self.config or {}).get("docs_dir", "docs") / FOLDER
        write_files(folder, reference.files)
        return folder, sum(name.endswith(".md") for name in reference.files)

    def write_zensical_config(self) -> Path:
        """Zensical runs no plugin of ours, so its configuration must list the pages itself."""
        path = self.settings.root / ZENSICAL_CONFIG
        if path.exists() and not read_text(path, "E_ARGUMENT").startswith(_ZENSICAL_HEAD):
            message = f"will not replace {path}: not written by `opspec docs`"
            raise error("E_ARGUMENT", message, None, "move or delete it")
        # As nodes, which keep mkdocs' own tags.
        config = yaml.compose(read_text(self.settings.root / CONFIG, "E_ARGUMENT"))
        assert config
        for index, (key, value) in enumerate(config.value):
            if key.value == "nav":
                listed = yaml.load(yaml.serialize(value), yaml.BaseLoader)
                nav = yaml.safe_dump(expanded(listed, self._generate().sections))
                config.value[index] = key, yaml.compose(nav)
        require_writable(path)
        with replacing(path) as scratch:
            scratch.write_text(_ZENSICAL_HEAD + yaml.serialize(config), encoding="utf-8")
        return path

    def build(self) -> Path:
        """Build the HTML, and give its folder."""
        from mkdocs.commands.build import build
        from mkdocs.config import load_config

        site = self.settings.root / (self.config or {}).get("site_dir", "site")
        # mkdocs empties the folder that it builds into, so it gets one of its own.
        with tempfile.TemporaryDirectory() as scratch, self._mkdocs(logging.WARNING) as file:
            config = load_config(file, site_dir=scratch, strict=True)
            config.plugins.on_startup(command="build", dirty=False)
            try:
                build(config)
            finally:
                config.plugins.on_shutdown()
            built = filter(Path.is_file, Path(scratch).rglob("*"))
            files = {path.relative_to(scratch).as_posix(): path.read_bytes() for path in built}
        write_files(site, files, overwrite=self.config is not None)
        return Path(site)

    def serve(self, port: int) -> None:
        from mkdocs.commands.serve import serve

        with self._mkdocs(logging.INFO) as file:
            serve(file, dev_addr=f"{HOST}:{port}")

    def _generate(self) -> Reference:
        settings = self.settings
        if self.config:
            options = _plugin_options(self.config) or {}
            plots = str(options.get("plots")).lower() not in ("false", "no", "off")
            settings = settings.plus(options.get("specs", []), options.get("templates", []), plots)
        return settings.generate(self.memory)

    @contextmanager
    def _mkdocs(self, level: int) -> Iterator[str]:
        """Show mkdocs' messages, give it the command's options, and report its failure."""
        from mkdocs.exceptions import MkDocsException

        from opspec.site.plugin import ReferencePlugin

        log, handler = logging.getLogger("mkdocs"), logging.StreamHandler()
        log.setLevel(level)
        log.addHandler(handler)
        ReferencePlugin.command_line = self.settings if self.config else None
        ReferencePlugin.command_memory = self.memory
        try:
            yield str(self.settings.root / CONFIG)
        except MkDocsException as caught:
            raise error("E_ARGUMENT", f"mkdocs stopped: {caught.message.strip()}") from None
        finally:
            ReferencePlugin.command_line = ReferencePlugin.command_memory = None
            log.removeHandler(handler)

    def _config_text(self) -> str:
        def relative(folders: tuple[Path, ...]) -> list[str]:
            root = self.settings.root.resolve()
            return [Path(os.path.relpath(folder.resolve(), root)).as_posix() for folder in folders]

        return Templates(self.settings.templates, str).render(
            "project/mkdocs.yml.jinja",
            specs=relative(self.settings.specs),
            templates=relative(self.settings.templates),
            plots=self.settings.plots,
        )


def require_free(port: int) -> None:
    """mkdocs itself would find out only after its first build."""
    try:
        socket.create_server((HOST, port)).close()
    except OSError as caught:
        message = f"cannot serve on port {port}: {os.strerror(caught.errno or 0).lower()}"
        raise error("E_ARGUMENT", message, None, "choose another with --port") from None


def _own_config(folder: Path) -> dict[str, Any] | None:
    """A mkdocs.yml that lists the plugin, and that opspec did not write."""
    path = folder / CONFIG
    if not path.is_file() or (folder / MANIFEST).exists():
        return None
    try:
        # The base loader reads every value as text, and so passes over mkdocs' own tags.
        config = yaml.load(read_text(path, "E_ARGUMENT"), yaml.BaseLoader)
    except yaml.YAMLError as caught:
        raise error("E_ARGUMENT", f"{path} is not valid YAML: {caught}") from None
    return config if isinstance(config, dict) and _plugin_options(config) is not None else None


def _plugin_options(config: dict[str, Any]) -> dict[str, Any] | None:
    plugins = config.get("plugins", [])
    for entry in plugins if isinstance(plugins, list) else [plugins]:
        if entry == PLUGIN or (isinstance(entry, dict) and PLUGIN in entry):
            options = (entry != PLUGIN and entry[PLUGIN]) or {}
            if not isinstance(options, dict) or not all(
                isinstance(options.get(key, []), list) for key in ("specs", "templates")
            ):
                message = f"in {CONFIG}, the plugin's `specs` and `templates` are lists of folders"
                raise error("E_ARGUMENT", message, None, "as in `specs: [ops]`")
            return options
    return None
