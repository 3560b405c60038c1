"""Keeps a folder of generated files up to date, and never touches a file that is someone else's."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from opspec.base.diagnostics import error, short_listing
from opspec.base.files import replacing, require_writable

MANIFEST = ".opspec-files.json"
_BEING_WRITTEN = "unfinished"


def written_files(folder: Path) -> dict[str, str]:
    """The digests of the files that `write_files` put in `folder` and nobody has changed since."""
    try:
        listed = dict(json.loads((folder / MANIFEST).read_bytes()))
    except (OSError, ValueError, TypeError):
        return {}
    # Names come from the folder itself, so a damaged list cannot point outside it.
    paths = {path.relative_to(folder).as_posix(): path for path in folder.rglob("*")}
    digests = {
        name: _digest(path.read_bytes())
        for name, path in paths.items()
        if name in listed and path.is_file() and not path.is_symlink()
    }
    return {
        name: found for name, found in digests.items() if listed[name] in (found, _BEING_WRITTEN)
    }


def write_files(folder: Path, files: Mapping[str, str | bytes], overwrite: bool = False) -> None:
    """Write the files that differ, and remove those that an earlier call wrote and this lacks."""
    contents = {name: v.encode() if isinstance(v, str) else v for name, v in files.items()}
    wanted = {name: _digest(data) for name, data in contents.items()}
    ours = written_files(folder)
    changed = [name for name in wanted if ours.get(name) != wanted[name]]
    theirs = [
        path
        for name in changed
        if name not in ours and ((path := folder / name).exists() or path.is_symlink())
        if not (path.is_file() and path.read_bytes() == contents[name])
    ]
    if theirs and not overwrite:
        named = short_listing(theirs, 3)
        message = f"will not replace {named}: changed, or not written by `opspec docs`"
        help_text = "move or delete what is in the way; to change a page, override its template"
        raise error("E_ARGUMENT", message, None, help_text)
    for name in [*changed, *ours.keys() - wanted.keys()]:
        require_writable(folder / name)
    folder.mkdir(parents=True, exist_ok=True)
    # Listed first, so that a file left half written by a crash is still known to be ours.
    _record(folder, ours | dict.fromkeys(changed, _BEING_WRITTEN))
    for name in changed:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(contents[name])
    for name in ours.keys() - wanted.keys():
        (folder / name).unlink()
        with suppress(OSError):
            (folder / name).parent.rmdir()
    _record(folder, wanted)


def _record(folder: Path, digests: Mapping[str, str]) -> None:
    with replacing(folder / MANIFEST) as scratch:
        scratch.write_text(json.dumps(digests, indent=0, sort_keys=True), encoding="utf-8")


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()
