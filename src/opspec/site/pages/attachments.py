"""The pictures and other files that a description links to, beside its spec."""

from __future__ import annotations

import hashlib
import mimetypes
import os
import re
from pathlib import Path
from urllib.parse import unquote

from opspec.spec.format.model.spec import Spec

FOLDER = "files"
_CODE_OR_ADDRESS = re.compile(
    r"""(?P<ticks>`+)(?s:.+?)(?P=ticks)
    | (?P<before>\]\(\s*|^\ {0,3}\[[^\]\n]+\]:\s*|\b(?:src|href)=)
      (?: (?P<open>[<"'])(?P<quoted>[^<>"'\n\#]+) | (?P<bare>[^\s<>()"'\#]+) )""",
    re.VERBOSE | re.MULTILINE,
)


def attached(spec: Spec, description: str) -> tuple[str, dict[str, Path]]:
    """The description with the files' addresses in the site, and the file for each address."""
    files: dict[str, Path] = {}

    def moved(found: re.Match[str]) -> str:
        path = None if found["ticks"] else _beside(spec, unquote(found["quoted"] or found["bare"]))
        if path is None:
            return found[0]
        # Two folders may each have a file of one name.
        mark = hashlib.sha256(path.read_bytes()).hexdigest()[:8]
        address = f"{FOLDER}/{mark}-{re.sub(r'[^A-Za-z0-9_.-]', '-', path.name)}"
        files[address] = path
        return f"{found['before']}{found['open'] or ''}{address}"

    return _CODE_OR_ADDRESS.sub(moved, description), files


def _beside(spec: Spec, address: str) -> Path | None:
    """Only a picture may lie outside the spec's folder, so that a link publishes nothing else."""
    if address.startswith("/") or address.endswith(".md") or "\0" in address:
        return None
    for file in spec.files:
        folder = file.path.parent.resolve()
        # Not pathlib's test, which raises for a name that is too long.
        if os.path.isfile(folder / address):  # noqa: PTH113
            path = (folder / address).resolve()
            is_picture = (mimetypes.guess_type(path)[0] or "").startswith("image/")
            if is_picture or path.is_relative_to(folder):
                return path
    return None
