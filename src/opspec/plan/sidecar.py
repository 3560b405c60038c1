"""A network file with no contract line takes its contract from the JSON file beside it."""

from __future__ import annotations

import json
import os
from pathlib import Path
from typing import Any

from attrs import evolve

from opspec.base.diagnostics import MAX_TEXT_BYTES, Error, error, read_text
from opspec.frontend.source import Source
from opspec.plan.request import make_request, read_source

_DEFAULT_DTYPE = "float32"
_EXAMPLE = 'write {"input_shape": ["B", 1, 28, 28], "output_shape": ["B", 10]}'


def read_network(network: str | os.PathLike[str]) -> tuple[Source, str]:
    """A network's source, with its sidecar's contract if it needs one, and its default dtype."""
    source = read_source(network)
    if source.contract or isinstance(network, str):
        return source, _DEFAULT_DTYPE
    return source, with_sidecar(source, Path(network)) or _DEFAULT_DTYPE


def with_sidecar(source: Source, network: Path) -> str | None:
    """Give a source the contract of its file's sidecar. Its dtype, or `None` if there is none."""
    if not (path := sidecar_of(network)):
        return None
    stated = _read(path)
    try:
        request = make_request(
            source,
            input_shape=stated["input_shape"],
            output_shape=stated.get("output_shape"),
            input_dtype=stated.get("input_dtype"),
            dtype=stated.get("dtype") or _DEFAULT_DTYPE,
        )
    except Error as caught:
        found = [
            each if each.span else evolve(each, message=f"in {path}: {each.message}")
            for each in caught.diagnostics
        ]
        raise Error(*found) from None
    source.contract = request.shape
    return request.dtype


def sidecar_of(network: Path) -> Path | None:
    """The JSON file of the same name, unless it is about something else, as a report is."""
    path = network.parent / f"{network.stem}.json"
    if path == network or not os.path.isfile(path):  # noqa: PTH113 (pathlib raises for long names)
        return None
    try:
        with path.open("rb") as file:
            # Without its zero bytes UTF-16 is found too, and can be refused as such.
            text = file.read(MAX_TEXT_BYTES).replace(b"\0", b"")
    except OSError as caught:
        raise error("E_SYNTAX", f"cannot read {path}: {caught.strerror}") from None
    return path if b"input_shape" in text or b"output_shape" in text else None


def _read(path: Path) -> dict[str, Any]:
    try:
        stated = json.loads(read_text(path, "E_SYNTAX"))
    except (ValueError, RecursionError) as caught:
        raise error("E_SYNTAX", f"{path} is not JSON: {caught}", None, _EXAMPLE) from None
    if not (isinstance(stated, dict) and stated.get("input_shape")):
        raise error("E_SYNTAX", f"{path} has no `input_shape`", None, _EXAMPLE)
    return stated
