"""What stands around a place. It reads words and brackets, since the line seldom parses yet."""

from __future__ import annotations

import re
from collections.abc import Sequence

from attrs import define, field, frozen

from opspec.editor.document import Place

_LINES_BACK = 200
_TOKEN = re.compile(
    r"""(?P<comment>\#.*)
    |(?P<quote>["'])(?:\\.?|(?!(?P=quote)).)*+(?P<closed>(?P=quote))?
    |(?P<name>[\w.]++)?[ \t]*+(?P<opens>[(\[{])
    |(?P<closes>[)\]}])
    |[\w.]++|[ \t]++|.""",
    re.VERBOSE,
)
_KEYWORD = re.compile(r"\s*(\w+)\s*=(?!=)")


@frozen
class OpenCall:
    """`arguments` has the text of each, as far as the cursor."""

    name: str
    arguments: tuple[str, ...]

    @property
    def keywords(self) -> list[str | None]:
        return [found[1] if (found := _KEYWORD.match(text)) else None for text in self.arguments]


@frozen
class Cursor:
    """`word` starts at `column`. The cursor's line is cut into `before`, `word` and `after`.

    `call` is the innermost one that is open. `quote` is the column of an open string's quote.
    """

    line: int
    column: int
    before: str
    word: str
    after: str
    call: OpenCall | None
    is_in_comment: bool
    quote: int | None

    @property
    def is_code(self) -> bool:
        return not self.is_in_comment and self.quote is None

    @property
    def is_name(self) -> bool:
        return self.is_code and self.word.isidentifier()

    @property
    def is_called(self) -> bool:
        return self.after.lstrip().startswith("(")

    @property
    def starts_argument(self) -> bool:
        return bool(self.call and re.fullmatch(r"\s*\w*", self.call.arguments[-1]))

    @property
    def is_keyword(self) -> bool:
        return self.starts_argument and bool(re.match(r"\s*=(?!=)", self.after))


@define
class _Bracket:
    """`name` is empty unless it opens a call."""

    name: str
    arguments: list[str] = field(factory=lambda: [""])


def cursor_at(lines: Sequence[str], place: Place) -> Cursor:
    number = min(max(place[0], 1), len(lines))
    line = lines[number - 1]
    at = min(max(place[1] - 1, 0), len(line))
    start, stop = at - _word_length(line[:at][::-1]), at + _word_length(line[at:])
    brackets, last = _open_brackets([*lines[max(number - _LINES_BACK, 0) : number - 1], line[:at]])
    calls = [OpenCall(each.name, tuple(each.arguments)) for each in brackets if each.name]
    return Cursor(
        number,
        start + 1,
        line[:start],
        line[start:stop],
        line[stop:],
        calls[-1] if calls else None,
        is_in_comment=bool(last and last["comment"]),
        quote=last.start() + 1 if last and last["quote"] and not last["closed"] else None,
    )


def _word_length(text: str) -> int:
    found = re.match(r"\w+", text)
    return found.end() if found else 0


def _open_brackets(lines: Sequence[str]) -> tuple[list[_Bracket], re.Match[str] | None]:
    """Those still open at the end of these lines, and the last token of the last line."""
    brackets: list[_Bracket] = []
    indent, token = 0, None
    for number, line in enumerate(lines, 1):
        code, token = line.lstrip(), None
        is_statement = code[:1] not in ("", "#", ")", "]", "}") or (
            number == len(lines) and not code
        )
        # A statement that was left unfinished ends at the next line that is not indented under it.
        if not brackets or (is_statement and len(line) - len(code) <= indent):
            brackets, indent = [], len(line) - len(code)
        for token in _TOKEN.finditer(line):
            _take(token, brackets)
    return brackets, token


def _take(token: re.Match[str], brackets: list[_Bracket]) -> None:
    if token["closes"] and brackets:
        inner = brackets.pop()
        if brackets:
            brackets[-1].arguments[-1] += ",".join(inner.arguments)
    if brackets and token[0] == ",":
        brackets[-1].arguments.append("")
    elif brackets and not token["comment"]:
        brackets[-1].arguments[-1] += token[0]
    if token["opens"]:
        is_call = token["opens"] == "(" and not token.string.endswith("def ", 0, token.start())
        brackets.append(_Bracket((token["name"] or "") if is_call else ""))
