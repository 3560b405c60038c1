"""Finds syntax errors and undefined names in all of a spec's Python, without running any."""

from __future__ import annotations

import ast
import re
import textwrap
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import partial
from keyword import iskeyword
from pathlib import Path

from pyflakes.checker import Checker
from pyflakes.messages import UndefinedLocal, UndefinedName

from opspec.base.diagnostics import Diagnostic, Error, Span, did_you_mean
from opspec.base.dtypes import COMPUTE
from opspec.spec.format import helpers, python
from opspec.spec.format.schedule import axis_names
from opspec.spec.format.statements import PARSE_ERRORS, statements
from opspec.spec.op import Op
from opspec.symbolic.expression import QUIET

_PROVIDED = python.PROVIDED | {"inf", "nan"}
_Found = Iterator[tuple[Span, str, tuple[str, ...]]]


def code_diagnostics(op: Op) -> tuple[Diagnostic, ...]:
    spec = op.spec
    found = [
        Diagnostic("E_SPEC", f"{spec.name}: {message}", span, helps=helps)
        for span, message, helps in _mistakes(op)
    ]
    lines = {(d.span.file, d.line) for d in found if d.span}
    for table in helpers.TABLES:
        try:
            helpers.check_imports(spec, table)
        except Error as caught:
            found += [
                d for d in caught.diagnostics if not d.span or (d.span.file, d.line) not in lines
            ]
    return tuple(dict.fromkeys(found))


def _mistakes(op: Op) -> _Found:
    spec = op.spec
    for file in helpers.helper_files(spec):
        yield from _checked(file.text, file.line_span, ())
    names = {table: _PROVIDED | _bound(helpers.entries(spec, table)) for table in helpers.TABLES}
    for table in helpers.TABLES:
        for code in helpers.entries(spec, table):
            yield from _checked(code, partial(spec.find_line, code), names[table])
    for code, table, given in _bodies(op):
        yield from _checked(code, partial(spec.find_line, code), names[table], given)


def _bodies(op: Op) -> Iterator[tuple[str, helpers.Table, set[str]]]:
    """The code that runs as a function's body, with its helpers' table and what it is given."""
    spec, ports = op.spec, op.input_names
    sizes = axis_names((*spec.shape.inputs, *spec.shape.outputs))
    values = {name for name in op.value_names | sizes if name.isidentifier()} | {COMPUTE}
    if torch := spec.torch:
        built = values | ports | {*torch.modules, *torch.parameters, *torch.buffers}
        built |= {"self", "module"}
        for _, code in python.snippets(torch):
            yield code.code, "torch", values | ports if code is torch.module else built
        if torch.forward:
            yield torch.forward.code, "torch", built | {"training"}
    for reference in spec.reference:
        yield reference.code, "verify", values | ports | {"weights", "training"}
    for maker in spec.verify.inputs.values():
        yield maker, "verify", values | ports
    for gradient in spec.verify.gradient.values():
        yield gradient, "verify", values | ports | {"weights", "training", "grad", "grads"}
    for upgrade in spec.upgrades:
        if upgrade.weights is not None:
            yield upgrade.weights, "torch", values | {"weights"}
    for rule in spec.stands_for.codes():  # torch names its arguments, so any name may be one
        yield rule, "stands_for", {n for n in re.findall(r"[A-Za-z_]\w*", rule) if not iskeyword(n)}


def _bound(codes: Sequence[str]) -> set[str]:
    names: set[str] = set()
    for code in codes:
        try:
            names |= {name for statement in statements(code) for name in statement.binds}
        except PARSE_ERRORS:
            # The syntax error is reported. Its helpers are not undefined as well.
            names |= set(re.findall(r"\w+", code))
    return names


def _checked(
    code: str, line: Callable[[int], Span], known: Collection[str], given: set[str] | None = None
) -> _Found:
    """Code that is a module or, with `given`, the body of a function with those parameters."""
    try:
        tree = ast.parse(textwrap.dedent(code), QUIET)
        if given is not None:
            function = ast.parse(f"def _({', '.join(sorted(given))}): pass").body[0]
            assert isinstance(function, ast.FunctionDef)
            function.body, tree.body = tree.body or function.body, [function]
        compile(tree, QUIET, "exec", dont_inherit=True)  # it finds a `break` outside a loop
    except PARSE_ERRORS as caught:
        reason = getattr(caught, "msg", caught)
        yield line(getattr(caught, "lineno", None) or 1), f"invalid Python syntax: {reason}", ()
        return
    for node in ast.walk(tree):
        if isinstance(node, ast.stmt) and node not in tree.body and _imports_helper(node):
            fix = "move it to the top level of `helpers`, or of the helper file"
            yield line(node.lineno), "a helper file cannot be imported here", (fix,)
    for message in sorted(Checker(tree, builtins=known).messages, key=lambda m: m.lineno):
        if isinstance(message, UndefinedName | UndefinedLocal):
            name = str(message.message_args[0])
            if not _is_set_in_its_loop(tree, name, message.lineno):
                options = {*known, *(given or ()), *python.names(code)[1]} - {name}
                yield line(message.lineno), f"`{name}` is not defined", did_you_mean(name, options)


def _imports_helper(node: ast.stmt) -> bool:
    return helpers.imported_path(node, Path()) is not None


def _is_set_in_its_loop(tree: ast.Module, name: str, line: int) -> bool:
    """pyflakes takes a name that an earlier round of a loop has set for undefined."""
    loops = [node for node in ast.walk(tree) if isinstance(node, ast.For | ast.While)]
    return any(
        isinstance(node, ast.Name)
        and node.id == name
        and isinstance(node.ctx, ast.Store)
        and node.lineno > line
        for loop in loops
        if loop.lineno <= line <= (loop.end_lineno or 0)
        for node in ast.walk(loop)
    )
