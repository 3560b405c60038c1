"""Top-level definitions as lines of text, which mention each other by marks.

A mark stands for a name that is chosen only when the whole program is known, so that no two
definitions collide, and equal ones are written once.
"""

from __future__ import annotations

import ast
import hashlib
import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import NamedTuple, TypeAlias, TypeVar

from attrs import frozen

from opspec.spec.format.python import PROVIDED

# The bar is a letter, so a mark is an identifier. Strings are written in ASCII, and have none.
MARK = re.compile(r"ǁ([^\Wǁ]*)ǁ[0-9a-f]{16}")
STRING = re.compile(
    r"""(?:\b[bf])?(?:'{3}.*?'{3}|"{3}.*?"{3}|'(?:\\.|[^\\'])*'|"(?:\\.|[^\\"])*")"""
)
# What the code around a spec's own needs to see, and names that linters take for digits.
RESERVED = frozenset({*PROVIDED, "self", "super", "type", "float", "l", "I", "O"})
_OWN_MARK = "ǁǁ" + "0" * 16
_Statement = TypeVar("_Statement", bound=ast.stmt)


class Origin(NamedTuple):
    """The line of a spec, or of its helpers, that a statement was made from."""

    file: str
    line: int


class Line(NamedTuple):
    depth: int
    text: str
    comment: str = ""
    origin: Origin | None = None


class Title(NamedTuple):
    """What a built model calls a class, and the attributes that hold its constructor's values."""

    name: str
    held: tuple[str, ...] = ()


@frozen(eq=False)
class Unit:
    """A definition, after the `uses` that it needs. Its `locals` would hide a global."""

    mark: str
    lines: tuple[Line, ...]
    uses: tuple[Unit, ...] = ()
    locals: frozenset[str] = frozenset()
    title: Title | None = None


# For each mark, the definitions that make it work, in order.
Library: TypeAlias = Mapping[str, tuple[Unit, ...]]


def mark_for(name: str, identity: object) -> str:
    digest = hashlib.blake2b(ascii(identity).encode(), digest_size=8).hexdigest()
    return f"ǁ{name.replace('ǁ', '')}ǁ{digest}"


def used_by(text: str, library: Library) -> tuple[Unit, ...]:
    found = [unit for match in MARK.finditer(text) for unit in library.get(match[0], ())]
    return tuple(dict.fromkeys(found))


def unit_of(
    name: str,
    lines: Iterable[Line],
    library: Library,
    local_names: Collection[str] = (),
    title: Title | None = None,
) -> Unit:
    """The definition in `lines`, which call it `own_name()`."""
    lines = tuple(lines)
    mark = mark_for(name, lines)
    named = tuple(
        [
            line._replace(text=line.text.replace(_OWN_MARK, mark))
            if _OWN_MARK in line.text
            else line
            for line in lines
        ]
    )
    uses = used_by("\n".join(line.text for line in lines), library)
    return Unit(mark, named, uses, frozenset(local_names), title)


def own_name() -> str:
    return _OWN_MARK


def origin_of(node: ast.AST) -> Origin | None:
    origin: Origin | None = vars(node).get("origin")
    return origin


def placed(node: _Statement, origin: Origin | None) -> _Statement:
    vars(node).update(origin=origin, lineno=1)  # `ast.unparse` asks a statement for its line
    return node


def bodies_of(node: ast.AST) -> list[list[ast.stmt]]:
    """The lists of statements directly inside a statement."""
    parts = [node, *getattr(node, "handlers", ()), *getattr(node, "cases", ())]
    found = [getattr(part, key, None) for part in parts for key in ("body", "orelse", "finalbody")]
    return [body for body in found if body]


def statements_in(body: Iterable[ast.stmt]) -> Iterator[ast.stmt]:
    for node in body:
        yield node
        for inner in bodies_of(node):
            yield from statements_in(inner)


def source_of(node: ast.AST) -> str:
    return STRING.sub(_requoted, ast.unparse(node))


def _requoted(match: re.Match[str]) -> str:
    text = match[0]
    if text.endswith("'") and '"' not in text and text.count("'") == 2:
        text = text.replace("'", '"')
    return text if text[0] == "f" else text.encode("ascii", "backslashreplace").decode()


def lines_of(body: list[ast.stmt], depth: int = 0) -> list[Line]:
    """Statements as text, each line with its origin."""
    text = source_of(ast.Module(body, []))
    tree, rows = ast.parse(text), [bytearray(row.encode()) for row in text.split("\n")]
    for node in _bracketed(tree) if "(" in text else ():
        row, extra = rows[node.lineno - 1], isinstance(node, ast.UnaryOp)
        start, stop = node.col_offset - extra, (node.end_col_offset or 0) - 1 + extra
        if row[start : start + 1] + row[stop : stop + 1] == b"()":
            row[start] = row[stop] = 0
    pairs = list(zip(statements_in(tree.body), statements_in(body), strict=True))
    origins = {new.lineno: origin_of(old) for new, old in pairs}
    ends = {new.end_lineno for new, _ in pairs if isinstance(new, ast.FunctionDef)}
    lines: list[Line] = []
    origin = None
    for number, row in enumerate(rows, 1):
        origin, line = origins.get(number, origin), row.replace(b"\0", b"").decode()
        if line and number - 1 in ends:
            lines.append(Line(0, ""))
        if line or (lines and not lines[-1].text.endswith(":")):
            indent = len(line) - len(line.lstrip(" "))
            lines.append(Line(depth + indent // 4, line[indent:], "", origin))
    return lines


def _bracketed(node: ast.AST) -> Iterator[ast.expr]:
    """The expressions that `ast` puts in brackets which nobody would write."""
    match node:
        case ast.JoinedStr():
            return
        case ast.Return(ast.Tuple([_, _, *_]) as part) | ast.Assign(
            _, ast.Tuple([_, _, *_]) as part
        ):
            yield part
        case ast.Call(_, [ast.GeneratorExp() as generator], []):
            yield generator
        case ast.BoolOp(_, parts):
            yield from (part for part in parts if isinstance(part, ast.UnaryOp))
    for child in ast.iter_child_nodes(node):
        yield from _bracketed(child)
