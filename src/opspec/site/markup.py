"""Puts text into Markdown so that it stays text."""

from __future__ import annotations

import re
from collections.abc import Iterable

# An underscore inside a word, and most punctuation past the start of a line, mean nothing.
_MEANINGFUL = re.compile(
    r"""[\\`*\[\]{}<>&|"#~^]|(?<![^\W_])_|_(?![^\W_])|\A[-+!?=:/]|\A\d+[.)](?= )"""
)


class Markup(str):
    """Markdown or HTML, which a template shows as it is. Every other value is escaped."""

    __slots__ = ()


def printable(text: object) -> str:
    """Control characters from a user's file must reach neither a page nor the terminal."""
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", " ", str(text))


def escaped(value: object) -> Markup:
    """One line of text. Character references hold in Markdown, its tables, HTML and attributes."""
    if isinstance(value, Markup):
        return value
    line = _one_line(value)
    return Markup(_MEANINGFUL.sub(lambda found: f"{found[0][:-1]}&#{ord(found[0][-1])};", line))


def code(value: object) -> Markup:
    text = _one_line(value) or " "
    ticks = _backticks(text, 1)
    pad = " " if text[0] == "`" or text[-1] in "`\\" else ""
    return Markup(f"{ticks}{pad}{text}{pad}{ticks}")


def fenced(
    value: object, language: str = "text", title: str = "", mark: str = "", **data: str
) -> Markup:
    """`mark` is a class for the block, by which scripts know it, and `data` what they may read."""
    text = printable(value).strip("\n").rstrip()
    ticks = _backticks(text, 3)
    name = re.sub(r"[^\w./ -]", "", title)
    option = f' title="{name}"' if name else ""
    option += "".join(f' data-{key}="{escaped(word)}"' for key, word in data.items())
    head = f"{{ .{language} .{mark}{option} }}" if mark else f"{language}{option}"
    return Markup(f"{ticks}{head}\n{text}\n{ticks}")


def prose(value: object) -> Markup:
    """One line of text, in which a pair of backticks marks code."""
    parts = re.split(r"(?<!`)`([^`]+)`(?!`)", _one_line(value))

    def plain(part: str) -> str:
        before, after = part[: part.startswith(" ")], part[len(part.rstrip()) :]
        return f"{before}{escaped(part)}{after}" if part.strip() else part

    return Markup("".join(code(p) if index % 2 else plain(p) for index, p in enumerate(parts)))


def joined(parts: Iterable[object], separator: str = ", ") -> Markup:
    return Markup(separator.join(map(escaped, parts)))


def page_name(name: str) -> str:
    """The file of an op's page. mkdocs takes these two names for a folder's own page."""
    return f"{name}-op.md" if name.lower() in ("index", "readme") else f"{name}.md"


def _one_line(value: object) -> str:
    return " ".join(printable(value).split())


def _backticks(text: str, fewest: int) -> str:
    return "`" * max([fewest, *(len(run) + 1 for run in re.findall("`+", text))])
