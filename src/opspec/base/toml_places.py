"""Where each key of a TOML text is. `tomllib` has accepted the text, but keeps no positions."""

from __future__ import annotations

import re
import tomllib
from collections.abc import Mapping
from functools import lru_cache

from attrs import frozen

_TOKEN = re.compile(
    r"""(?P<skip>[ \t\r\n\ufeff]+|\#[^\n]*)
    |"{3}(?:[^"\\]+|\\.|"(?!""))*+"{3,5}|'{3}.*?'{3,5}
    |"(?:[^"\\]+|\\.)*+"|'[^']*'
    |[\w+:-]+(?:(?<=-\d\d)[ ]\d\d:[\w+:-]+)?|.""",
    re.VERBOSE | re.DOTALL,
)
# In a basic string: a line's end that is left out, an escape, or a character.
_PIECE = re.compile(r"(?P<gap>\\[ \t]*\r?\n\s*)|\\(?:u.{4}|U.{8}|.)|.", re.DOTALL)
_NEWLINES = ("\n", r"\n", r"\u000a", r"\u000A", r"\U0000000a", r"\U0000000A")
Key = tuple[str | int, ...]
Range = tuple[int, int]


@frozen
class Place:
    """The offsets of a key's last word and of its value's first token. An item is its own name."""

    name: Range
    value: Range


@lru_cache(maxsize=64)
def places(text: str) -> Mapping[Key, Place]:
    return _Parser(text).document()


def line_starts(text: str, string: Range) -> list[int]:
    """The offset at which each line of a string's value begins."""
    start, stop = string
    quotes = 3 if text.startswith(('"""', "'''"), start) else 1
    is_basic, start = text[start] == '"', start + quotes
    if quotes == 3 and (first := re.compile(r"\r?\n").match(text, start)):
        start = first.end()
    starts = [start]
    for piece in (_PIECE if is_basic else re.compile("\n")).finditer(text, start, stop - quotes):
        if piece.lastgroup == "gap":
            starts[-1] = piece.end() if starts[-1] == piece.start() else starts[-1]
        elif piece[0] in _NEWLINES:
            starts.append(piece.end())
    return starts


class _Parser:
    def __init__(self, text: str) -> None:
        self._tokens = [token for token in _TOKEN.finditer(text) if not token["skip"]][::-1]
        self._found: dict[Key, Place] = {}
        self._last_item: dict[Key, int] = {}  # of each array of tables

    def document(self) -> dict[Key, Place]:
        table: Key = ()
        while self._tokens:
            if self._take("["):
                table = self._header()
            else:
                self._pair(table)
        return self._found

    def _take(self, sign: str) -> bool:
        is_next = bool(self._tokens) and self._tokens[-1][0] == sign
        if is_next:
            self._tokens.pop()
        return is_next

    def _header(self) -> Key:
        is_array = self._take("[")
        key, name = self._key(())
        self._take("]")
        if is_array:
            self._take("]")
            self._last_item[key] = self._last_item.get(key, -1) + 1
            key = (*key, self._last_item[key])
        self._found[key] = Place(name, name)
        return key

    def _key(self, key: Key) -> tuple[Key, Range]:
        while True:
            token = self._tokens.pop()
            word = token[0] if token[0][0] not in "\"'" else tomllib.loads(f"k={token[0]}")["k"]
            key = (*key, word)
            self._found.setdefault(key, Place(token.span(), token.span()))
            if not self._take("."):
                return key, token.span()
            if key in self._last_item:
                key = (*key, self._last_item[key])

    def _pair(self, table: Key) -> None:
        key, name = self._key(table)
        self._take("=")
        self._value(key, name)

    def _value(self, key: Key, name: Range | None = None) -> None:
        token = self._tokens.pop()
        self._found[key] = Place(name or token.span(), token.span())
        if token[0] == "[":
            index = 0
            while not self._take("]"):
                self._value((*key, index))
                self._take(",")
                index += 1
        elif token[0] == "{":
            while not self._take("}"):
                self._pair(key)
                self._take(",")
        elif self._take("."):  # a fraction
            self._tokens.pop()
