"""Parses a network's statements, and goes on after one that is not valid syntax."""

from __future__ import annotations

import ast
import re
from contextlib import suppress

from attrs import define, field, frozen

from opspec.symbolic.expression import QUIET

_PART = 100_000  # characters
_MOST_PARSED = 2_000_000  # characters, over all the tries
_MOST_TRIES = 50
_STATEMENT_START = re.compile(r"\n(?!else\b|elif\b)(?=\w)")
_STRING_OR_COMMENT = re.compile(r"""#.*|"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'""")
_CLAUSE = re.compile(r"\s*(?:[)\]}]|else\b|elif\b)")
_TARGETS = re.compile(r"^\s*(?:for\b(.*?)\bin\b|([\w\s,()]*?)[-+*/]?=(?!=)|(\w+)[ \t]+\w)", re.M)


@frozen
class Unreadable:
    """The variables and the blocks that a statement with a syntax error seems to define."""

    variables: tuple[str, ...]
    blocks: tuple[str, ...]


@define
class Parsed:
    """Each statement that cannot be read is a `pass`, whose line is a key of `unreadable`."""

    statements: list[ast.stmt] = field(factory=list)
    errors: list[SyntaxError] = field(factory=list)
    unreadable: dict[int, Unreadable] = field(factory=dict)


def parse(code: str) -> Parsed:
    """May raise `RecursionError`, `MemoryError`, or `ValueError` for what is not text."""
    result, original = Parsed(), code
    for _ in range(max(1, min(_MOST_TRIES, _MOST_PARSED // (len(code) + 1)))):
        try:
            result.statements = _parse_in_parts(code)
            return result
        except SyntaxError as caught:
            lines = code.split("\n")
            start = _start_of(lines, min(caught.lineno or 1, len(lines)) - 1)
            if start + 1 in result.unreadable or not _is_code(lines[start]):
                # The statement before is at fault, as a `for` with nothing under it is.
                first = start
                start = _start_of(lines, _code_before(lines, start))
                if not result.errors:
                    result.errors.append(caught)
            else:
                first = start
                result.errors.append(caught)
        stop = max(_end_of(lines, start), first + 1)
        result.unreadable = {n: u for n, u in result.unreadable.items() if not start < n <= stop}
        result.unreadable[start + 1] = _unreadable("\n".join(original.split("\n")[start:stop]))
        indent = " " * _indent(lines[start]) if any(map(_is_code, lines[:start])) else ""
        lines[start:stop] = [f"{indent}pass", *[""] * (stop - start - 1)]
        code = "\n".join(lines)
    return Parsed([ast.Pass(lineno=1, col_offset=0)], result.errors, {1: _unreadable(original)})


def _parse_in_parts(code: str) -> list[ast.stmt]:
    """The parser's scratch memory is twice its tree's, so long text goes a part at a time."""
    statements: list[ast.stmt] = []
    start = 0
    with suppress(SyntaxError):  # a cut inside brackets, or a real mistake: the rest goes whole
        while cut := _STATEMENT_START.search(code, start + _PART):
            part = "\n" * code.count("\n", 0, start) + code[start : cut.end()]
            statements += ast.parse(part, QUIET).body
            start = cut.end()
    return statements + ast.parse("\n" * code.count("\n", 0, start) + code[start:], QUIET).body


def _start_of(lines: list[str], index: int) -> int:
    """The first line of the statement that holds line `index`."""
    start = depth = 0
    for number, line in enumerate(lines[: index + 1]):
        if depth <= 0:
            start, depth = number, 0
        bare = _STRING_OR_COMMENT.sub("", line)
        depth += sum(map(bare.count, "([{")) - sum(map(bare.count, ")]}"))
    return start


def _end_of(lines: list[str], start: int) -> int:
    """The line after a statement, with all that is indented under it."""
    for number in range(start + 1, len(lines)):
        line = lines[number]
        deeper = _indent(line) - _indent(lines[start])
        if _is_code(line) and (deeper < 0 or (deeper == 0 and not _CLAUSE.match(line))):
            return number
    return len(lines)


def _code_before(lines: list[str], index: int) -> int:
    return next((number for number in reversed(range(index)) if _is_code(lines[number])), 0)


def _is_code(line: str) -> bool:
    return line.lstrip()[:1] not in ("", "#")


def _indent(line: str) -> int:
    return len(line) - len(line.lstrip())


def _unreadable(text: str) -> Unreadable:
    heads = "\n".join(line[:200] for line in text.split("\n", 1000)[:1000])
    targets = " ".join(map(" ".join, _TARGETS.findall(heads)))
    blocks = re.findall(r"\bdef +(\w+)", heads)
    return Unreadable(tuple(dict.fromkeys(re.findall(r"\w+", targets))), tuple(blocks))
