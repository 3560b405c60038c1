"""The one call that a build makes."""

from __future__ import annotations

import json
import logging
import os
from collections.abc import Iterable
from functools import cache

from attrs import asdict

from opspec import api
from opspec.base import resources
from opspec.base.diagnostics import Error
from opspec.base.dtypes import PLAN_DTYPES
from opspec.site.playground.bundle import bundle
from opspec.site.playground.packages import NpmPackage, Wheel, pinned, site_files
from opspec.site.render import Templates
from opspec.spec.format.model.spec import Spec
from opspec.spec.registry import Registry

FOLDER = "playground"
SWITCH = "OPSPEC_PLAYGROUND"
_LOADER = "loader.js"


def playground_files(
    registry: Registry, templates: Templates, specs: Iterable[Spec]
) -> tuple[str, dict[str, str | bytes]]:
    """The script that every page needs, and the files by their paths under reference/.

    Without the packages there is only a page, and it and the script say why.
    """
    is_off = os.environ.get(SWITCH, "").lower() in ("off", "0", "no", "false")
    packages, off = ({}, f"the site was built with {SWITCH}=off") if is_off else _packages()
    settings = json.dumps({"off": off} if off else _places())
    loader = templates.read(f"{FOLDER}/{_LOADER}").replace("{/* settings */}", settings)
    page = {f"{FOLDER}.md": templates.render(f"{FOLDER}/page.md.jinja", off=off)}
    if off:
        return loader, {**page}
    shipped = (resources.TEMPLATES / FOLDER).iterdir()
    assets = sorted({path.name for path in shipped if path.suffix in (".js", ".css")} - {_LOADER})
    files: dict[str, str | bytes] = {
        **{name: templates.read(f"{FOLDER}/{name}") for name in assets},
        **packages,
        "opspec.json": json.dumps(asdict(bundle(registry, specs, templates.folders[:-1]))),
        "examples.json": json.dumps(_examples(templates)),
    }
    return loader, page | {f"{FOLDER}/{name}": data for name, data in files.items()}


@cache  # a server builds many times, and must not wait for a registry each time
def _packages() -> tuple[dict[str, bytes], str]:
    """The packages' files, or why there are none."""
    try:
        return site_files(pinned()), ""
    except Error as caught:
        reason = caught.diagnostics[0].message
        # Not mkdocs' own log, in which a warning stops a strict build.
        logging.getLogger("opspec").warning("The playground is off: %s.", reason)
        return {}, reason


def _places() -> dict[str, object]:
    packages = pinned()
    scripts = [package for package in packages if isinstance(package, NpmPackage)]
    return {
        "imports": {f"{p.name}/": p.place for p in scripts if not p.module}
        | {p.name: p.place + p.module for p in scripts if p.module},
        "wheels": {p.imports: p.place for p in packages if isinstance(p, Wheel)},
    }


def _examples(templates: Templates) -> dict[str, object]:
    return {
        "network": templates.read(f"{FOLDER}/start.opnet"),
        "spec": templates.read(f"{FOLDER}/start.toml"),
        "zoo": {name: api.zoo(name).read_text(encoding="utf-8") for name in api.zoo_names()},
        "dtypes": list(PLAN_DTYPES),
    }
