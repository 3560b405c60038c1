"""Finds spec files by name, and loads each when it is first asked for."""

from __future__ import annotations

import os
import re
import threading
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path

from attrs import evolve, frozen

from opspec.base import resources
from opspec.base.diagnostics import Error, did_you_mean, error, listing, read_text
from opspec.spec.folders import Packages, installed_packages, project_folders, spec_files
from opspec.spec.format import helpers, python
from opspec.spec.format.files import RELEASED, File, parse_toml
from opspec.spec.format.forms import ListOf, TableError, TableOf
from opspec.spec.format.loader import load, located
from opspec.spec.format.model.values import TEXT
from opspec.spec.op import Catalog, Op

_LOADING = threading.RLock()


@frozen
class Offer:
    """A spec that is not built in: in an installed package, in a named folder, or in both."""

    path: Path
    package: str = ""
    named: bool = False

    def __str__(self) -> str:
        return f"{self.path} (of {self.package})" if self.package else str(self.path)


class Registry(Catalog):
    """The built-in ops, those of installed packages, and the specs in and below `folders`.

    Any other op wins over a built-in of its name. A name that two others have is an error where
    it is used, and is not listed. A file whose name starts with `_` is a fragment for specs to
    extend, and not an op.
    """

    def __init__(self, *folders: str | os.PathLike[str]) -> None:
        self.folders = tuple(Path(folder).absolute() for folder in folders)
        packages = installed_packages()
        self._start(_offers(self.folders, packages))
        self.broken_packages = packages.broken

    def _start(self, offers: dict[str, list[Offer]]) -> None:
        self.offers = offers
        self._files: dict[Path, File] = {}
        self._held: Mapping[Path, str | None] = {}
        self._sought: set[Path] = set()
        self._ops: dict[Path, Op] = {}
        self._loading: list[str] = []

    def __getitem__(self, name: str) -> Op:
        if name not in self:
            raise KeyError(name)
        op = self.offered(self._offer(name)) if name in self.offers else builtin(name)
        if op.spec.conflicts:
            raise Error(*op.spec.conflicts)
        return op

    def __contains__(self, name: object) -> bool:
        return (name in self.offers or name in _builtin_paths()) and not str(name).startswith("_")

    def __iter__(self) -> Iterator[str]:
        names = (_builtin_paths().keys() | self.offers.keys()) - self.clashes.keys()
        return iter(sorted(name for name in names if name in self))

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def __repr__(self) -> str:
        return f"Registry({', '.join(repr(str(folder)) for folder in self.folders)})"

    def __reduce__(self) -> tuple[object, ...]:
        # The specs in use travel too, so that a pickled model opens where their folder is not.
        used = {
            name: read
            for name, offers in self.offers.items()
            if (read := [offer for offer in offers if offer.path in self._files])
        }
        return _of_offers, (used, dict(self._files))

    @property
    def clashes(self) -> dict[str, str]:
        """For each name that several specs have, a sentence that lists them."""
        return {name: _clash(offers) for name, offers in self.offers.items() if len(offers) > 1}

    def path(self, name: str) -> Path:
        return self._offer(name).path if name in self.offers else _builtin_paths()[name]

    def is_builtin(self, name: str) -> bool:
        return name in _builtin_paths() and name not in self.offers

    def replaces_builtin(self, name: str) -> bool:
        return name in _builtin_paths() and name in self.offers

    def built_in(self) -> Registry:
        return builtin_registry()

    def is_current(self) -> bool:
        """Whether no spec has been added, removed or edited since it was read."""
        try:
            read = [f for f in tuple(self._files.values()) if self._held.get(f.path) is None]
            edited = (read_text(file.path, "E_SPEC") != file.text for file in read)
            appeared = any(map(os.path.exists, self._sought - self._files.keys()))
            packages = installed_packages()
            same_offers = self.offers == _also_offering(_offers(self.folders, packages), self._held)
            same_packages = self.broken_packages == packages.broken
            return same_offers and same_packages and not appeared and not any(edited)
        except Error:
            return False

    def listed_names(self, word: str) -> dict[str, Mapping[str, tuple[str, ...]]]:
        """No spec is loaded, and none is kept: a pickled model carries those that were."""
        found, last_word = {}, re.compile(rf"""{re.escape(word)}\s*["'(]""")
        for name in self:
            with suppress(Error, TableError):  # it is reported where the op is used
                read = _folded_builtin if self.is_builtin(name) else _folded
                file, text = read(self.path(name))
                starts = [match.start() for match in last_word.finditer(text)]
                if any(text[start - 1] in "\"'." for start in starts):
                    table = parse_toml(file).get("known_as", {})
                    found[name] = TableOf(ListOf(TEXT)).read(table, ("known_as",))
        return found

    def text_of(self, file: str) -> str | None:
        found = self._files.get(Path(file))
        return found.text if found and not found.is_builtin else None

    def with_text(self, file: str, text: str) -> Registry:
        return _of_offers(self.offers, self._files | {Path(file): File(Path(file), text)})

    def with_specs(self, texts: Mapping[Path, str | None]) -> Registry:
        """With specs as an editor holds them, from any folder. `None` is for the text on disk."""
        held = {**self._held, **texts}
        unsaved = {path: File(path, text) for path, text in held.items() if text is not None}
        registry = _of_offers(_also_offering(self.offers, held), unsaved)
        registry.folders, registry.broken_packages = self.folders, self.broken_packages
        registry._held = held
        return registry

    def offered(self, offer: Offer) -> Op:
        """The op of one offer, even if another has its name or its parents disagree.

        That is how a stored plan finds it, which must open as it did.
        """
        return self._op_at(offer.path)

    def _offer(self, name: str) -> Offer:
        first, *others = self.offers[name]
        if others:
            fix = "rename or uninstall one; or choose a package's by naming its folder with --specs"
            raise error("E_SPEC", _clash([first, *others]), None, fix)
        return first

    def _op_at(self, path: Path) -> Op:
        if path not in self._ops:
            with _LOADING:
                if path not in self._ops:
                    self._ops[path] = self._load(path)
        return self._ops[path]

    def _read(self, path: Path) -> File:
        if path not in self._files:
            self._sought.add(path)
            self._files[path] = File(path, read_text(path, "E_SPEC"))
        return self._files[path]

    def _base(self, name: str, extending: File) -> File:
        """A built-in extends only built-ins, and so does a spec that extends its own name."""
        is_own_name = extending.name == name and name in _builtin_paths()
        if name in self.offers and not (extending.is_builtin or is_own_name):
            # Two packages may each have a fragment of one name.
            offers = self.offers.get(extending.path.stem, ())
            package = next((o.package for o in offers if o.path == extending.path), "")
            own = [offer for offer in self.offers[name] if offer.package == package]
            return self._read((own[0] if len(own) == 1 else self._offer(name)).path)
        if not extending.is_builtin or (extending.path == RELEASED and not is_own_name):
            released = builtin_registry()._read(RELEASED)
            if name in parse_toml(released):
                return evolve(released, table=name)
        if name not in _builtin_paths():
            helps = did_you_mean(name, [*self.offers, *_builtin_paths()])
            raise TableError(("extends",), f"there is no spec named `{name}`", *helps)
        return builtin_registry()._read(_builtin_paths()[name])

    def _load(self, path: Path) -> Op:
        spec = load(path.stem, self._read(path), self._base, self._read)
        parts = builtin_registry() if spec.has_builtin_body else self
        op = Op(spec, self, parts)
        self._loading.append(spec.name)
        try:
            # A built-in cannot lead back to another's op, so only those are followed.
            for part in sorted(python.called(spec.body or "") & parts.offers.keys()):
                if part in self._loading:
                    circle = " -> ".join([*self._loading[self._loading.index(part) :], part])
                    message = f"composites contain each other: {circle}"
                    caught = TableError(("body",), message, "build one of them from other ops")
                    raise located(caught, spec.files, spec.tree)
                if part in self:
                    self.offered(self._offer(part))
        finally:
            self._loading.pop()
        return op


def builtin(name: str) -> Op:
    """A built-in op, whatever else has its name. Every registry shares these."""
    return builtin_registry()._op_at(_builtin_paths()[name])


def registry_of(op: Op) -> Registry:
    """The registry that loaded an op, in which its examples resolve."""
    assert isinstance(op.registry, Registry)
    return op.registry


@cache
def builtin_registry() -> Registry:
    return _of_offers({}, {})


def forget_builtins() -> None:
    """Read the built-in specs afresh next time, for a server that watches them."""
    builtin_registry.cache_clear()
    _builtin_paths.cache_clear()
    _folded_builtin.cache_clear()
    helpers.builtin_file.cache_clear()


def project_registry(*folders: str | os.PathLike[str]) -> Registry:
    """The ops of `folders`, and of the project that holds the working directory."""
    return Registry(*folders, *_folders_here())


_latest: list[Registry] = []


def default_registry() -> Registry:
    """`project_registry()`. While no spec changes it is the same one, with its ops loaded."""
    for registry in _latest:
        if registry.folders == tuple(_folders_here()) and registry.is_current():
            return registry
    _latest[:] = [registry := project_registry()]
    return registry


def _folders_here() -> list[Path]:
    try:
        return project_folders(Path.cwd())
    except FileNotFoundError:  # the working directory was removed
        return []


def _of_offers(offers: dict[str, list[Offer]], files: dict[Path, File]) -> Registry:
    registry = Registry.__new__(Registry)
    registry.folders, registry.broken_packages = (), ()
    registry._start(offers)
    registry._files |= files
    return registry


@cache
def _builtin_paths() -> dict[str, Path]:
    return {path.stem: path for path in spec_files(resources.OPS)}


def _folded(path: Path) -> tuple[File, str]:
    """A spec, and its text as `listed_names` searches it."""
    file = File(path, read_text(path, "E_SPEC"))
    return file, file.text.lower().replace("_", "")


_folded_builtin = cache(_folded)  # an editor searches at each letter of an unknown op's name


def _offers(folders: tuple[Path, ...], packages: Packages) -> dict[str, list[Offer]]:
    offers: dict[str, list[Offer]] = {}
    for folder, package in packages.folders:
        for path in spec_files(folder) if folder.is_dir() else ():
            known = offers.setdefault(path.stem, [])
            if not any(_same_file(offer.path, path) for offer in known):
                known.append(Offer(path, package))
    named: dict[str, Path] = {}
    for path in [path for folder in folders for path in spec_files(folder)]:
        name = path.stem
        if not _same_file(first := named.setdefault(name, path), path):
            raise error("E_SPEC", _clash([Offer(first), Offer(path)]), None, f"rename {path}")
        if first is not path or _same_file(_builtin_paths().get(name), path):
            continue
        # Naming a package's folder, or its source, chooses that package's spec over any other's.
        packaged = offers.get(name, [])
        chosen = [offer.package for offer in packaged if _same_text(offer.path, path)]
        offers[name] = (
            [Offer(path, chosen[0], True)] if chosen else [Offer(path, "", True), *packaged]
        )
    return offers


def _also_offering(offers: dict[str, list[Offer]], paths: Iterable[Path]) -> dict[str, list[Offer]]:
    offers = dict(offers)
    for path in paths:
        known = offers.get(path.stem, [])
        if not any(offer.path == path for offer in known):
            offers[path.stem] = [*known, Offer(path, named=True)]
    return offers


def _same_file(first: Path | None, second: Path) -> bool:
    return first is second or (first is not None and first.resolve() == second.resolve())


def _same_text(first: Path, second: Path) -> bool:
    return _same_file(first, second) or read_text(first, "E_SPEC") == read_text(second, "E_SPEC")


def _clash(offers: list[Offer]) -> str:
    count = "two" if len(offers) == 2 else str(len(offers))
    return f"{count} specs are named `{offers[0].path.stem}`: {listing(offers)}"
