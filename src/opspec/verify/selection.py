"""Which ops the words on a command line mean."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from opspec.base import resources
from opspec.base.diagnostics import Error, did_you_mean, error
from opspec.spec.registry import Offer, Registry


def select(targets: Sequence[str], registry: Registry) -> tuple[Registry, list[str]]:
    """The ops that names, files and folders stand for, and a registry that has them all.

    With no target these are the user's ops, or the built-in ones if the user has none.
    """
    paths = {t: Path(t).resolve() for t in targets if t not in registry}
    for target, path in paths.items():
        if not path.exists():
            message = f"`{target}` is neither an op nor a file or a folder"
            raise error("E_NAME", message, None, *did_you_mean(path.stem, registry))
        if path.is_file() and path.suffix != ".toml":
            raise error("E_ARGUMENT", f"{target} is not a spec: those are .toml files")
        registry = _including(path, registry)
    if not targets:
        return registry, [n for n in registry if not registry.is_builtin(n)] or list(registry)
    names: list[str] = []
    for target in targets:
        found = _under(paths[target], registry) if target in paths else [target]
        if not found:
            raise error("E_ARGUMENT", f"{target} defines no op")
        names += found
    return registry, list(dict.fromkeys(names))


def _including(path: Path, registry: Registry) -> Registry:
    """A registry that knows the spec or the folder at `path`, which is resolved."""
    known = [folder.resolve() for folder in (resources.OPS, *registry.folders)]
    if any(path.is_relative_to(folder) for folder in known):
        return registry
    if path.is_dir():
        return Registry(*registry.folders, path)
    try:
        return Registry(*registry.folders, path.parent)
    except Error:
        # Its folder may be no spec folder at all, with unrelated TOML files whose names clash.
        if path.stem in registry.offers:
            raise
        return _WithSiblings(path, *registry.folders)


class _WithSiblings(Registry):
    def __init__(self, path: Path, *folders: Path) -> None:
        super().__init__(*folders)
        for sibling in path.parent.glob("*.toml"):
            if sibling == path or sibling.stem not in self:
                self.offers.setdefault(sibling.stem, [Offer(sibling, named=True)])


def _under(path: Path, registry: Registry) -> list[str]:
    if path.is_file() and path.name.startswith("_"):
        # A fragment is tested through the ops beside it that extend it.
        nearby = _under(path.parent, registry)
        return [n for n in nearby if any(f.path.resolve() == path for f in registry[n].spec.files)]
    return [name for name in registry if registry.path(name).resolve().is_relative_to(path)]
