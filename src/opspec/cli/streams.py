"""Standard output and error that may be closed, full, or unable to show a character."""

from __future__ import annotations

import io
import os
import sys
from pathlib import Path
from typing import TextIO


def prepare() -> None:
    """What goes to a closed stream is dropped, and a character that it lacks is escaped."""
    sys.stdout, sys.stderr = sys.stdout or _sink(), sys.stderr or _sink()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")


def drop_unwritten() -> None:
    """Python flushes both streams again at exit, where a failure would print a second error."""
    for stream in (sys.stdout, sys.stderr):
        try:
            stream.flush()
        except OSError:
            with _sink() as sink:
                os.dup2(sink.fileno(), stream.fileno())


def has_color(stream: TextIO) -> bool:
    return stream.isatty() and not os.environ.get("NO_COLOR")


def _sink() -> TextIO:
    return Path(os.devnull).open("w", encoding="utf-8", errors="backslashreplace")
