"""Spec files as pytest nodes."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pytest

from opspec.base.diagnostics import Error
from opspec.spec.folders import project_folders
from opspec.spec.registry import Registry
from opspec.verify.checks.code import code_diagnostics
from opspec.verify.failure import Failure
from opspec.verify.suite import OpTest, op_tests

_REGISTRIES = pytest.StashKey[dict[tuple[Path, ...], Registry]]()


def collector_for(path: Path, parent: pytest.Collector) -> pytest.Collector | None:
    """A collector if `path` is an op in one of the spec folders of the project that holds it."""
    registries = parent.config.stash.setdefault(_REGISTRIES, {})
    try:
        folders = tuple(project_folders(path.parent))
        if not any(path.resolve().is_relative_to(folder.resolve()) for folder in folders):
            return None
        if folders not in registries:
            registries[folders] = Registry(*folders)
    except Error as caught:
        raise pytest.Collector.CollectError(str(caught)) from None
    registry = registries[folders]
    if path.stem not in registry or not registry.path(path.stem).samefile(path):
        return None
    return SpecFile.from_parent(parent, path=path, registry=registry)


class SpecFile(pytest.File):
    def __init__(self, *, registry: Registry, **options: Any) -> None:
        super().__init__(**options)
        self.registry = registry

    def collect(self) -> Iterator[pytest.Item]:
        try:
            op = self.registry[self.path.stem]
        except Error as caught:
            raise self.CollectError(str(caught)) from None
        if found := code_diagnostics(op):
            yield CodeItem.from_parent(self, name="code", error=Error(*found))
        for test in op_tests(op, op.spec.examples):
            yield SpecItem.from_parent(self, name=test.name, test=test)


class CodeItem(pytest.Item):
    """Reports the mistakes in a spec's Python."""

    def __init__(self, *, error: Error, **options: Any) -> None:
        super().__init__(**options)
        self.error = error
        self.add_marker("opspec")

    def runtest(self) -> None:
        pytest.fail(str(self.error), pytrace=False)


class SpecItem(pytest.Item):
    def __init__(self, *, test: OpTest, **options: Any) -> None:
        super().__init__(**options)
        self.test = test
        self.add_marker("opspec")

    def runtest(self) -> None:
        outcome = self.test.run(self.config.getoption("opspec_thorough"))
        if outcome.failure:
            raise outcome.failure
        if outcome.skipped:
            pytest.skip(f"passed, but {'; '.join(sorted(outcome.skipped))}")

    def repr_failure(self, excinfo: pytest.ExceptionInfo[BaseException], style: Any = None) -> Any:
        if isinstance(excinfo.value, Failure | Error):
            return str(excinfo.value)
        return super().repr_failure(excinfo, style)

    def reportinfo(self) -> tuple[Path, int, str]:
        op, index = self.test.op, self.test.index
        span = None if index is None else op.spec.files[0].locate(("examples", index))
        return self.path, span.line - 1 if span else 0, f"{op.name} {self.name}"
