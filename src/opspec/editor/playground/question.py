"""What the page sends, and the place that its texts have among the site's files."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from attrs import field, frozen

from opspec.base import resources
from opspec.base.diagnostics import error, within_limit
from opspec.editor.open_files import Unsaved, known_as
from opspec.spec.registry import Registry

Answer = dict[str, object]
_FILE = re.compile(r"(\w{1,80}/){0,8}\w{1,80}\.opnet|\w{1,80}\.(toml|args\.toml|py)")


@frozen
class Question:
    """`editor` tells the texts of a page apart. `files` stand beside the text, by their names."""

    ask: str
    text: str
    language: str = "network"
    editor: int = 0
    name: str = "my_op"
    dtype: str = "float32"
    files: Mapping[str, str] = field(factory=dict)
    at: int = 0  # the cursor, as the browser counts

    @property
    def typed(self) -> set[str]:
        """The names of the specs that are the reader's, and not the site's."""
        names = {file.removesuffix(".toml") for file in self.files if file.endswith(".toml")}
        return names | {self.name} if self.language == "spec" else names


@frozen
class Beside:
    """The files that came with a text, and the ops that it may use."""

    files: Mapping[str, str]
    networks: Unsaved
    registry: Registry


class Workspace:
    """A reader's files have paths in `folder`, which Python imports nothing from."""

    def __init__(self, folder: Path, specs: Sequence[Path]) -> None:
        self._folder, self._site = known_as(folder), Registry(*specs)
        self.network = str(self._folder / "the network")  # a name that no import can have
        self._last = Beside({}, {}, self._site)
        # Under this link a built-in's spec is the reader's own, and still finds its helpers.
        self._builtins = self._folder / "built-in"
        self._folder.mkdir(parents=True)
        self._builtins.symlink_to(resources.OPS)

    def beside(self, files: Mapping[str, str]) -> Beside:
        """The same one while the files are, so that its ops stay loaded."""
        if files != self._last.files:
            for name, text in files.items():
                if not _FILE.fullmatch(name):
                    message = f"`{name[:80]}` cannot name a file here"
                    raise error("E_NAME", message, None, "use letters, digits and `_`")
                within_limit(text, name)
            self._write_helpers(files)
            networks = {self._folder / n: t for n, t in files.items() if n.endswith(".opnet")}
            specs = {self.spec(Path(n).stem): t for n, t in files.items() if n.endswith(".toml")}
            registry = self._site.with_specs(specs) if specs else self._site
            self._last = Beside(files, networks, registry)
        return self._last

    def _write_helpers(self, files: Mapping[str, str]) -> None:
        """A spec's loader reads these as text, and only from disk."""
        for path in self._folder.glob("*.py"):
            path.unlink()
        for name, text in files.items():
            if name.endswith(".py"):
                (self._folder / name).write_text(text, encoding="utf-8", errors="replace")

    def spec(self, name: str) -> Path:
        """A reader's spec takes the place of the site's op of its name."""
        if self._site.is_builtin(name):
            return self._builtins / self._site.path(name).relative_to(resources.OPS)
        return self._site.path(name) if name in self._site.offers else self._folder / f"{name}.toml"
