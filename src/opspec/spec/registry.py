"""Finds spec files by name, and loads each when it is first asked for."""

from __future__ import annotations

import os
import re
import threading
from collections.abc import Iterator, Mapping
from functools import cache
from pathlib import Path
from typing import Any

from opspec import resources
from opspec.diagnostics import did_you_mean, error, read_text
from opspec.spec import python
from opspec.spec.forms import BadKey
from opspec.spec.loader import load, located
from opspec.spec.model import File
from opspec.spec.op import Op

_LOADING = threading.RLock()
NOT_SPECS = ("pyproject.toml", "zensical.toml", "ruff.toml")


class Registry(Mapping[str, Op]):
    """The built-in ops, plus the specs in `folders` and their subfolders.

    A file whose name starts with `_` is a fragment for others to extend, and not an op.
    """

    def __init__(self, *folders: str | os.PathLike[str]) -> None:
        self.folders = tuple(Path(folder).absolute() for folder in folders)
        self._paths = dict(_builtin_paths())
        self._files: dict[str, File] = {}
        self._ops: dict[str, Op] = {}
        self._loading: list[str] = []
        for folder in self.folders:
            _index(folder, self._paths)

    def __getitem__(self, name: str) -> Op:
        if name not in self._ops:
            if name not in self:
                raise KeyError(name)
            # Built-in ops are shared, so that every registry gains from the same cached work.
            shared = self.is_builtin(name) and self is not builtin_registry()
            with _LOADING:
                if name not in self._ops:
                    self._ops[name] = builtin_registry()[name] if shared else self._load(name)
        return self._ops[name]

    def __contains__(self, name: object) -> bool:
        return name in self._paths and not str(name).startswith("_")

    def __iter__(self) -> Iterator[str]:
        return iter(sorted(name for name in self._paths if name in self))

    def __len__(self) -> int:
        return sum(name in self for name in self._paths)

    def __repr__(self) -> str:
        return f"Registry({', '.join(repr(str(folder)) for folder in self.folders)})"

    def __reduce__(self) -> tuple[Any, ...]:
        # The specs in use travel too, so that a pickled model opens where their folder is not.
        files = {name: file for name, file in self._files.items() if not self.is_builtin(name)}
        return _with_files, (files,)

    def path(self, name: str) -> Path:
        return self._paths[name]

    def is_builtin(self, name: str) -> bool:
        return name in _builtin_paths()

    def wrapping(self, layer: str) -> str | None:
        """The built-in op whose spec speaks most of `nn.<layer>`, without loading any."""
        mention = re.compile(rf"`nn\.{re.escape(layer)}\b")
        ops = builtin_registry()
        counts = {name: len(mention.findall(ops._file(name).text)) for name in ops}
        best = max(counts, key=lambda name: (counts[name], -len(name)))
        return best if counts[best] else None

    def _file(self, name: str) -> File:
        if name not in self._paths:
            helps = did_you_mean(name, self._paths)
            raise BadKey(("extends",), f"there is no spec named `{name}`", *helps)
        if name not in self._files:
            self._files[name] = File(self._paths[name], read_text(self._paths[name], "E_SPEC"))
        return self._files[name]

    def _load(self, name: str) -> Op:
        op = Op(load(name, self._file(name), self._file), self)
        self._loading.append(name)
        try:
            for part in sorted(python.called(op.spec.body or "") & self._paths.keys()):
                if part in self._loading:
                    circle = " -> ".join([*self._loading[self._loading.index(part) :], part])
                    message = f"composites contain each other: {circle}"
                    problem = BadKey(("body",), message, "build one of them from other ops")
                    raise located(problem, op.spec.files)
                if not self.is_builtin(part):  # a built-in cannot lead back to a user's op
                    self.get(part)
        finally:
            self._loading.pop()
        return op


@cache
def builtin_registry() -> Registry:
    return Registry()


def forget_builtins() -> None:
    """Read the built-in specs afresh next time, for a server that watches them."""
    builtin_registry.cache_clear()
    _builtin_paths.cache_clear()


def _with_files(files: dict[str, File]) -> Registry:
    registry = Registry()
    registry._files |= files
    registry._paths |= {name: file.path for name, file in files.items()}
    return registry


@cache
def _builtin_paths() -> dict[str, Path]:
    paths: dict[str, Path] = {}
    _index(resources.OPS, paths)
    return paths


def _index(folder: Path, paths: dict[str, Path]) -> None:
    if not folder.is_dir():
        reason = "is a file: name its folder" if folder.exists() else "does not exist"
        raise error("E_SPEC", f"the spec folder {folder} {reason}")
    for parent, folders, files in os.walk(folder):
        if "pyvenv.cfg" in files:
            folders.clear()
            continue
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        for file in sorted(files):
            if file.endswith(".toml") and file not in NOT_SPECS and not file.startswith("."):
                name, path = file.removesuffix(".toml"), Path(parent, file)
                first = paths.setdefault(name, path)
                if first is not path and first.resolve() != path.resolve():
                    message = f"two specs are named `{name}`: {first} and {path}"
                    raise error("E_SPEC", message, None, f"rename {path}")
