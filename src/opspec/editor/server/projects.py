"""Finds the ops that a file may use, as a command run in its folder would, and keeps them fresh."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from opspec.base import resources
from opspec.base.diagnostics import Error, read_text
from opspec.editor.open_files import Unsaved, known_as, version
from opspec.spec.folders import NOT_SPECS, installed_packages, project_folders, spec_files
from opspec.spec.registry import Registry, forget_builtins

Held = Mapping[Path, str | None]


class Projects:
    """`folders` are those of `--specs`. A file whose project names no specs gets `root`'s."""

    def __init__(self, folders: Sequence[Path], root: Path) -> None:
        self._folders, self.root = [folder.resolve() for folder in folders], root
        self._registries: dict[object, tuple[Held, Registry]] = {}
        self._builtins = _builtin_versions()

    def registry_for(self, path: Path | None, unsaved: Unsaved, fresh: set[object]) -> Registry:
        """The same one, with its ops loaded, until a spec changes. May raise `Error`.

        `fresh` gathers the projects that were looked at, so that several files cost one look.
        """
        folders = self._folders_for(path)
        offered = [*folders, *(folder for folder, _ in installed_packages().folders)]
        held: dict[Path, str | None] = {
            own: text.removeprefix("\ufeff").replace("\r\n", "\n")
            for file, text in unsaved.items()
            if (own := _as_found_in(offered, file))
        }
        is_loose = path and path.suffix == ".toml" and not self._is_in_folder(path)
        if path and is_loose:
            held |= {file: unsaved.get(file) for file in _specs_beside(path)}
        key = folders, path.parent if path and is_loose else None
        known = self._registries.get(key)
        if not (known and known[0] == held and (key in fresh or known[1].is_current())):
            known = self._registries[key] = held, Registry(*folders).with_specs(held)
        fresh.add(key)
        return known[1]

    def is_spec(self, path: Path, text: str) -> bool:
        """An editor sends every TOML file, and most are none of ours."""
        return _may_be_spec(path) and (self._is_in_folder(path) or _looks_like_spec(text))

    def reload_edited_builtins(self) -> None:
        """Those of a checkout are edited like any others."""
        if (now := _builtin_versions()) != self._builtins:
            self._builtins = now
            self._registries.clear()
            forget_builtins()

    def _folders_for(self, path: Path | None, missing_ok: bool = False) -> tuple[Path, ...]:
        own = project_folders(path.parent, missing_ok) if path else []
        named = own or project_folders(self.root, missing_ok)
        return (*self._folders, *(folder.resolve() for folder in named))

    def _is_in_folder(self, path: Path) -> bool:
        folders = [resources.OPS, *(folder for folder, _ in installed_packages().folders)]
        with suppress(Error):  # a broken project file is reported on the files that need it
            folders += self._folders_for(path, missing_ok=True)
        return _as_found_in(folders, path) is not None


def _may_be_spec(path: Path) -> bool:
    return path.suffix == ".toml" and path.name not in NOT_SPECS and not path.name.startswith(".")


def _looks_like_spec(text: str) -> bool:
    """By its keys above the first table, since it may not parse."""
    top = text.removeprefix("\ufeff")[:100_000].partition("\n[")[0]
    keys = set(re.findall(r"^(\w+)[ \t]*=", top, re.M))
    return "summary" in keys and not keys.isdisjoint({"shape", "extends"})


def _as_found_in(folders: Sequence[Path], path: Path) -> Path | None:
    """The path by which a walk of these folders comes to a spec, if it does."""
    for folder in folders if _may_be_spec(path) else ():
        if path.is_relative_to(real := folder.resolve()):
            inner = path.relative_to(real)
            if not any(part.startswith(".") for part in inner.parts):
                return folder / inner
    return None


def _specs_beside(path: Path) -> list[Path]:
    """What a spec that is in no named folder may extend or call."""
    found = []
    for file in sorted(filter(_may_be_spec, path.parent.glob("*.toml"))):
        with suppress(Error):
            if file.stem.startswith("_") or _looks_like_spec(read_text(file, "E_SPEC")):
                found.append(known_as(file))
    return found


def _builtin_versions() -> dict[Path, object]:
    return {path: version(path, {}) for path in spec_files(resources.OPS)}
