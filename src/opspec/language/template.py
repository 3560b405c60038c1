"""Unfolds a composite's body once for all values of the widths that it only hands on."""

from __future__ import annotations

import ast
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from typing import Any

from attrs import evolve

from opspec.diagnostics import Error
from opspec.expr.expression import nodes
from opspec.language.graph import Call, Graph
from opspec.language.values import Blank
from opspec.spec.arguments import BadValue


def handed_on(statements: Iterable[ast.stmt]) -> set[str]:
    """The names that stand only as a whole argument of a call, or as a value in a dict."""
    uses: Counter[str] = Counter()
    for node in nodes(ast.Module(list(statements), [])):
        whole: list[ast.expr] = []
        if isinstance(node, ast.FunctionDef):
            return set()  # a block's node would keep the blanks as its arguments
        if isinstance(node, ast.Name):
            uses[node.id] += 1
        elif isinstance(node, ast.Call):
            whole = [*node.args, *[keyword.value for keyword in node.keywords]]
        elif isinstance(node, ast.Dict):
            whole = node.values
        uses.subtract([part.id for part in whole if isinstance(part, ast.Name)])
    return {name for name, others in uses.items() if not others}


class Template:
    """The graph that `unfold(values)` gives with a blank for each of `names`."""

    def __init__(self, unfold: Callable[[dict[str, Any]], Graph], names: Iterable[str]) -> None:
        self._graph: Graph | None = None
        with suppress(Error, TypeError):  # a blank was used as a number after all
            graph = unfold({name: Blank(name) for name in names})
            self._graph = None if graph.problems else graph
        self._blanks = [
            (index, blanks)
            for index, call in enumerate(self._graph.calls if self._graph else ())
            if (blanks := [(i, v.name) for i, v in enumerate(call.args) if type(v) is Blank])
        ]

    def filled(self, values: Mapping[str, Any]) -> Graph | None:
        """The graph for these values, or `None` where only unfolding afresh can tell."""
        if not (graph := self._graph):
            return None
        calls = graph.calls.copy()
        for index, blanks in self._blanks:
            c = calls[index]
            args, validators = list(c.args), c.op.validators if c.op else ()
            for position, name in blanks:
                try:
                    args[position] = validators[position](values[name])
                except BadValue:
                    return None
                if args[position] is None:  # the number that stands for "not given"
                    return None
            rest = c.ports, c.inputs, c.outputs, c.name, c.site, c.trail, c.options
            calls[index] = Call(c.op, tuple(args), *rest)
        return evolve(graph, calls=calls)
