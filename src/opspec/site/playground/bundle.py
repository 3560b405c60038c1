"""The files that the browser's Python gets: this package, its specs, and the site's own."""

from __future__ import annotations

import os
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from attrs import frozen

from opspec.base import resources
from opspec.base.diagnostics import Error, read_text
from opspec.site.playground.packages import PINS
from opspec.spec.folders import ENTRY_POINTS, installed_packages
from opspec.spec.format.model.spec import Spec
from opspec.spec.registry import Registry

_PACKAGE = Path(resources.__file__).parents[1]


@frozen
class Bundle:
    """Texts by their paths under one folder on the import path. The others name folders there."""

    files: dict[str, str]
    specs: list[str]
    templates: list[str]


def bundle(registry: Registry, specs: Iterable[Spec], templates: Sequence[Path]) -> Bundle:
    """`templates` are the site's overrides. No path of the building machine goes in."""
    files = _texts("opspec", _PACKAGE, "*.py", PINS.name)
    files |= _texts("opspec/data/specs", resources.OPS.parent, "*.toml", "*.py", "*.opnet")
    files |= _texts("opspec/data/templates", resources.TEMPLATES, "*.jinja")
    overrides = []
    for number, folder in enumerate(templates):
        if found := _texts(f"templates-{number}", folder, "*.jinja"):
            files |= found
            overrides.append(f"templates-{number}")

    # Of a user's Python, only what the specs import is published.
    helpers = {spec.path: [file.path for file in spec.own_helper_files] for spec in specs}
    offered = [offer.path for offers in registry.offers.values() for offer in offers]
    needs = {_plain(path): [*map(_plain, helpers.get(path, ()))] for path in offered}
    # An installed package stays one, so that its names take the same precedence.
    for number, (folder, owner) in enumerate(installed_packages().folders):
        home, found = _own(name := f"installed_{number}", _plain(folder), needs)
        entry_points = f"[{ENTRY_POINTS}]\nops = {home.replace('/', '.')}\n"
        files[f"{name}-0.dist-info/METADATA"] = f"Name: {owner}\nVersion: 0\n"
        files[f"{name}-0.dist-info/entry_points.txt"] = entry_points
        files |= found
    homes = []
    for number, folder in enumerate(registry.folders):
        home, found = _own(f"specs-{number}", _plain(folder), needs)
        files |= found
        homes += [home] if found else []
    return Bundle(files, homes, overrides)


def _own(place: str, folder: Path, needs: dict[Path, list[Path]]) -> tuple[str, dict[str, str]]:
    """Where a folder of specs comes to lie, and its files, of which helpers may be above it."""
    paths = {p for spec in needs if spec.is_relative_to(folder) for p in (spec, *needs[spec])}
    top = os.path.commonpath([folder, *paths])
    files = {}
    for path in sorted(paths):
        with suppress(Error):  # a file that cannot be read is reported by its op's page
            files[Path(place, path.relative_to(top)).as_posix()] = read_text(path, "E_SPEC")
    return Path(place, folder.relative_to(top)).as_posix(), files


def _plain(path: Path) -> Path:
    """Without `..`, as the paths of helper files are."""
    return Path(os.path.normpath(path))


def _texts(place: str, folder: Path, *patterns: str) -> dict[str, str]:
    paths = sorted(path for pattern in patterns for path in folder.rglob(pattern))
    return {f"{place}/{p.relative_to(folder).as_posix()}": read_text(p, "E_SPEC") for p in paths}
