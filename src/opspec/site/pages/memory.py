"""What one generation of the reference leaves to the next, so that an edit redoes only its part."""

from __future__ import annotations

import os
import re
import stat
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import Generic, Protocol, TypeVar

from attrs import define, field, frozen

from opspec.base.diagnostics import Diagnostic, Error, read_text
from opspec.plan.plan import Plan
from opspec.spec.format.helpers import helper_files
from opspec.spec.format.model.spec import Spec
from opspec.spec.registry import Registry

Texts = dict[Path, str | None]
Stamps = dict[str, tuple[int, int]]


class Page(Protocol):
    @property
    def plans(self) -> list[Plan]: ...


P = TypeVar("P", bound=Page)
T = TypeVar("T")


def stamps(places: Iterable[Path]) -> Stamps:
    """The time and size of these files, and of those in these folders. Any may be missing."""
    paths = []
    for place in map(os.path.realpath, places):
        paths.append(place)
        for parent, folders, files in os.walk(place):
            is_environment = "pyvenv.cfg" in files
            folders[:] = [] if is_environment else [f for f in folders if not _is_scratch(f)]
            paths += [f"{parent}/{file}" for file in files if not _is_scratch(file)]
    found = {}
    for path in paths:
        with suppress(OSError):
            status = os.stat(path)  # noqa: PTH116 (no Path for each file, several times a second)
            is_folder = stat.S_ISDIR(status.st_mode)
            found[path] = (0, 0) if is_folder else (status.st_mtime_ns, status.st_size)
    return found


def _is_scratch(name: str) -> bool:
    return name.startswith(".") or name.endswith("~") or name == "__pycache__"


@frozen
class _Kept(Generic[P]):
    """A page, with the texts of its own spec and of the specs that it calls."""

    page: P
    context: object
    own: Texts
    called: Texts


@define
class Shelf(Generic[P]):
    """The pages of one kind. One that can no longer be made stays as it last was."""

    kept: dict[str, _Kept[P]] = field(factory=dict)

    def pages(
        self, names: Iterable[str], make: Callable[[str], tuple[P, Spec | None]], run: Run
    ) -> dict[str, P]:
        self.kept = {
            name: kept for name in names if (kept := self._current(name, make, run)) is not None
        }
        return {name: kept.page for name, kept in self.kept.items()}

    def _current(
        self, name: str, make: Callable[[str], tuple[P, Spec | None]], run: Run
    ) -> _Kept[P] | None:
        kept = self.kept.get(name)
        is_edited = not kept or kept.context != run.context or run.differs(kept.own)
        if kept and not is_edited and (run.edited_only or not run.differs(kept.called)):
            return kept
        try:
            page, spec = make(name)
        except Error as caught:
            (run.diagnostics if is_edited else run.consequences).extend(caught.diagnostics)
            return kept
        return _Kept(page, run.context, _texts(spec) if spec else {}, run.called(page, spec))


@define
class Run:
    """One generation. Whatever in `context` changes, every page is made again.

    With `edited_only`, a page is left as it is if only an op that it calls has changed.
    """

    registry: Registry
    context: object
    edited_only: bool = False
    diagnostics: list[Diagnostic] = field(factory=list)
    consequences: list[Diagnostic] = field(factory=list)
    _on_disk: Texts = field(factory=dict)
    _of_spec: dict[Path, Texts] = field(factory=dict)

    def differs(self, texts: Texts) -> bool:
        for path in texts.keys() - self._on_disk.keys():
            self._on_disk[path] = None
            with suppress(Error):
                self._on_disk[path] = read_text(path, "E_SPEC")
        return any(self._on_disk[path] != text for path, text in texts.items())

    def called(self, page: Page, spec: Spec | None) -> Texts:
        specs = [n.instance.op.spec for plan in page.plans for n in plan.walk() if n.instance]
        # A failing example has no plan to tell what it calls.
        failing = [example.network for example in spec.examples if example.error] if spec else []
        for word in set(re.findall(r"\w+", " ".join(failing))):
            with suppress(Error):
                specs += [self.registry[word].spec] if word in self.registry else []
        texts: Texts = {}
        for path, other in {other.path: other for other in specs}.items():
            if path not in self._of_spec:
                self._of_spec[path] = _texts(other)
            texts |= self._of_spec[path]
        return texts


@define
class Results(Generic[T]):
    """The last result under each name, which stands while it is asked for with equal inputs."""

    _last: dict[str, tuple[object, T]] = field(factory=dict)

    def get(self, name: str, inputs: object, make: Callable[[], T]) -> T:
        if name not in self._last or self._last[name][0] != inputs:
            self._last[name] = inputs, make()
        return self._last[name][1]


def _texts(spec: Spec) -> Texts:
    return {file.path: file.text for file in (*spec.files, *helper_files(spec))}
