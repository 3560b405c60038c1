"""An op's helpers as definitions. A function is rewritten for the arguments of each call."""

from __future__ import annotations

import ast
import textwrap
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import NamedTuple

from attrs import evolve

from opspec.backend.emit.source.pruning import all_names, names_read, pruned, tidied_function
from opspec.backend.emit.source.units import (
    Line,
    Origin,
    Unit,
    bodies_of,
    lines_of,
    mark_for,
    origin_of,
    own_name,
    placed,
    statements_in,
    unit_of,
)
from opspec.backend.emit.source.values import (
    LOAD,
    UNKNOWN,
    Kind,
    Value,
    is_plain,
    is_pure,
    literal,
    variable,
)
from opspec.spec.format import python
from opspec.spec.format.helpers import Definition, definitions
from opspec.spec.format.statements import statements
from opspec.spec.op import Op

_STANDARD_IMPORTS = (
    "import math",
    "import torch",
    "from torch import nn",
    "import torch.nn as nn",
    "from torch.nn import functional as F",
    "import torch.nn.functional as F",
)


# A function as rewritten for some arguments, the parameters that it has kept, and its result.
_Fitted = tuple[Unit, frozenset[str], Value | None]


class _Argument(NamedTuple):
    """What a call gives a parameter. `nodes` pass it by position: with a star, any number."""

    value: Value
    nodes: tuple[ast.expr, ...]
    by_position: bool
    is_spread: bool = False

    @property
    def can_go(self) -> bool:
        return not self.is_spread and (self.value.is_known or is_pure(self.value.node))

    def inside(self, parameter: str) -> Value:
        """A switch is written into the function. Any other value stays a parameter."""
        known = self.value.known if is_plain(self.value.known) else UNKNOWN
        named = Value(ast.Name(parameter.lstrip("*"), LOAD), known, kind=self.value.kind)
        return self.value if self.value.is_switch else named


@lru_cache(maxsize=1024)
def helpers_of(op: Op) -> Helpers:
    return Helpers(op)


def function_unit(
    name: str, parameters: Iterable[str], body: list[ast.stmt], helpers: Helpers, at: Origin | None
) -> Unit:
    parameters = list(parameters)
    head = Line(0, f"def {own_name()}({', '.join(parameters)}):", "", at)
    lines = [head, *lines_of(body or [placed(ast.Pass(), at)], 1)]
    unit = unit_of(name, lines, helpers.library, {*parameters, *all_names(body)})
    helpers.library[unit.mark] = (unit,)
    return unit


class Helpers:
    """`library` gains the definitions that are asked for. `always` are run for their effects."""

    def __init__(self, op: Op, more_code: Iterable[str] = ()) -> None:
        table = op.spec.torch
        assert table
        self._spec = op.spec
        self._codes = [code.code for _, code in python.snippets(table)]
        self._codes += [table.forward.code] if table.forward else []
        self._codes += more_code
        read = {name for code in self._codes for name in python.names(code)[0]}
        found = definitions(op.spec, read) if table.helpers else ()
        self._all = [entry for entry in found if entry.text.strip() not in _STANDARD_IMPORTS]
        self._trees = {entry: _without_annotations(entry) for entry in self._all}
        self._reads = {e: e.reads & names_read(tree) for e, tree in self._trees.items()}
        self._binders: dict[str, list[Definition]] = {}
        for entry in self._all:
            for name in () if self._is_package(entry) else entry.names:
                self._binders.setdefault(name, []).append(entry)
        effects = set(definitions(op.spec, ()) if table.helpers else ())
        self._effects = [e for e in self._all if e in effects or self._is_package(e)]
        self.library: dict[str, tuple[Unit, ...]] = {}
        self._copies: dict[Definition, Unit] = {}
        self._fitted: dict[object, _Fitted] = {}
        self.always = tuple(map(self._copy, self._needed(())))
        self.text = "\n".join([*self._codes, *(entry.text for entry in self._all)])

    def parsed(self, code: str) -> list[ast.stmt]:
        """Some of the spec's code, where a lone expression is what it returns."""
        spans = python.lines_of(self._spec, code)
        source = textwrap.dedent(code).strip("\n")
        body = _parsed_on(source, spans[0].file, [span.line for span in spans])
        if len(body) == 1 and isinstance(body[0], ast.Expr):
            return [placed(ast.Return(body[0].value), origin_of(body[0]))]
        return body

    def has(self, name: str) -> bool:
        return name in self._binders

    def reference(self, name: str) -> Value:
        if not self.has(name):
            return literal(float(name)) if name in ("inf", "nan") else variable(name)
        mark = self._mark(name)
        if mark not in self.library:
            self.library[mark] = tuple(map(self._copy, self._needed([name])))
        return variable(mark)

    def call(self, name: str, args: list[Value], keywords: dict[str, Value]) -> Value | None:
        function = self._function(name)
        given = _bound(function.args, args, keywords) if function else None
        if not function or given is None:
            return None
        key = name, *[(word, _facts(argument)) for word, argument in given.items()]
        if key not in self._fitted:
            self._fitted[key] = self._fit(function, given)
        unit, parameters, result = self._fitted[key]
        passed = [(word, argument) for word, argument in given.items() if word in parameters]
        count = sum(argument.by_position for _, argument in passed)
        # A bare number says little, so those at the end go by name.
        while count and passed[count - 1][1].value.is_literal:
            count -= 1
        nodes = [node for _, argument in passed[:count] for node in argument.nodes]
        words = [ast.keyword(word, argument.value.node) for word, argument in passed[count:]]
        made = ast.Call(ast.Name(unit.mark, LOAD), nodes, words)
        if result and is_plain(result.known) and all(a.can_go for a in given.values()):
            return result if result.is_literal else Value(made, result.known, kind=result.kind)
        return Value(made, kind=result.kind if result else Kind.ANYTHING)

    def _fit(self, function: ast.FunctionDef, given: dict[str, _Argument]) -> _Fitted:
        inside = {word.lstrip("*"): argument.inside(word) for word, argument in given.items()}
        body, result = pruned(function.body, inside, self)
        read = names_read(body)
        kept = [
            word
            for word, argument in given.items()
            if not argument.can_go or (word in read and not argument.value.is_switch)
        ]
        unit = function_unit(function.name, kept, body, self, origin_of(function))
        if result and result.is_known and not _is_idle(body):
            result = variable(function.name, result.kind)
        return unit, frozenset(kept), result

    def _function(self, name: str) -> ast.FunctionDef | None:
        """The helper, if it is an ordinary function that does not call itself."""
        match [node for entry in self._binders.get(name, ()) for node in self._trees[entry]]:
            case [ast.FunctionDef(decorator_list=[]) as node] if not node.args.kwarg:
                (entry,) = self._binders[name]
                unusual = ast.Global | ast.Yield | ast.YieldFrom
                has_state = any(isinstance(part, unusual) for part in ast.walk(node))
                return None if has_state or entry in self._needed(self._reads[entry]) else node
        return None

    def _needed(self, names: Iterable[str]) -> list[Definition]:
        queue = [*self._effects, *(e for name in names for e in self._binders.get(name, ()))]
        found: set[Definition] = set()
        while queue:
            if (entry := queue.pop()) not in found:
                found.add(entry)
                queue += [e for name in self._reads[entry] for e in self._binders.get(name, ())]
        return [entry for entry in self._all if entry in found]

    def _mark(self, name: str) -> str:
        first, *others = self._binders[name]
        if first.is_import and not others:
            return mark_for(name, first.text)
        return mark_for(name, [(e.file, e.line, e.text) for e in self._needed([name])])

    def _copy(self, entry: Definition) -> Unit:
        """The statement as it is, but for the names of helpers."""
        if entry not in self._copies:
            marks = {n: self._mark(n) for n in (*entry.names, *self._reads[entry]) if self.has(n)}
            text = statements(entry.text)[0].renamed(marks) if marks else entry.text
            body = _without_annotations(evolve(entry, text=text))
            body = [tidied_function(n, self) if isinstance(n, ast.FunctionDef) else n for n in body]
            lines = tuple(lines_of(body))
            identity = [line.text for line in lines] if entry.is_import else lines
            self._copies[entry] = Unit(
                mark_for("", identity), lines, (), frozenset(all_names(body))
            )
        return self._copies[entry]

    def _is_package(self, entry: Definition) -> bool:
        """`import a.b` binds `a`, which no other name can stand for."""
        node = self._trees[entry][0]
        return (
            isinstance(node, ast.Import) and "." in node.names[0].name and not node.names[0].asname
        )


def _parsed_on(code: str, file: str, lines: Sequence[int]) -> list[ast.stmt]:
    """`lines` has the line of the file for each line of the code."""
    body = ast.parse(code, file).body
    for node in statements_in(body):
        placed(node, Origin(file, lines[min(node.lineno, len(lines)) - 1]))
    return body


def _without_annotations(entry: Definition) -> list[ast.stmt]:
    """Those would need imports of their own, and docstrings would tell of what is pruned."""
    body = _parsed_on(entry.text, entry.file, entry.lines)
    for node in statements_in(body):
        if isinstance(node, ast.FunctionDef):
            node.returns = None
            for part in ast.walk(node.args):
                if isinstance(part, ast.arg):
                    part.annotation = None
        for inner in bodies_of(node):
            if isinstance(inner[0], ast.Expr) and isinstance(inner[0].value, ast.Constant):
                inner[:] = inner[1:] or [placed(ast.Pass(), origin_of(node))]
    return body


def _bound(
    declared: ast.arguments, args: list[Value], keywords: dict[str, Value]
) -> dict[str, _Argument] | None:
    """Each parameter's argument, in the order of the call. `None` unless it is plain which."""
    positional = [part.arg for part in (*declared.posonlyargs, *declared.args)]
    by_position = [_Argument(value, (value.node,), True) for value in args]
    stars = [n for n, value in enumerate(args) if isinstance(value.node, ast.Starred)]
    if stars and stars[0] < len(positional):
        # Where every parameter needs a value, one star must stand for all that are left over.
        width = sum(name not in keywords for name in positional) - len(args) + 1
        if len(stars) > 1 or declared.defaults or declared.vararg or width < 1:
            return None
        star = by_position[stars[0]].nodes
        by_position[stars[0] : stars[0] + 1] = [_spread(star), *[_spread(())] * (width - 1)]
    given = dict(zip(positional, by_position, strict=False))
    names = {*positional, *(part.arg for part in declared.kwonlyargs)}
    if declared.vararg and len(given) == len(positional):
        rest = tuple([value.node for value in args[len(positional) :]])
        names.add(word := f"*{declared.vararg.arg}")
        given[word] = _spread(rest)
    elif declared.vararg or len(by_position) > len(positional):
        return None
    if not keywords.keys() <= names - given.keys():
        return None
    given |= {word: _Argument(value, (), False) for word, value in keywords.items()}
    defaults = [
        *reversed([*zip(positional[::-1], declared.defaults[::-1], strict=False)]),
        *zip([part.arg for part in declared.kwonlyargs], declared.kw_defaults, strict=True),
    ]
    for name, default in defaults:
        if default and name not in given:
            try:
                value = ast.literal_eval(default)
            except (TypeError, ValueError):
                return None
            if not is_plain(value):
                return None
            given[name] = _Argument(literal(value), (), False)
    return given if given.keys() == names else None


def _spread(nodes: tuple[ast.expr, ...]) -> _Argument:
    return _Argument(variable("_"), nodes, True, is_spread=True)


def _facts(argument: _Argument) -> tuple[object, ...]:
    value = argument.value
    return value.is_known and repr(value.known), value.is_switch, value.kind, argument.can_go


def _is_idle(body: list[ast.stmt]) -> bool:
    """Whether statements do nothing but work out what the last one returns."""
    return all(isinstance(node, ast.Assign) and is_pure(node) for node in body[:-1]) and all(
        isinstance(target, ast.Name)
        for node in body[:-1]
        for target in getattr(node, "targets", ())
    )
