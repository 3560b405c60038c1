"""Finds spec files: in a folder, in the folders of a project, and in installed packages."""

from __future__ import annotations

import os
import sys
import tomllib
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from attrs import frozen

from opspec.base.diagnostics import Error, did_you_mean, error, read_text
from opspec.spec.format.files import File, parse_toml

ENTRY_POINTS = "opspec.specs"
NOT_SPECS = ("pyproject.toml", "zensical.toml", "ruff.toml")


@frozen
class Packages:
    """Each folder that an entry point names, with its package; and why any names none."""

    folders: tuple[tuple[Path, str], ...] = ()
    broken: tuple[str, ...] = ()


def spec_files(folder: Path) -> list[Path]:
    """The specs and fragments in a folder and below it."""
    if not folder.is_dir():
        reason = "is a file: name its folder" if folder.exists() else "does not exist"
        raise error("E_SPEC", f"the spec folder {folder} {reason}")
    found: list[Path] = []
    for parent, folders, files in os.walk(folder):
        if "pyvenv.cfg" in files:
            folders.clear()
            continue
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        found += [
            Path(parent, file)
            for file in sorted(files)
            if file.endswith(".toml") and file not in NOT_SPECS and not file.startswith(".")
        ]
    return found


def project_folders(start: Path, missing_ok: bool = False) -> list[Path]:
    """The folders in `[tool.opspec] specs`, which are relative to their `pyproject.toml`."""
    path = _project_file(start)
    # A project that does not configure opspec is none of its business, even if its file is broken.
    if path is None or not _mentions(path, "opspec"):
        return []
    file = File(path, read_text(path, "E_SPEC"))
    tool = parse_toml(file).get("tool")

    def refuse(key: str, message: str, *helps: str) -> Error:
        span = file.locate(("tool", "opspec", key))
        return error("E_SPEC", f"in [tool.opspec] of {path}: {message}", span, *helps)

    table = tool.get("opspec", {}) if isinstance(tool, dict) else {}
    example = 'write `specs = ["ops"]`'
    if not isinstance(table, dict):
        raise refuse("specs", "it must be a table", example)
    if key := min(table.keys() - {"specs"}, default=None):
        raise refuse(key, f"`{key}` is not a known key", *did_you_mean(key, ["specs"]) or [example])
    names = table.get("specs", [])
    names = [names] if isinstance(names, str) else names
    if not (isinstance(names, list) and all(isinstance(name, str) for name in names)):
        raise refuse("specs", "`specs` must be a list of folders", example)
    # Not pathlib's test, which raises for a name that is too long.
    missing = [name for name in names if not os.path.isdir(path.parent / name)]  # noqa: PTH112
    if missing and not missing_ok:
        message = f"there is no folder `{missing[0]}`"
        raise refuse("specs", message, "create it, or correct its name")
    return [path.parent / name for name in names]


def project_name(start: Path) -> str:
    """The name in the nearest `pyproject.toml`, if it gives one."""
    with suppress(Error, ValueError, LookupError, TypeError):
        if path := _project_file(start):
            return str(tomllib.loads(read_text(path, "E_SPEC"))["project"]["name"])
    return ""


def installed_packages() -> Packages:
    """What the entry points name, as in `my_package.ops`. No package is imported."""
    return _packages(tuple([(place, _changed_at(place or ".")) for place in sys.path]))


@lru_cache(maxsize=1)
def _packages(places: tuple[tuple[str, int], ...]) -> Packages:
    """Installing a package changes its folder's time, and so the key."""
    # A quick look first, since importing `importlib.metadata` would slow every command's start.
    if not any(_has_entry_point(place or ".") for place, _ in places):
        return Packages()
    from importlib.metadata import entry_points
    from importlib.util import find_spec

    folders, broken = [], []
    for entry in entry_points(group=ENTRY_POINTS):
        owner = entry.dist.name if entry.dist else entry.name
        package, *inner = entry.value.split(".")
        found = find_spec(package) if package.isidentifier() else None
        roots = (found and found.submodule_search_locations) or ()
        named = [(folder, owner) for root in roots if (folder := Path(root, *inner)).is_dir()]
        folders += named
        if not named:
            broken.append(
                f"the entry point `{entry.value}` of {owner} does not name a folder of specs, "
                "as `my_package.ops` would"
            )
    return Packages(tuple(sorted(set(folders))), tuple(broken))


def _project_file(start: Path) -> Path | None:
    """Every resolve looks, so this spares itself a Path for each folder on the way up."""
    folder, below = os.path.realpath(start), ""
    while folder != below:
        if os.path.isfile(place := os.path.join(folder, "pyproject.toml")):  # noqa: PTH113, PTH118
            return Path(place)
        folder, below = os.path.dirname(folder), folder  # noqa: PTH120
    return None


def _changed_at(place: str) -> int:
    try:
        return os.stat(place).st_mtime_ns  # noqa: PTH116 (no Path for each place)
    except OSError:
        return 0


def _has_entry_point(place: str) -> bool:
    with suppress(OSError):
        return any(
            _mentions(f"{place}/{name}/entry_points.txt", f"[{ENTRY_POINTS}]")
            for name in os.listdir(place)  # noqa: PTH208 (no Path for each package)
            if name.endswith((".dist-info", ".egg-info"))
        )
    return False


def _mentions(path: str | Path, word: str) -> bool:
    with suppress(OSError), open(path, "rb") as file:  # noqa: PTH123
        return word.encode() in file.read()
    return False
