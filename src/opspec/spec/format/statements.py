"""Splits Python text into its top-level statements, with the global names that each touches."""

from __future__ import annotations

import ast
import textwrap
from collections.abc import Iterator, Mapping
from functools import lru_cache

from attrs import frozen

from opspec.symbolic.expression import QUIET

PARSE_ERRORS = (SyntaxError, ValueError, RecursionError, MemoryError)
_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
_NAMED = (*_FUNCTIONS, ast.ClassDef)
_COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)


@frozen(eq=False)
class Statement:
    """`text` begins on `line`. An import of several names is one statement for each."""

    node: ast.stmt
    text: str
    line: int
    binds: tuple[str, ...]
    reads: frozenset[str]
    reads_at_once: frozenset[str]  # when it runs, and not only when a function is called

    @property
    def only_defines(self) -> bool:
        """Whether nothing is lost by leaving it out where its names are not used."""
        match self.node:
            case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.ClassDef():
                return not self.node.decorator_list
            case ast.Assign(targets):
                return not any(isinstance(t, ast.Attribute | ast.Subscript) for t in targets)
        return isinstance(self.node, ast.Import | ast.ImportFrom | ast.AnnAssign) and bool(
            self.binds
        )

    @property
    def imports(self) -> str | None:
        """The dotted name of what it binds, if it is an import."""
        match self.node:
            case ast.Import([ast.alias(name, asname)]):
                return name if asname else name.partition(".")[0]
            case ast.ImportFrom(module, [ast.alias(name)]):
                return f"{module}.{name}"
        return None

    def renamed(self, names: Mapping[str, str]) -> str:
        """Its text with other global names, on the same lines."""
        tree = ast.parse(self.text, QUIET)
        lines = [line.encode() for line in self.text.split("\n")]  # columns count bytes
        uses = [(node, name) for node, name, _ in _globals(tree, frozenset()) if name in names]
        for node, name in sorted(uses, key=lambda use: -use[0].col_offset):
            if isinstance(node, ast.alias):
                old = ast.unparse(node)
                new = f"{node.name} as {names[name]}"
            elif isinstance(node, _NAMED):
                old, new = f" {name}", f" {names[name]}"
            else:
                old, new = name, names[name]
            line, start = lines[node.lineno - 1], node.col_offset
            rest = line[start:].replace(old.encode(), new.encode(), 1)
            lines[node.lineno - 1] = line[:start] + rest
        return b"\n".join(lines).decode()


@lru_cache(maxsize=256)
def statements(code: str) -> tuple[Statement, ...]:
    """All but the docstring, `from __future__` and a script's `if __name__ == "__main__"`."""
    source = textwrap.dedent(code)
    lines = source.split("\n")
    found: list[Statement] = []
    for node in ast.parse(source, QUIET).body:
        match node:
            case ast.Expr(ast.Constant()) | ast.ImportFrom("__future__"):
                pass
            case ast.If(ast.Compare(ast.Name("__name__"), [ast.Eq()], [ast.Constant("__main__")])):
                pass
            case ast.Import(aliases):
                found += [_import(ast.Import([alias]), alias) for alias in aliases]
            case ast.ImportFrom(module, aliases, level):
                found += [_import(ast.ImportFrom(module, [a], level), a) for a in aliases]
            case _:
                found.append(_statement(node, lines))
    return tuple(found)


def _import(node: ast.stmt, alias: ast.alias) -> Statement:
    binds = () if alias.name == "*" else (_bound_by(alias),)
    return Statement(node, ast.unparse(node), alias.lineno, binds, frozenset(), frozenset())


def _statement(node: ast.stmt, lines: list[str]) -> Statement:
    decorators = node.decorator_list if isinstance(node, _NAMED) else []
    first = min([node.lineno, *(part.lineno for part in decorators)])
    own = [line.encode() for line in lines[first - 1 : node.end_lineno]]
    if not own[-1][node.end_col_offset :].lstrip().startswith(b"#"):
        own[-1] = own[-1][: node.end_col_offset]
    own[0] = own[0][node.col_offset :]
    uses = list(_globals(node, frozenset()))
    loads = [(name, late) for use, name, late in uses if _is_read(use)]
    binds = dict.fromkeys(name for use, name, _ in uses if not _is_read(use))
    at_once = frozenset(name for name, late in loads if not late)
    reads = frozenset(name for name, _ in loads)
    return Statement(node, b"\n".join(own).decode(), first, tuple(binds), reads, at_once)


def _is_read(node: ast.AST) -> bool:
    return isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load)


def _bound_by(alias: ast.alias) -> str:
    return alias.asname or alias.name.partition(".")[0]


_Use = tuple[ast.expr | ast.stmt | ast.alias, str, bool]


def _globals(node: ast.AST, hidden: frozenset[str], late: bool = False) -> Iterator[_Use]:
    """Each use of a global name, and whether it is in a function's body."""
    own: list[_Use] = []
    if isinstance(node, ast.Name):
        own = [(node, node.id, late)]
    elif isinstance(node, ast.alias):
        own = [(node, _bound_by(node), late)]
    elif isinstance(node, _NAMED):
        own = [(node, node.name, late)]
    elif isinstance(node, ast.Global):
        own = [(node, name, late) for name in node.names]
    yield from (use for use in own if use[1] not in hidden)
    body: list[ast.AST] = []
    if isinstance(node, (*_FUNCTIONS, ast.Lambda)):
        body = [node.body] if isinstance(node, ast.Lambda) else [*node.body]
        inner = hidden | _locals(node.args, body)
        for part in body:
            yield from _globals(part, inner, True)
    elif isinstance(node, ast.ClassDef):
        body = [*node.body]
        for part in body:  # what a class's body binds is its own
            yield from (u for u in _globals(part, hidden, late) if u[2] or _is_read(u[0]))
    elif isinstance(node, _COMPREHENSIONS):
        yield from _globals(node.generators[0].iter, hidden, late)
        targets = [name for loop in node.generators for name in ast.walk(loop.target)]
        hidden |= {name.id for name in targets if isinstance(name, ast.Name)}
    for child in ast.iter_child_nodes(node):
        if child not in body:
            yield from _globals(child, hidden, late)


def _locals(parameters: ast.arguments, body: list[ast.AST]) -> frozenset[str]:
    uses = [use for part in body for use in _globals(part, frozenset()) if not use[2]]
    declared = {name for node, name, _ in uses if isinstance(node, ast.Global)}
    bound = {name for node, name, _ in uses if not _is_read(node)}
    named = {n.arg for n in ast.iter_child_nodes(parameters) if isinstance(n, ast.arg)}
    return frozenset((bound | named) - declared)
