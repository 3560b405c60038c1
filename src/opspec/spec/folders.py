"""Finds the spec folders that a project and the installed packages declare."""

from __future__ import annotations

import os
import sys
import tomllib
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from opspec.diagnostics import Error, did_you_mean, error, read_text
from opspec.spec.model import File
from opspec.spec.registry import Registry, builtin_registry

ENTRY_POINTS = "opspec.specs"


def discover(start: Path) -> list[Path]:
    """The folders of the nearest `pyproject.toml` at or above `start`, then those of packages."""
    return list(dict.fromkeys([*project_folders(start), *package_folders()]))


def default_registry() -> Registry:
    """The built-in ops and those discovered from the working directory, read once for each."""
    try:
        return _registry_at(os.getcwd())  # noqa: PTH109 (a Path takes ten times as long)
    except FileNotFoundError:  # the working directory was removed
        return Registry(*package_folders())


@lru_cache(maxsize=16)
def _registry_at(start: str) -> Registry:
    folders = discover(Path(start))
    return Registry(*folders) if folders else builtin_registry()


def project_folders(start: Path) -> list[Path]:
    """The folders in `[tool.opspec] specs`, which are relative to their `pyproject.toml`."""
    start = start.resolve()
    places = (folder / "pyproject.toml" for folder in (start, *start.parents))
    path = next(filter(os.path.isfile, places), None)
    # A project that does not configure opspec is none of its business, even if its file is broken.
    if path is None or not _mentions(path, "opspec"):
        return []
    file = File(path, read_text(path, "E_SPEC"))
    try:
        tool = tomllib.loads(file.text).get("tool")
    except (ValueError, RecursionError) as problem:
        raise error("E_SPEC", f"{path} is not TOML: {problem}") from None

    def refuse(key: str, message: str, *helps: str) -> Error:
        span = file.locate(("tool", "opspec", key))
        return error("E_SPEC", f"in [tool.opspec] of {path}: {message}", span, *helps)

    table = tool.get("opspec", {}) if isinstance(tool, dict) else {}
    example = 'write `specs = ["ops"]`'
    if not isinstance(table, dict):
        raise refuse("specs", "it must be a table", example)
    for key in sorted(table.keys() - {"specs"}):
        raise refuse(key, f"`{key}` is not a known key", *did_you_mean(key, ["specs"]) or [example])
    names = table.get("specs", [])
    names = [names] if isinstance(names, str) else names
    if not (isinstance(names, list) and all(isinstance(name, str) for name in names)):
        raise refuse("specs", "`specs` must be a list of folders", example)
    for name in names:
        if not os.path.isdir(path.parent / name):  # noqa: PTH112 (pathlib raises for long names)
            raise refuse("specs", f"there is no folder `{name}`", "create it, or correct its name")
    return [path.parent / name for name in names]


def package_folders() -> list[Path]:
    """The folders that entry points name, as in `my_package.ops`. No package is imported."""
    if not _any_entry_point():
        return []
    from importlib.metadata import entry_points
    from importlib.util import find_spec

    folders: list[Path] = []
    for entry in entry_points(group=ENTRY_POINTS):
        package, *inner = entry.value.split(".")
        found = find_spec(package) if package.isidentifier() else None
        roots = (found and found.submodule_search_locations) or ()
        named = [folder for root in roots if (folder := Path(root, *inner)).is_dir()]
        if not named:
            owner = entry.dist.name if entry.dist else entry.name
            message = f"the entry point `{entry.value}` of {owner} does not name a folder of specs"
            raise error("E_SPEC", message, None, "name a folder in a package: `my_package.ops`")
        folders += named
    return sorted(folders)


def _any_entry_point() -> bool:
    """A quick look first, since importing `importlib.metadata` would slow every command's start."""
    for place in sys.path:
        with suppress(OSError):
            for name in os.listdir(place or "."):  # noqa: PTH208 (no Path for each package)
                if name.endswith((".dist-info", ".egg-info")) and _mentions(
                    f"{place or '.'}/{name}/entry_points.txt", f"[{ENTRY_POINTS}]"
                ):
                    return True
    return False


def _mentions(path: str | Path, word: str) -> bool:
    with suppress(OSError), open(path, "rb") as file:  # noqa: PTH123
        return word.encode() in file.read()
    return False
