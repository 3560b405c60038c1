"""Reads the Python in a spec without running it."""

from __future__ import annotations

import ast
import re
import textwrap
from collections.abc import Collection, Iterator
from functools import lru_cache

from opspec.base.diagnostics import Span
from opspec.spec.format.forms import Key
from opspec.spec.format.model.spec import Code, Spec, Torch
from opspec.symbolic.expression import QUIET, nodes

PROVIDED = frozenset({"torch", "nn", "F", "math"})
_NAMING = ast.FunctionDef | ast.ClassDef | ast.ExceptHandler | ast.MatchAs | ast.MatchStar
# Methods that give a tensor's own values in another shape or dtype.
_SAME_VALUES = re.compile(
    r"(view|reshape|expand|type)(_as)?|(un)?(squeeze|flatten)|transpose|permute|movedim|narrow|t|T"
    r"|to|float|double|half|bfloat16|contiguous|clone|detach|data|\w*[^_]_"
)
_NORM_NAME = re.compile(r"norm[\d_]*(weight|bias|gain|scale)?$")
_TORCH_NORM = re.compile(r"(torch\.)?nn\.\w*Norm\w*")


def snippets(torch: Torch) -> Iterator[tuple[Key, Code]]:
    """The code that runs when the module is built, with its keys."""
    if torch.module:
        yield ("torch", "module"), torch.module
    for table in ("modules", "parameters", "buffers"):
        for name, code in getattr(torch, table).items():
            yield ("torch", table, name), code
    if torch.setup:
        yield ("torch", "setup"), torch.setup
    if torch.after_init:
        yield ("torch", "after_init"), torch.after_init


def parse(code: str) -> ast.Module:
    return ast.parse(textwrap.dedent(code).strip("\n"), QUIET)


parsed = lru_cache(maxsize=1024)(parse)  # shared trees, for those who only read them


def line_of(spec: Spec, code: str, number: int) -> Span:
    """Where a line of `parse(code)` is in its spec."""
    return spec.find_line(code, number + _blank_lines(code))


def lines_of(spec: Spec, code: str) -> list[Span]:
    """Where each line of `parse(code)` is. Those that escapes part share a line of the file."""
    spans = spec.lines_of(code)
    numbers = range(_blank_lines(code), code.count("\n") + 1)
    return [spans[min(number, len(spans) - 1)] for number in numbers]


def _blank_lines(code: str) -> int:
    source = textwrap.dedent(code)
    return len(source) - len(source.lstrip("\n"))


@lru_cache(maxsize=4096)
def names(code: str) -> tuple[frozenset[str], frozenset[str]]:
    """The names that code reads, and those that it sets."""
    read: set[str] = set()
    written: set[str] = set()
    for node in nodes(parsed(code)):
        if isinstance(node, ast.Name):
            (read if isinstance(node.ctx, ast.Load) else written).add(node.id)
        elif isinstance(node, ast.AugAssign) and isinstance(node.target, ast.Name):
            read.add(node.target.id)
        elif isinstance(node, _NAMING):
            written.add(node.name or "_")
        elif isinstance(node, ast.arg):
            written.add(node.arg)
        elif isinstance(node, ast.alias):
            written.add(node.asname or node.name.partition(".")[0])
    return frozenset(read), frozenset(written)


def called(body: str) -> set[str]:
    """The names that a composite's body calls and does not define."""
    parts = nodes(parsed(body))
    calls = [node.func for node in parts if isinstance(node, ast.Call)]
    blocks = {node.name for node in parts if isinstance(node, ast.FunctionDef)}
    return {call.id for call in calls if isinstance(call, ast.Name)} - blocks


def lost_updates(forward: str, buffers: Collection[str]) -> list[str]:
    """The buffers whose names `forward` gives new values, which it then does not store."""
    parts = nodes(parsed(forward))
    kept: set[ast.AST] = {node.target for node in parts if isinstance(node, ast.AugAssign)}
    stored = set()
    for node in parts:
        match node:
            case ast.Assign([ast.Name(name) as target], value) if _is_view_of(value, name):
                kept.add(target)
            case ast.Attribute(ast.Name("self"), name, ast.Store()):
                stored.add(name)
            case ast.Attribute(ast.Attribute(ast.Name("self"), name), "copy_" | "data"):
                stored.add(name)
    assigned = [n for n in parts if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store)]
    return sorted({n.id for n in assigned if n not in kept and n.id in buffers} - stored)


def _is_view_of(value: ast.expr, name: str) -> bool:
    match value:
        case ast.Call(inner) | ast.Subscript(inner):
            return _is_view_of(inner, name)
        case ast.Attribute(inner, method):
            return bool(_SAME_VALUES.fullmatch(method)) and _is_view_of(inner, name)
    return isinstance(value, ast.Name) and value.id == name


def is_norm_weight(spec: Spec, key: str, rank: int) -> bool:
    """Whether a parameter is a norm's: by the op's category, its name or its torch layer."""
    *path, name = key.split(".")
    is_named_so = (rank <= 1 or not path) and _NORM_NAME.search(".".join(path) or name)
    if is_named_so or (spec.category == "normalization" and not path):
        return True
    table = spec.torch or Torch()
    code = table.modules[path.pop(0)] if path and path[0] in table.modules else table.module
    last = parsed(code.code).body[-1] if code else None
    layer = last.value if isinstance(last, ast.Expr | ast.Return) else None
    for part in path:  # into nn.Sequential(...)
        inner = layer.args if isinstance(layer, ast.Call) and part.isdecimal() else []
        layer = inner[int(part)] if inner and int(part) < len(inner) else None
    return isinstance(layer, ast.Call) and bool(_TORCH_NORM.fullmatch(ast.unparse(layer.func)))
