"""Error codes, source locations and their rendering."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from attrs import frozen

CODES = {
    "E_SYNTAX": "The text is not in the network language.",
    "E_NAME": "A name is unknown, used twice, or never used.",
    "E_ARGUMENT": "An argument is missing, unknown, or of the wrong type or range.",
    "E_CONSTRAINT": "No sizes satisfy the network.",
    "E_AMBIGUOUS": "Several sizes satisfy the network.",
    "E_UNDECIDED": "The solver reached its limit before it could tell.",
    "E_DTYPE": "A tensor has a dtype that an op does not take.",
    "E_SPEC": "An op's spec is wrong.",
    "E_LIMIT": "The input is past a stated limit.",
    "E_RUNTIME": "A model was given tensors that break its contract.",
    "E_WEIGHTS": "Stored weights do not fit the model.",
    "E_IMPORT": "A PyTorch module does something that no network can say.",
}
MAX_TEXT_BYTES = 4 * 1024 * 1024
_SHOWN_COLUMNS = 160


@frozen
class Span:
    """A stretch of a file. Lines and columns count from 1.

    `text` is its first line, of which it takes `width` characters. `last` is where it ends, if
    that is on another line.
    """

    file: str
    line: int
    column: int
    width: int
    text: str
    last: tuple[int, int] | None = None

    @property
    def start(self) -> tuple[int, int]:
        return self.line, self.column

    @property
    def end(self) -> tuple[int, int]:
        """The line and the column just after it."""
        return self.last or (self.line, self.column + self.width)


@frozen
class Label:
    """A second place that bears on a diagnostic."""

    span: Span
    message: str


@frozen
class Edit:
    """Text to put in the place of a span. An insertion's span has no width."""

    span: Span
    replacement: str


@frozen
class Fix:
    """A help as edits of the text, which were tried and removed the mistake."""

    help: str
    edits: tuple[Edit, ...]


class Guess(str):
    """A help that proposes other text for a `word`. In a network it is tried before it is shown.

    `proposals` maps each replacement to its help, the likeliest first. `otherwise` is what to
    say if none of them works.
    """

    word: str
    proposals: Mapping[str, str]
    otherwise: tuple[str, ...]


class OtherNumbers(str):
    """A help that proposes `numbers` for an `argument` of a `call`, which an editor can write."""

    call: Span
    argument: str
    old: int
    numbers: tuple[int, ...]


@frozen
class Diagnostic:
    """One mistake: what it is, where it is and what to change."""

    code: str
    message: str
    span: Span | None = None
    labels: tuple[Label, ...] = ()
    notes: tuple[str, ...] = ()
    helps: tuple[str, ...] = ()
    fixes: tuple[Fix, ...] = ()

    @property
    def line(self) -> int | None:
        return self.span.line if self.span else None

    def to_json(self) -> dict[str, object]:
        return {
            "code": self.code,
            "message": self.message,
            **_place(self.span),
            "labels": [{**_place(label.span), "message": label.message} for label in self.labels],
            "notes": list(self.notes),
            "help": list(self.helps),
            "fixes": [
                {
                    "help": fix.help,
                    "edits": [{**_place(e.span), "replacement": e.replacement} for e in fix.edits],
                }
                for fix in self.fixes
            ],
        }

    def render(self, color: bool = False) -> str:
        def paint(text: str, style: str) -> str:
            return f"\x1b[{style}m{text}\x1b[0m" if color else text

        marks = [(label.span, "-", label.message, "1;34") for label in self.labels]
        if self.span:
            marks.insert(0, (self.span, "^", "", "1;31"))
        files = list(dict.fromkeys(mark[0].file for mark in marks))
        pad = " " * max((len(str(mark[0].line)) for mark in marks), default=1)
        bar = paint("|", "1;34")
        lines = [paint(f"error[{self.code}]", "1;31") + paint(f": {_visible(self.message)}", "1")]
        for file in files:
            here = [mark for mark in marks if mark[0].file == file]
            first = here[0][0]
            lines.append(f"{pad}{paint('-->', '1;34')} {file}:{first.line}:{first.column}")
            shown = None
            for span, sign, message, style in sorted(here, key=lambda mark: mark[0].line):
                text, indent, width = _excerpt(span)
                if shown != (span.line, text):
                    lines.append(f"{paint(str(span.line).rjust(len(pad)), '1;34')} {bar} {text}")
                    shown = (span.line, text)
                underline = f"{sign * width} {_visible(message)}".rstrip()
                lines.append(f"{pad} {bar} {' ' * indent}{paint(underline, style)}")
        lines += [f"{pad} = {paint('note', '1')}: {_visible(note)}" for note in self.notes]
        lines += [f"{pad} = {paint('help', '1;32')}: {_visible(text)}" for text in self.helps]
        return "\n".join(lines)


class Error(Exception):
    """Everything that opspec found wrong in one run."""

    __module__ = "opspec"

    def __init__(self, *diagnostics: Diagnostic) -> None:
        super().__init__(*diagnostics)
        self.diagnostics = diagnostics

    @property
    def code(self) -> str:
        return self.diagnostics[0].code

    def render(self, color: bool = False) -> str:
        codes = dict.fromkeys(diagnostic.code for diagnostic in self.diagnostics)
        pages = "\n".join(
            f"More on {code}: `opspec errors {code}`, or reference/errors/{code} in the manual."
            for code in codes
        )
        return "\n\n".join([*(diagnostic.render(color) for diagnostic in self.diagnostics), pages])

    def __str__(self) -> str:
        return self.render()


def error(code: str, message: str, span: Span | None = None, *helps: str) -> Error:
    """An `Error` with a single diagnostic."""
    return Error(Diagnostic(code, message, span, helps=helps))


def guess(word: str, proposals: Mapping[str, str], *otherwise: str) -> tuple[str, ...]:
    """The helps for `word`: a `Guess`, or `otherwise` if there is nothing to propose."""
    if not proposals:
        return otherwise
    found = Guess(next(iter(proposals.values())))
    found.word, found.proposals, found.otherwise = word, proposals, otherwise
    return (found,)


def spellings(word: str, options: Iterable[str]) -> dict[str, str]:
    """The few options that are close to `word`, the closest first, each with its help."""
    from difflib import SequenceMatcher, get_close_matches

    spelling = {option.lower(): option for option in sorted(options)}
    word = word.lower()[:80]
    ratios = {m: SequenceMatcher(None, m, word).ratio() for m in get_close_matches(word, spelling)}
    close = [spelling[match] for match in ratios if ratios[match] > max(ratios.values()) - 0.15]
    return {option: f"did you mean `{option}`?" for option in close}


def did_you_mean(word: str, options: Iterable[str], *otherwise: str) -> tuple[str, ...]:
    """A help line naming the option closest to `word`, or `otherwise` if none is close."""
    return guess(word, spellings(word, options), *otherwise)


def listing(words: Iterable[object], last: str = "and") -> str:
    """`a, b and c`."""
    *head, tail = [str(word) for word in words] or [""]
    return f"{', '.join(head)} {last} {tail}" if head else tail


def short_listing(words: Sequence[object], most: int) -> str:
    """`a, b, c and 4 more`, if there are over `most`."""
    return listing(words if len(words) <= most else [*words[:3], f"{len(words) - 3} more"])


def counted(number: int, noun: str, plural: str = "") -> str:
    """`1 axis`, `2 axes`."""
    return f"{number} {noun if number == 1 else plural or noun + 's'}"


def read_text(path: Path, code: str) -> str:
    """The text of a user's file, or an error with `code` that says why there is none."""
    try:
        with path.open(encoding="utf-8-sig") as file:
            return within_limit(file.read(MAX_TEXT_BYTES + 1), str(path))
    except UnicodeDecodeError:
        raise error(code, f"{path} is not UTF-8 text", None, "save it as UTF-8") from None
    except OSError as caught:
        raise error(code, f"cannot read {path}: {caught.strerror}") from None


def within_limit(text: str, name: str) -> str:
    if len(text) > MAX_TEXT_BYTES:
        raise error("E_LIMIT", f"{name} is larger than the limit of {MAX_TEXT_BYTES >> 20} MiB")
    return text


def _place(span: Span | None) -> dict[str, object]:
    values = (span.file, *span.start, *span.end) if span else (None,) * 5
    return dict(zip(("file", "line", "column", "end_line", "end_column"), values, strict=True))


def _visible(text: str) -> str:
    """Control characters from a user's file must not reach the terminal."""
    return "".join(char if char.isprintable() or char == "\n" else " " for char in text)


def _excerpt(span: Span) -> tuple[str, int, int]:
    """The part of the line to show, with the underline's indent and width."""
    start = span.column - 1
    skipped = start - 40 if start > _SHOWN_COLUMNS - 40 else 0
    text = _visible(span.text[skipped : skipped + _SHOWN_COLUMNS]).rstrip()
    return text, start - skipped, max(1, min(span.width, len(text) - start + skipped))
