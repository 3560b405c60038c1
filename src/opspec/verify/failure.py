"""What a check found wrong with a spec."""

from __future__ import annotations

import traceback
from collections.abc import Iterator
from contextlib import contextmanager

from attrs import define

from opspec.base.diagnostics import Diagnostic, Error, Span
from opspec.spec.format.forms import Key
from opspec.spec.format.helpers import helper_files
from opspec.spec.format.model.spec import Spec


@define(eq=False)
class Failure(Exception):
    """`key` is the part of `spec` to fix, and `network` the text that shows the failure."""

    check: str
    spec: Spec
    key: Key
    message: str
    declared: object = None
    actual: object = None
    helps: tuple[str, ...] = ()
    place: Span | None = None
    network: str = ""

    @property
    def dotted_key(self) -> str:
        parts = [
            f"[{part}]" if isinstance(part, int) else f'."{part}"' if "." in part else f".{part}"
            for part in self.key
        ]
        return "".join(parts)[1:]

    @property
    def span(self) -> Span | None:
        """The key's line, in the op's own file or in one that it extends."""
        return self.place or self.spec.locate(self.key)

    def diagnostic(self) -> Diagnostic:
        values = {"declared": self.declared, "actual": self.actual}
        notes = [f"{word}: {value}" for word, value in values.items() if value is not None]
        if self.network:
            lines = self.network.strip("\n").split("\n")
            notes.insert(0, "in this network:" + "".join(f"\n        {line}" for line in lines))
        helps = self.helps or (f"fix `{self.dotted_key}`",)
        message = f"{self.spec.name}: {self.message}"
        return Diagnostic("E_SPEC", message, self.span, (), tuple(notes), helps)

    def to_json(self) -> dict[str, object]:
        return self.diagnostic().to_json() | {
            "check": self.check,
            "key": self.dotted_key,
            "network": self.network,
            "declared": self.declared,
            "actual": self.actual,
        }

    def __str__(self) -> str:
        return self.diagnostic().render()


def body_key(spec: Spec) -> Key:
    """Where the op's computation is written."""
    if spec.torch is None:
        return ("body",)
    return ("torch", "forward" if spec.torch.forward else "module")


def declaring(line: str) -> str:
    """The help that tells how to say that something is meant."""
    return f"if that is on purpose, add `{line}` under [verify]"


def place_in(spec: Spec, stack: traceback.StackSummary | None = None) -> Span | None:
    """The last of the spec's lines in a stack; by default, in the one that is running."""
    files = {str(file.path): file for file in (*spec.files, *helper_files(spec))}
    frames = [frame for frame in stack or traceback.extract_stack() if frame.filename in files]
    return files[frames[-1].filename].line_span(frames[-1].lineno or 1) if frames else None


def from_error(check: str, spec: Spec, key: Key, what: str, caught: Error) -> Failure:
    """A failure for a diagnostic that should not have been given."""
    first = caught.diagnostics[0]
    files = {str(file.path) for file in (*spec.files, *helper_files(spec))}
    spans = [first.span, *(label.span for label in first.labels)]
    place = next((span for span in spans if span and span.file in files), None)
    return Failure(check, spec, key, f"{what}: {first.code}: {first.message}", place=place)


@contextmanager
def blaming(check: str, spec: Spec, key: Key, what: str) -> Iterator[None]:
    """Turn whatever a spec's code raises into a failure, on the line that raised it."""
    try:
        yield
    except Failure:
        raise
    except Error as caught:
        raise from_error(check, spec, key, what, caught) from caught
    except Exception as caught:
        place = place_in(spec, traceback.extract_tb(caught.__traceback__))
        reason = str(caught).strip()[:600]
        message = f"{what}: {type(caught).__name__}: {reason}"
        raise Failure(check, spec, key, message, place=place) from caught


@contextmanager
def shown_with(network: str) -> Iterator[None]:
    """Attach the network to a failure that has none yet."""
    try:
        yield
    except Failure as failure:
        failure.network = failure.network or network
        raise


@contextmanager
def noting(setting: str) -> Iterator[None]:
    """Begin a failure's message with the setting that it was met in."""
    try:
        yield
    except Failure as failure:
        failure.message = f"{setting}, {failure.message}" if setting else failure.message
        raise
