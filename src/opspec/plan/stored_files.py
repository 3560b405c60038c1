"""Tells the files that hold a plan from those that hold a network's text."""

from __future__ import annotations

from pathlib import Path

READERS = {".json": "plan_from_json", ".safetensors": "load"}  # the public function for each
STORED_SUFFIXES = tuple(READERS)


def is_stored(path: Path) -> bool:
    """Whether it is a plan's JSON or a saved model."""
    return path.suffix == ".json" or is_saved_model(path)


def is_saved_model(path: Path) -> bool:
    """By its suffix, or by the length that starts its header: no text has zero bytes."""
    return path.suffix == ".safetensors" or first_bytes(path)[4:] == b"\0\0\0\0{"


def first_bytes(path: Path) -> bytes:
    if not path.is_file():
        return b""
    with path.open("rb") as file:
        return file.read(9)
