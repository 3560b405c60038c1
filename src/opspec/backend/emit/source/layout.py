"""Breaks long lines of Python at their brackets, as a formatter would."""

from __future__ import annotations

import re
from collections.abc import Iterator

from opspec.backend.emit.source.units import STRING, Line

WIDTH = 88
_LINTED_WIDTH = 100
_INDENT = "    "
# Where to break inside brackets, loosest first. A comma ends its line, and the others begin one.
_BREAKS = [
    re.compile(pattern)
    for pattern in (
        r" (?=for )",
        r"(?<=,) ",
        r" (?=(?:if|else) )",
        r" (?=or )",
        r" (?=and )",
        r" (?=(?:[=!<>]=|[<>]) )",
        r" (?=[-+|&] )",
        r" (?=(?:[*/@%]|//) )",
    )
]
_HEAD = re.compile(r"(?:return|if|elif|while|del) |(?!for |with |def |class |assert )[^=]*? \S*= ")


def laid_out(line: Line) -> list[str]:
    indent = _INDENT * line.depth
    if not line.text:
        return [f"{indent}# {line.comment}" if line.comment else ""]
    rows = [indent + line.text] if _fits(indent, line.text) else _statement(indent, line.text)
    if line.comment and _fits(rows[-1], f"  # {line.comment}"):
        rows[-1] += f"  # {line.comment}"
    elif line.comment and _fits(indent, f"# {line.comment}"):
        rows.insert(0, f"{indent}# {line.comment}")
    return [
        f"{row}  # noqa: E501" if len(row) > _LINTED_WIDTH and " " in row.strip() else row
        for row in rows
    ]


def _fits(indent: str, text: str) -> bool:
    return len(indent) + len(text) <= WIDTH


def outline_of(text: str, brackets: bool = True) -> str:
    """The text with its strings blanked, and whatever is inside brackets."""
    text = STRING.sub(lambda match: "_" * len(match[0]), text)
    if not brackets:
        return text
    depth, shown = 0, []
    for letter in text:
        depth -= letter in ")]}"
        shown.append("_" if depth else letter)
        depth += letter in "([{"
    return "".join(shown)


def _statement(indent: str, text: str) -> list[str]:
    outline = outline_of(text)
    if head := _HEAD.match(outline):
        stop = len(text) - text.endswith(":")
        if any(pattern.search(outline[head.end() : stop]) for pattern in _BREAKS):
            inside = _rows(indent + _INDENT, text[head.end() : stop])
            return [f"{indent}{text[: head.end()]}(", *inside, f"{indent}){text[stop:]}"]
    return _at_brackets(indent, text)


def _rows(indent: str, text: str) -> list[str]:
    """An expression, or a list of them, that stands inside brackets."""
    if _fits(indent, text):
        return [indent + text]
    outline = outline_of(text)
    for pattern in _BREAKS:
        if cuts := [match.start() for match in pattern.finditer(outline)]:
            ends = zip([-1, *cuts], [*cuts, len(text)], strict=True)
            pieces = [text[start + 1 : stop] for start, stop in ends]
            return [row for piece in _filled(indent, pieces) for row in _rows(indent, piece)]
    return _at_brackets(indent, text)


def _filled(indent: str, pieces: list[str]) -> Iterator[str]:
    row = pieces[0]
    for piece in pieces[1:]:
        if _fits(indent, f"{row} {piece}"):
            row += f" {piece}"
        else:
            yield row
            row = piece
    yield row


def _at_brackets(indent: str, text: str) -> list[str]:
    """Open the widest pair of brackets."""
    pairs = [match.span() for match in re.finditer(r"(?<=[(\[{])_+(?=[)\]}])", outline_of(text))]
    if _fits(indent, text) or not pairs:
        return [indent + text]
    start, stop = max(pairs, key=lambda pair: pair[1] - pair[0])
    inside = _rows(indent + _INDENT, text[start:stop])
    return [*_at_brackets(indent, text[:start]), *inside, *_at_brackets(indent, text[stop:])]
