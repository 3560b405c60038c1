"""The pytest plugin. pytest loads it in every project, so it imports the rest only for a spec."""

from __future__ import annotations

from pathlib import Path

import pytest


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.getgroup("opspec").addoption(
        "--opspec-thorough", action="store_true", help="generate many more cases for each op spec"
    )


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "opspec: an example or the generated cases of an op spec")


def pytest_collect_file(file_path: Path, parent: pytest.Collector) -> pytest.Collector | None:
    if file_path.suffix != ".toml" or file_path.name == "pyproject.toml":
        return None
    from opspec.verify.collect import collector_for

    return collector_for(file_path, parent)
