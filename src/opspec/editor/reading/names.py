"""Where a text gives its names their meaning, and where its imports lead."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator, Sequence

from attrs import frozen

from opspec.base.diagnostics import Error, Span
from opspec.editor.document import Document, Place
from opspec.frontend.imports.library import is_in_zoo, key_of

_END: Place = (2**62, 0)
_MOST_IMPORTS_FOLLOWED = 20
_COMPREHENSIONS = (ast.ListComp, ast.GeneratorExp)


@frozen(eq=False)
class Binding:
    """A name, which holds from `start` to `stop`. `node` is its statement, or `None` for a port."""

    name: str
    document: Document
    span: Span
    node: ast.AST | None
    start: Place = (0, 0)
    stop: Place = _END

    @property
    def is_block(self) -> bool:
        return isinstance(self.node, ast.FunctionDef)

    @property
    def is_import(self) -> bool:
        return isinstance(self.node, ast.Import | ast.ImportFrom)


def visible(document: Document, place: Place) -> list[Binding]:
    """The names in the scopes around a place. Of two that are alike, the first is meant."""
    statements = document.source.statements
    scopes = [[*_contract(document), *_bindings(document, statements)]]
    while block := next((b for b in _blocks(statements) if _holds(document, b, place)), None):
        statements, spans = block.body, document.source.span
        parameters = [*block.args.args, *block.args.kwonlyargs]
        own = [Binding(each.arg, document, spans(each), each) for each in parameters]
        scopes.append([*own, *_bindings(document, statements)])
    found = []
    for scope in reversed(scopes):
        found += [each for each in scope if each.span.start <= place <= each.span.end]
    for scope in reversed(scopes):
        earlier = [each for each in scope if each.start <= place <= each.stop]
        found += sorted(earlier, key=lambda each: each.start, reverse=True)
    # A block sees what is defined after it, and a loop what its last pass assigned.
    later = (each for scope in reversed(scopes) for each in scope)
    return found + [each for each in later if each.start > place and each.stop == _END]


def meaning(document: Document, name: str, place: Place, called: bool) -> Binding | Document | None:
    """Through imports. A document is a whole network. `None` leaves the name to the ops."""
    found = [each for each in visible(document, place) if each.name == name]
    if called and name in document.registry:
        # Variables and ops are looked up apart, as in `relu = relu()`. A parameter may hold an op.
        found = [b for b in found if b.is_block or b.is_import]
    elif called:
        found.sort(key=lambda each: not (each.is_block or each.is_import))
    return followed(found[0]) if found else None


def followed(binding: Binding) -> Binding | Document:
    """What an import brings, or else the binding itself."""
    for _ in range(_MOST_IMPORTS_FOLLOWED):  # files may import each other by mistake
        target = _imported(binding)
        if not isinstance(target, Binding):
            return target or binding
        binding = target
    return binding


def top_level(document: Document) -> list[Binding]:
    return list(_bindings(document, document.source.statements))


def imported_file(document: Document, words: list[str], is_relative: bool) -> Document | None:
    library, key = document.library(), key_of("", words, is_relative)
    try:
        if not (words and library.has(key)):
            return None
        source = library.source(key)
    except Error:  # its diagnostic says why
        return None
    ops = document.registry.built_in() if is_in_zoo(key) else document.registry
    return Document(source.text, source.file, ops, document.dtype, document.unsaved)


def comment_above(document: Document, line: int) -> list[str]:
    start = line - 1
    while start > 0 and document.lines[start - 1].lstrip().startswith("#"):
        start -= 1
    return [text.strip() for text in document.lines[start : line - 1]]


def _imported(binding: Binding) -> Binding | Document | None:
    node, document = binding.node, binding.document
    if not isinstance(node, ast.Import | ast.ImportFrom):
        return None
    wanted = next(alias.name for alias in node.names if _name_of(alias) == binding.name)
    module = (node.module or "") if isinstance(node, ast.ImportFrom) else ""
    words = module.split(".") if module else []
    is_relative = isinstance(node, ast.ImportFrom) and node.level == 1
    if file := imported_file(document, words, is_relative):
        named = [each for each in top_level(file) if each.name == wanted]
        return named[-1] if named else file if wanted == words[-1] else None
    return imported_file(document, [*words, *wanted.split(".")], is_relative)


def _name_of(alias: ast.alias) -> str:
    return alias.asname or alias.name.rpartition(".")[2]


def _contract(document: Document) -> Iterator[Binding]:
    """The inputs, and the names on their axes."""
    source = document.source
    seen: set[str] = set()
    for port in source.contract.inputs if source.contract else ():
        if (span := source.contract_span(port.extent)) is None:
            continue
        for name in [name for name in (port.name, *port.variables) if name not in seen]:
            seen.add(name)
            yield Binding(name, document, _word_in(document, span, name), None)


def _bindings(document: Document, statements: Sequence[ast.stmt]) -> Iterator[Binding]:
    span = document.source.span
    for node in _in_scope(statements):
        if isinstance(node, ast.FunctionDef):
            own = _word_in(document, span(node), node.name)
            yield Binding(node.name, document, own, node, own.start)
        elif isinstance(node, ast.Import | ast.ImportFrom):
            for alias in node.names:
                yield Binding(_name_of(alias), document, span(alias), node, span(node).start)
        elif isinstance(node, ast.Assign):
            for name in _stored(node.targets):
                yield Binding(name.id, document, span(name), node, span(node).end)
        elif isinstance(node, ast.For):
            for name in _stored([node.target]):
                yield Binding(name.id, document, span(name), node, span(node.iter).end)
        elif isinstance(node, _COMPREHENSIONS):
            for name in _stored([loop.target for loop in node.generators]):
                yield Binding(name.id, document, span(name), node, span(node).start, span(node).end)


def _stored(targets: Sequence[ast.expr]) -> list[ast.Name]:
    names = [node for target in targets for node in ast.walk(target) if isinstance(node, ast.Name)]
    return [name for name in names if isinstance(name.ctx, ast.Store)]


def _in_scope(statements: Sequence[ast.stmt]) -> Iterator[ast.AST]:
    """Every node, in the text's order, but for those inside a `def`."""
    waiting: list[ast.AST] = list(reversed(statements))
    while waiting:
        yield (node := waiting.pop())
        if not isinstance(node, ast.FunctionDef):
            waiting += reversed(list(ast.iter_child_nodes(node)))


def _blocks(statements: Sequence[ast.stmt]) -> Iterator[ast.FunctionDef]:
    return (node for node in _in_scope(statements) if isinstance(node, ast.FunctionDef))


def _holds(document: Document, block: ast.FunctionDef, place: Place) -> bool:
    """By indentation, so that a line which is still being typed after its end counts."""
    (line, column), span = place, document.source.span(block)
    if line <= span.end[0]:
        return line >= span.line
    between = [text for text in document.lines[span.end[0] : line - 1] if text.strip()]
    here = document.lines[line - 1]
    starts = [len(text) - len(text.lstrip()) + 1 for text in between if text.lstrip()[0] != "#"]
    starts.append(len(here) - len(here.lstrip()) + 1 if here.strip() else column)
    return min(starts) > span.column


def _word_in(document: Document, span: Span, word: str) -> Span:
    found = re.compile(rf"\b{re.escape(word)}\b").search(span.text, span.column - 1)
    return document.span(span.line, found.start() + 1, len(word)) if found else span
