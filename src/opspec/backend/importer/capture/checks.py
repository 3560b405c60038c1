"""Lets `torch.export` past a check of a tensor's values, such as `assert (x > 0).all()`.

Export cannot tell how such a test comes out. Where its only effect is to raise or to warn, it is
given the answer that the test had on the example.
"""

from __future__ import annotations

import ast
import inspect
import linecache
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

from torch.overrides import TorchFunctionMode

from opspec.backend.importer.places import is_users

READS = ("__bool__", "item", "__int__", "__float__", "equal", "allclose")
_ONLY_REPORTS = ("warn", "warning", "warning_once", "info", "debug", "error", "print")
Place = tuple[str, int, int]


def place_of_check() -> Place | None:
    """Where the user's code now is, if that is in the test of a check."""
    frame = inspect.currentframe()
    while frame and not is_users(frame.f_code.co_filename):
        frame = frame.f_back
    if frame is None:
        return None
    file = frame.f_code.co_filename
    is_check = frame.f_lineno in _lines_of_checks("".join(linecache.getlines(file)))
    return (file, frame.f_lineno, frame.f_lasti) if is_check else None


class PassedChecks(TorchFunctionMode):
    def __init__(self, answers: dict[Place, object]) -> None:
        super().__init__()
        self._answers = answers

    def __torch_function__(
        self, func: Callable[..., Any], types: object, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        if getattr(func, "__name__", "") in READS and (place := place_of_check()) in self._answers:
            return self._answers[place]
        return func(*args, **(kwargs or {}))


@lru_cache(maxsize=32)
def _lines_of_checks(source: str) -> frozenset[int]:
    """A line that has another statement too is not one."""
    try:
        statements = [node for node in ast.walk(ast.parse(source)) if isinstance(node, ast.stmt)]
    except SyntaxError:
        return frozenset()
    lines: set[int] = set()
    others: set[int] = set()
    for node in statements:
        if isinstance(node, ast.Try) and node.handlers:  # what is raised there may be a choice
            others.update(range(node.lineno, (node.body[-1].end_lineno or 0) + 1))
        elif isinstance(node, ast.Assert | ast.If) and _only_reports(node):
            lines.update(range(node.lineno, (node.test.end_lineno or node.lineno) + 1))
        elif not _only_reports(node):
            others.update(
                [node.lineno] if hasattr(node, "body") else [node.lineno, node.end_lineno or 0]
            )
    return frozenset(lines - others)


def _only_reports(node: ast.stmt) -> bool:
    match node:
        case ast.Assert(test) | ast.If(test) if ast.NamedExpr in map(type, ast.walk(test)):
            return False
        case ast.If(body=body, orelse=[]):
            return all(map(_only_reports, body))
        case ast.Expr(ast.Call(ast.Name(name) | ast.Attribute(attr=name))):
            return name in _ONLY_REPORTS
    return isinstance(node, ast.Assert | ast.Raise)
