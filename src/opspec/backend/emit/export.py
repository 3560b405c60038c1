"""Writes a network as a Python file."""

from __future__ import annotations

import os
from pathlib import Path

from opspec.backend.emit.programs import standalone
from opspec.base.diagnostics import error
from opspec.base.files import is_stream, replacing
from opspec.plan.plan import Plan


def write_python(plan: Plan, path: str | os.PathLike[str], dtype: str) -> None:
    if not isinstance(path, str | os.PathLike):
        raise error("E_ARGUMENT", f"`path` must be a file's name, not {type(path).__name__}")
    if Path(path).suffix != ".py" and not is_stream(path):
        message = f"cannot write Python to {path}, by its suffix"
        raise error("E_ARGUMENT", message, None, "give it a name that ends in .py")
    text = standalone(plan, dtype, plan.zoo).text
    try:
        with replacing(path) as scratch:
            scratch.write_text(text, encoding="utf-8", newline="\n")
    except (OSError, ValueError) as caught:
        reason = getattr(caught, "strerror", caught)
        raise error("E_ARGUMENT", f"cannot write {path}: {reason}") from None
