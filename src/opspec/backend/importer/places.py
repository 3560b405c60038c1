"""Points diagnostics at the user's own code."""

from __future__ import annotations

import inspect
import linecache
import re
import traceback
from collections.abc import Iterable
from pathlib import Path

import torch

from opspec.backend.importer.rules.proposal import DeclinedError
from opspec.base import resources
from opspec.base.diagnostics import Diagnostic, Error, Span

CODE = "E_IMPORT"
_OURS = (str(Path(__file__).parents[2]), str(resources.OPS))
_TORCH = str(Path(torch.__file__).parent)
_LAYERS = str(Path(_TORCH, "nn"))
_LONGEST_REASON = 300


def span_at(file: str, line: int) -> Span:
    text = linecache.getline(file, line).rstrip()
    return Span(file, line, len(text) - len(text.lstrip()) + 1, len(text.strip()), text)


def is_users(file: str) -> bool:
    is_made = file.startswith("<") and not file.startswith(("<doctest", "<stdin", "<ipython"))
    return not (is_made or Path(file).is_relative_to(_TORCH) or file.startswith(_OURS))


def innermost(frames: Iterable[tuple[str, int]]) -> Span | None:
    """The last frame in the user's code or, if there is none, in one of torch's layers."""
    frames = list(frames)
    own = [frame for frame in frames if is_users(frame[0])]
    layers = [f for f in frames if f[0].startswith(_LAYERS) and not f[0].endswith("module.py")]
    return span_at(*(own or layers)[-1]) if own or layers else None


def span_in_trace(stack_trace: str | None) -> Span | None:
    frames = re.findall(r'File "(.+?)", line (\d+)', stack_trace or "")
    return innermost((file, int(line)) for file, line in frames)


def span_of_forward(module: torch.nn.Module) -> Span | None:
    code = getattr(inspect.unwrap(type(module).forward), "__code__", None)
    return span_at(code.co_filename, code.co_firstlineno) if code else None


def reason(caught: BaseException) -> str:
    if isinstance(caught, Error):
        return caught.diagnostics[0].message
    if isinstance(caught, DeclinedError):
        return str(caught)
    first = next(iter(str(caught).strip().splitlines()), "")
    return f"{type(caught).__name__}: {first[:_LONGEST_REASON]}"


def failure(
    message: str, caught: BaseException, *helps: str, code: str = CODE, quoted: bool = True
) -> Error:
    """An error at the line of the user's on which `caught` was raised."""
    frames = traceback.extract_tb(caught.__traceback__)
    span = innermost((frame.filename, frame.lineno or 1) for frame in frames)
    notes = (reason(caught),) if quoted else ()
    return Error(Diagnostic(code, message, span, notes=notes, helps=helps))
