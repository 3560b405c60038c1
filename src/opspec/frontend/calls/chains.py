"""Refuses `concat(linear(4), linear(3))`, which reads as two branches and would be a chain."""

from __future__ import annotations

import ast
from collections.abc import Mapping

from opspec.frontend.values import Broken, Tensor, TextError

_LONGEST = 160  # characters of a spelling


class Takers:
    """The calls of one statement that are given no tensor. `start` was current before it."""

    __slots__ = ("chained", "makers", "sites", "start")

    def __init__(self, start: Tensor | None) -> None:
        self.start = start
        self.sites: list[ast.AST] = []
        self.chained: list[ast.AST] = []
        self.makers: list[ast.AST] = []

    def note(self, site: ast.AST, tensor: Tensor, maker: ast.AST | None) -> None:
        self.sites.append(site)
        is_new = self.start is None or tensor.number != self.start.number
        if is_new and maker and type(tensor) is not Broken:
            self.chained.append(site)
            self.makers.append(maker)

    def refusal(self, statement: ast.stmt, variables: Mapping[str, object]) -> TextError:
        site, maker = self.chained[0], self.makers[0]
        earlier = "its own result" if maker is site else f"the result of `{_text(maker)}`"
        message = f"`{_text(site)}` is given no tensor, and would take {earlier}"
        return TextError("E_ARGUMENT", site, message, *self._helps(statement, variables))

    def _helps(self, statement: ast.stmt, variables: Mapping[str, object]) -> list[str]:
        free = (name for n in range(1, 10**6) if (name := f"h{n}") not in variables)
        holders = [
            name
            for name, value in variables.items()
            if isinstance(value, Tensor) and self.start and value.number == self.start.number
        ]
        start = holders[-1] if holders else next(free)
        naming = "" if holders else f"name the result before it `{start}`, and "
        branches = _text(_rewritten(statement, set(self.sites), start, {}))
        helps = [f"for branches, {naming}write `{branches}`"]
        parts = list(_inner_first(statement))
        if any(isinstance(part, ast.comprehension) for part in parts):
            return [*helps, "for a chain, write a `for` loop"]
        names: dict[ast.AST, str] = {}
        lines = []
        for part in [part for part in parts if part in self.sites or part in self.makers]:
            if part is not getattr(statement, "value", None):
                name = next(free)
                lines.append(f"{name} = {ast.unparse(_rewritten(part, set(), '', names))}")
                names[part] = name
        chain = "; ".join([*lines, ast.unparse(_rewritten(statement, set(), "", names))])
        return [*helps, f"for a chain, write `{_short(chain)}`"]


def _inner_first(node: ast.AST) -> list[ast.AST]:
    """The order of evaluation."""
    return [*(part for child in ast.iter_child_nodes(node) for part in _inner_first(child)), node]


def _rewritten(
    node: ast.AST, takers: set[ast.AST], start: str, names: Mapping[ast.AST, str]
) -> ast.AST:
    """A copy in which `takers` are given `start`, and the parts in `names` are those names."""

    def copied(value: object) -> object:
        if isinstance(value, list):
            return list(map(copied, value))
        return _rewritten(value, takers, start, names) if isinstance(value, ast.AST) else value

    if node in names:
        return ast.Name(names[node])
    copy = type(node)(**{name: copied(value) for name, value in ast.iter_fields(node)})
    if node in takers and isinstance(copy, ast.Call):
        copy.args.insert(0, ast.Name(start))
    return ast.copy_location(copy, node)


def _text(node: ast.AST) -> str:
    return _short(ast.unparse(node).partition("\n")[0])


def _short(text: str) -> str:
    return text if len(text) <= _LONGEST else f"{text[:_LONGEST]}..."
