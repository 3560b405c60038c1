"""Imports the libraries that opspec installs only on request."""

from __future__ import annotations

from importlib import import_module
from types import ModuleType

from opspec.base.diagnostics import error


def optional(module: str, extra: str, purpose: str) -> ModuleType:
    try:
        return import_module(module)
    except ImportError as caught:
        message = f"{purpose} needs the package `{module}`, which cannot be imported ({caught})"
        raise error("E_ARGUMENT", message, None, f"pip install 'opspec[{extra}]'") from None
