"""Starts a new spec."""

from __future__ import annotations

import json
import keyword
import re
from contextlib import suppress
from pathlib import Path

import jinja2

from opspec.base import resources
from opspec.base.diagnostics import error
from opspec.frontend.calls.options import INITIALIZERS
from opspec.frontend.constants import FUNCTIONS
from opspec.spec.folders import NOT_SPECS
from opspec.spec.format.schema import json_schema
from opspec.spec.registry import Registry

SCHEMA_FILE = "spec.schema.json"
_TEMPLATE = resources.TEMPLATES / "new_spec.toml.jinja"


def schema_text() -> str:
    return json.dumps(json_schema(), indent=2)


def create(name: str, folder: Path, registry: Registry) -> Path:
    """Write `folder/name.toml`, and the schema beside it if there is none. Nothing is replaced."""
    if not re.fullmatch(r"[A-Za-z]\w{0,99}", name, re.ASCII) or keyword.iskeyword(name):
        help_text = "start with a letter, and use letters, digits and `_`, as in `my_layer`"
        raise error("E_NAME", f"`{name[:100]}` cannot name an op", None, help_text)
    if name in FUNCTIONS or name in INITIALIZERS or f"{name}.toml" in NOT_SPECS:
        message = f"`{name}` cannot name an op: the name means something else already"
        raise error("E_NAME", message, None, "choose another name")
    is_users = not folder.resolve().is_relative_to(resources.OPS.resolve())
    if name in registry and not (is_users and registry.is_builtin(name)):
        message = f"there is already an op named `{name}`: {registry.path(name)}"
        raise error("E_NAME", message, None, "choose another name")
    template = jinja2.Template(_TEMPLATE.read_text("utf-8"), keep_trailing_newline=True)
    text = template.render(name=name, schema=SCHEMA_FILE if is_users else None)
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / f"{name}.toml"
    _write_new(path, text)
    if is_users:
        with suppress(FileExistsError):
            _write_new(folder / SCHEMA_FILE, schema_text() + "\n")
    return path


def _write_new(path: Path, text: str) -> None:
    file = path.open("x", encoding="utf-8")
    try:
        with file:
            file.write(text)
    except BaseException:
        path.unlink()
        raise
