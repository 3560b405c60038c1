"""The pytest plugin. pytest loads it in every project, so it imports the rest only for a spec."""

from __future__ import annotations

import os
import re
from contextlib import suppress
from pathlib import Path

import pytest

_CONFIGURED = pytest.StashKey[dict[Path, bool]]()
# The table under any of TOML's spellings, but not opspec as a dependency, nor a comment.
_TABLE = rb"""(?m)^[^#\n]*(tool\W+opspec["' \t]*[].=]|\bopspec\W+specs["' \t]*=)"""


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.getgroup("opspec").addoption(
        "--opspec-thorough", action="store_true", help="generate many more cases for each op spec"
    )


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "opspec: an example or the generated cases of an op spec")


def pytest_collect_file(file_path: Path, parent: pytest.Collector) -> pytest.Collector | None:
    if file_path.suffix != ".toml" or file_path.name == "pyproject.toml":
        return None
    if not _has_specs(file_path.parent, parent.config.stash.setdefault(_CONFIGURED, {})):
        return None
    from opspec.verify.collect import collector_for

    return collector_for(file_path, parent)


def _has_specs(folder: Path, known: dict[Path, bool]) -> bool:
    """Whether the nearest `pyproject.toml` has a `[tool.opspec]`, even if it does not parse."""
    if folder not in known:
        own = folder.resolve()
        places = (each / "pyproject.toml" for each in (own, *own.parents))
        known[folder] = False
        if path := next(filter(os.path.isfile, places), None):
            with suppress(OSError):
                known[folder] = bool(re.search(_TABLE, path.read_bytes()))
    return known[folder]
