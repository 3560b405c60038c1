"""Reads spec files. Nothing outside this folder sees a TOML dict."""

from __future__ import annotations

from collections.abc import Sequence

from attrs import evolve

from opspec.base.diagnostics import Error, error
from opspec.spec.format.files import File, Tree, locate, origin
from opspec.spec.format.files import parse_toml as parse_toml
from opspec.spec.format.forms import Record, TableError, keys_of
from opspec.spec.format.helpers import Read, own_files
from opspec.spec.format.inheritance import Find, Merger, values
from opspec.spec.format.model.spec import Spec, Upgrade


def load(name: str, file: File, find: Find, read: Read) -> Spec:
    """The spec in `file`, with the keys of its parents and groups."""
    merger = Merger(find)
    try:
        merged = merger.merged(file)
    except TableError as caught:
        raise located(caught, merger.chain[-1:]) from None
    tree, files = merged.tree, merged.files
    conflicts = tuple(dict.fromkeys(conflict.diagnostic(file) for conflict in merged.conflicts))
    body = origin(tree, ("body",))
    try:
        spec = Record(Spec).read(
            values(tree),
            (),
            name=name,
            files=files,
            tree=tree,
            conflicts=conflicts,
            has_builtin_body=body is not None and _is_builtin_body(body[0], files),
        )
    except TableError as caught:
        raise Error(*conflicts, *located(caught, files, tree).diagnostics) from None
    if spec.upgrades:
        spec = evolve(spec, upgrades=tuple(_owned(spec, n) for n in range(len(spec.upgrades))))
    return spec if file.is_builtin else evolve(spec, own_helper_files=own_files(spec, read))


def located(caught: TableError, files: Sequence[File], tree: Tree | None = None) -> Error:
    """The error for a bad key, on that key's line."""
    key, helps = caught.key, caught.helps
    last = next((part for part in reversed(key) if isinstance(part, str)), "")
    if len(key) > 1 and last in keys_of(Spec) and "not a known key" in str(caught):
        helps = (f"move `{last}` above the first [table]: TOML reads it as part of that table",)
    dotted = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in key)[1:]
    message = f"{files[0].path.name}: `{dotted}`: {caught}"
    return error(caught.code, message, caught.span or locate(key, files, tree or {}), *helps)


def _is_builtin_body(owner: File, files: Sequence[File]) -> bool:
    body = parse_toml(owner).get("body")
    return any(file.is_builtin and parse_toml(file).get("body") == body for file in files)


def _owned(spec: Spec, index: int) -> Upgrade:
    """An upgrade that knows the file that it is from."""
    own = spec.files[0]
    file = spec.origin(("upgrades", index))[0]
    counts = file == own or "version" not in parse_toml(own)
    return evolve(spec.upgrades[index], owner=file.name, counts=counts)
