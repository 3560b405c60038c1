"""The `-o FILE` of a command: its format, and what it may not replace."""

from __future__ import annotations

import argparse
import io
import os
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from opspec.base import resources
from opspec.base.diagnostics import error, listing
from opspec.base.files import is_stream, replacing, require_writable
from opspec.cli.common import emit, network_path, plan_from, registry_from
from opspec.frontend.imports.library import Library
from opspec.plan.sidecar import sidecar_of

if TYPE_CHECKING:
    from opspec.plan.plan import Plan

# These promise a kind of content, so no `--format` may put another kind in them.
_TAKEN_SUFFIXES = {
    *(".csv", ".json", ".markdown", ".md", ".mermaid", ".mmd", ".svg"),
    *(".bmp", ".dot", ".eps", ".gif", ".gv", ".jpeg", ".jpg", ".png", ".svgz", ".tiff", ".webp"),
    *(".docx", ".gz", ".ipynb", ".pdf", ".py", ".tex", ".tsv", ".xls", ".xlsx", ".zip"),
    *(".bin", ".ckpt", ".hndl", ".onnx", ".opnet", ".pt", ".pth", ".safetensors", ".toml"),
}


def add_output_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-o", "--output", metavar="FILE", help="write to a file, not the terminal")


def prepare_report(args: argparse.Namespace, formats: Mapping[str, str], default: str) -> None:
    """Check `args.output`, and settle `args.format`. `formats` has the format of each suffix."""
    if args.output not in (None, "-"):
        protect(args.output, files_read(args))
        args.format = _format_of(Path(args.output), args.format, formats)
    args.format = args.format or default


def plan_for_output(args: argparse.Namespace, output: str | None) -> Plan:
    """The network's plan. Only that tells which files it imports, so they are protected here."""
    plan = plan_from(args.network, args)
    if output is not None and output != "-":
        protect(output, filter(None, map(Library(plan.request.file).path, plan.imports)))
    return plan


def write_report(text: str, args: argparse.Namespace) -> None:
    """A file is UTF-8, and so is a document that is redirected. Plain text follows the locale."""
    if args.output not in (None, "-"):
        with replacing(args.output) as scratch:
            scratch.write_text(text + "\n", encoding="utf-8", errors="backslashreplace")
        return
    if args.format != "text" and isinstance(sys.stdout, io.TextIOWrapper):
        encoding = sys.stdout.encoding if sys.stdout.isatty() else "utf-8"
        sys.stdout.reconfigure(encoding=encoding, errors=sys.stdout.errors)
    emit(text)


def protect(output: str, inputs: Iterable[Path | int]) -> None:
    """Refuse an output that is read-only, or is one of the input files under any name."""
    if not output:
        raise error("E_ARGUMENT", "the output's name is empty")
    if Path(output).is_file() and any(same_file(output, each) for each in inputs):
        message = f"the output would replace {output}, which it is made from"
        raise error("E_ARGUMENT", message, None, "give -o another name")
    require_writable(output)


def same_file(path: str, other: Path | int) -> bool:
    """`other` is a path or an open descriptor."""
    with suppress(OSError):
        return os.path.samefile(path, other)  # noqa: PTH121 (a Path cannot be a descriptor)
    return False


def files_read(args: argparse.Namespace) -> Iterator[Path | int]:
    """The network, its sidecar, and all that says which ops there are."""
    if args.network == "-":
        yield 0
    else:
        yield (network := network_path(args.network))
        yield from network.glob("*") if network.is_dir() else ()  # a checkpoint's files
        if sidecar := sidecar_of(network):
            yield sidecar
    yield from (folder / "pyproject.toml" for folder in (Path.cwd(), *Path.cwd().parents))
    yield from (offer.path for offers in registry_from(args).offers.values() for offer in offers)
    yield from resources.OPS.rglob("*.toml")


def _format_of(path: Path, given: str | None, formats: Mapping[str, str]) -> str | None:
    suffix = path.suffix.lower()
    implied = formats.get(suffix)
    if implied and given in (None, implied):
        return implied
    if suffix not in _TAKEN_SUFFIXES and (given or not suffix or is_stream(path)):
        return given
    if given:
        fitting = listing([each for each in formats if formats[each] == given], "or")
        message = f"--format {given} does not fit the suffix of {path}"
        raise error("E_ARGUMENT", message, None, f"end the name in {fitting}")
    helps = [f"end the name in {listing(formats, 'or')}"]
    if suffix not in _TAKEN_SUFFIXES:
        helps.append("or keep the name, and pass --format")
    raise error("E_ARGUMENT", f"cannot write {path}: no format has that suffix", None, *helps)
