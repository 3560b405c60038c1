"""Downloads wheels for the browser's Python. pip does it, so that all of its settings hold."""

from __future__ import annotations

import os
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

_TARGET = ("--python-version", "3.14", "--only-binary", ":all:", "--no-deps")
_PATIENCE = ("--retries", "1", "--timeout", "15", "--no-input", "--disable-pip-version-check")


def download(files: Sequence[str]) -> dict[str, bytes]:
    """Wheels by their file names. Raises `OSError`, with a text that is fit to publish."""
    names = [file.removesuffix(".whl").split("-") for file in files]
    platforms = sorted({f"--platform={parts[-1]}" for parts in names})
    wanted = [f"{name}=={version}" for name, version, *_ in names]
    # Constraints and hashes are for the packages of this Python, and not for the browser's.
    own = os.environ | {"PIP_CONSTRAINT": os.devnull, "PIP_REQUIRE_HASHES": "0"}
    with tempfile.TemporaryDirectory() as folder:
        options = [*_TARGET, *_PATIENCE, *platforms, "--dest", folder]
        command = [sys.executable, "-m", "pip", "download", *options, *wanted]
        subprocess.run(command, env=own, stdin=subprocess.DEVNULL, capture_output=True)
        paths = [Path(folder, file) for file in files]
        if not all(map(Path.is_file, paths)):
            raise ConnectionError("pip could not download them")
        return {path.name: path.read_bytes() for path in paths}
