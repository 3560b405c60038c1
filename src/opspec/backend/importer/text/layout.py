"""Spells values and expressions, and breaks long lines."""

from __future__ import annotations

import ast
import json
import math
import re
from collections.abc import Iterator, Mapping
from functools import lru_cache

from opspec.backend.emit.source.layout import outline_of
from opspec.backend.emit.source.units import STRING

WIDTH = 100
INDENT = "    "
_BREAKS = [
    re.compile(pattern) for pattern in (r"(?<=,) ", r" (?=if |else |and )", r" (?=[-+*/@&|] )")
]


def literal(value: object) -> str:
    if isinstance(value, str) or (isinstance(value, float) and not math.isfinite(value)):
        return repr(str(value))
    if isinstance(value, tuple | list):
        return f"[{', '.join(map(literal, value))}]"
    if isinstance(value, Mapping):
        return f"{{{', '.join(f'{literal(k)}: {literal(v)}' for k, v in value.items())}}}"
    return repr(value)


@lru_cache(maxsize=4096)
def tidy(expression: str) -> str:
    """With only the brackets that it needs, and strings in double quotes."""
    text = ast.unparse(ast.parse(expression, mode="eval"))
    text = re.sub(r"\*\* \((-[\d.]+)\)(?! \*\*)", r"** \1", text)
    return STRING.sub(lambda m: json.dumps(ast.literal_eval(m[0]), ensure_ascii=False), text)


def wrapped(line: str) -> list[str]:
    """A statement in rows of at most `WIDTH`, as far as its words allow."""
    if len(line) <= WIDTH:
        return [line]
    text = line.lstrip()
    indent, outline = line[: -len(text)], outline_of(text)
    head = re.match(r"return |[\w, ]+ = |", outline)
    assert head
    if re.search(r" [-+*/@&|] | if |, ", outline[head.end() :]) and not text.endswith(":"):
        inside = _rows(indent + INDENT, text[head.end() :])
        return [f"{indent}{head[0]}(", *inside, f"{indent})"]
    if len(indent) + head.end() > WIDTH // 2 and ", " in head[0]:
        names = _rows(indent + INDENT, head[0].removesuffix(" = "))
        return [f"{indent}(", *names, *_opened(indent, ") = ", text[head.end() :])]
    return _opened(indent, "", text)


def _opened(indent: str, start: str, text: str) -> list[str]:
    """With its widest pair of brackets opened."""
    pairs = [found.span() for found in re.finditer(r"(?<=[(\[{])_+(?=[)\]}])", outline_of(text))]
    if len(indent + start + text) <= WIDTH or not pairs:
        return [indent + start + text]
    first, last = max(pairs, key=lambda pair: pair[1] - pair[0])
    opening = indent + start + text[:first]
    if len(opening) <= WIDTH * 2 // 5 and text[first - 1] == "(":
        end = min(last + 1, len(text))
        rows = _rows(" " * len(opening), text[first:end])
        rows = [opening + rows[0].lstrip(), *rows[1:-1], rows[-1] + text[end:]] if rows[1:] else []
        if rows and len(rows) <= 3 and max(map(len, rows)) <= WIDTH:
            return rows
    inside = _rows(indent + INDENT, text[first:last])
    return [opening, *inside, indent + text[last:]]


def _rows(indent: str, text: str) -> list[str]:
    """For what stands inside brackets."""
    if len(indent + text) > WIDTH:
        outline = outline_of(text)
        for pattern in _BREAKS:
            if cuts := [found.start() for found in pattern.finditer(outline)]:
                ends = zip([-1, *cuts], [*cuts, len(text)], strict=True)
                pieces = [text[start + 1 : stop] for start, stop in ends]
                return [row for part in filled(indent, pieces) for row in _rows(indent, part)]
    return _opened(indent, "", text)


def filled(indent: str, pieces: list[str]) -> Iterator[str]:
    row = pieces[0]
    for piece in pieces[1:]:
        if len(f"{indent}{row} {piece}") <= WIDTH:
            row += f" {piece}"
        else:
            yield row
            row = piece
    yield row
