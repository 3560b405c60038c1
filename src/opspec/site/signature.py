"""What a spec's ports, relations and arguments say, in the words of its page."""

from __future__ import annotations

import json
from collections.abc import Iterable
from typing import Any

from attrs import frozen

from opspec.base.diagnostics import listing
from opspec.base.dtypes import COMPUTE
from opspec.site.markup import Markup, code, joined
from opspec.spec.format import python
from opspec.spec.format.arguments import choices, is_required, limits
from opspec.spec.format.model.arguments import Argument
from opspec.spec.format.model.spec import PortDetail, Spec
from opspec.symbolic.expression import Expression
from opspec.symbolic.pattern import Port


@frozen
class PortRow:
    name: str
    direction: str
    pattern: str
    dtype: str
    doc: str
    facts: Markup


@frozen
class ArgumentRow:
    name: str
    positional: bool
    type: str
    default: Markup
    constraints: Markup
    doc: str


@frozen
class Rule:
    """A relation that holds only `when` something does, or that torch does not ask for."""

    text: str
    when: str
    stricter: bool


def literal(value: Any) -> str:
    """A value as a network writes it."""
    return json.dumps(value, ensure_ascii=False) if isinstance(value, str) else repr(value)


def keywords(values: Iterable[tuple[str, Any]]) -> str:
    return ", ".join(f"{name}={literal(value)}" for name, value in values)


def relation_line(spec: Spec) -> str:
    """What always holds: relations, their and the defaults' exact divisions, and bindings.

    Those that are stricter than torch are among the `rules`, which say so.
    """
    always = [r.require for r in spec.relations if r.when is None and not r.stricter]
    axes = [axis.value for port in spec.shape.outputs for axis in port.axes or ()]
    given = {name for port in spec.shape.inputs for name in port.variables}
    bindings = [
        f"{argument.binds} {'starts with' if argument.partial else '=='} {name}"
        for name, argument in spec.args.items()
        if argument.binds and argument.binds not in given
    ]
    of_defaults = [
        f"{division} unless {name} is given"
        for name, argument in spec.args.items()
        if argument.default_from
        for division in _divisions([argument.default_from])
    ]
    divisions = [*_divisions([*always, *axes]), *of_defaults]
    return "; ".join(dict.fromkeys([*map(str, always), *divisions, *bindings]))


def rules(spec: Spec) -> list[Rule]:
    """One for each condition."""
    required: dict[tuple[str, bool], list[Expression]] = {}
    for r in spec.relations:
        if r.when or r.stricter:
            required.setdefault((str(r.when or ""), r.stricter), []).append(r.require)
    return [
        Rule("; ".join(dict.fromkeys([*map(str, each), *_divisions(each)])), when, stricter)
        for (when, stricter), each in required.items()
    ]


def named_formulas(spec: Spec) -> dict[str, Expression]:
    """The entries of `[let]` that the page mentions. Those that only code uses are left out."""
    shown = [
        spec.macs,
        *(axis.value for port in spec.shape.outputs for axis in port.axes or ()),
        *(e for r in spec.relations for e in (r.require, r.when)),
        *(e for a in spec.args.values() for e in (a.default_from, a.length, a.rank)),
        *(e for p in spec.ports.values() for e in (p.count, p.when, p.below, p.holds_indices)),
        *(e for w in (spec.weights or {}).values() for e in (w.shape, w.when, *w.each.values())),
    ]
    names = {name for formula in shown if formula for name in formula.names}
    names |= python.names(spec.body or "")[0]
    while more := {n for name in names & spec.let.keys() for n in spec.let[name].names} - names:
        names |= more
    return {name: formula for name, formula in spec.let.items() if name in names}


def port_rows(spec: Spec) -> list[PortRow]:
    def row(port: Port, direction: str) -> PortRow:
        detail = spec.ports.get(port.name, PortDetail())
        facts = [
            port.optional and "optional",
            direction == "input" and port.name in spec.stretch and "may be stretched",
            port.variadic and direction == "input" and f"{detail.min} or more tensors",
            detail.count and Markup(f"{code(detail.count)} tensors"),
            detail.when and Markup(f"only when {code(detail.when)}"),
            detail.below and Markup(f"values from 0 to below {code(detail.below)}"),
            detail.holds_indices
            and Markup(f"int64 where {code(detail.holds_indices)}, else as the first input"),
        ]
        dtype = port.dtype or COMPUTE
        notes = joined(filter(None, facts), "; ")
        return PortRow(port.name, direction, port.pattern, dtype, detail.doc, notes)

    sides = (("input", spec.shape.inputs), ("output", spec.shape.outputs))
    return [row(port, direction) for direction, ports in sides for port in ports]


def argument_rows(spec: Spec) -> list[ArgumentRow]:
    return [
        ArgumentRow(
            _starred(name, argument),
            argument.positional or argument.variadic,
            argument.type,
            _default(argument),
            _constraints(argument),
            argument.doc,
        )
        for name, argument in spec.args.items()
    ]


def call_parts(spec: Spec) -> dict[str, str]:
    """Each argument as `call_form` writes it, those that go by position first."""

    def written(name: str, argument: Argument) -> str:
        if is_required(argument) or _starred(name, argument) != name:
            return _starred(name, argument)
        if argument.default is None and (argument.default_from or argument.binds):
            return f"{name}={'...' if argument.default_from else '?'}"
        return f"{name}={_written_default(argument)}"

    ordered = sorted(spec.args.items(), key=lambda item: not _is_positional(item[1]))
    return {name: written(name, argument) for name, argument in ordered}


def call_form(spec: Spec) -> str:
    """The call with its defaults, where `?` is inferred and `...` computed."""
    parts = call_parts(spec)
    first = [part for name, part in parts.items() if _is_positional(spec.args[name])]
    rest = list(parts.values())[len(first) :]
    star = ["*"] if rest and not any(part[0] == "*" for part in [*first, rest[0]]) else []
    return f"{spec.name}({', '.join([*first, *star, *rest])})"


def _is_positional(argument: Argument) -> bool:
    return argument.positional or argument.variadic


def _written_default(argument: Argument) -> str:
    return str(argument.default) if argument.type == "block" else literal(argument.default)


def _starred(name: str, argument: Argument) -> str:
    return f"{'**' if argument.type == 'sizes' else '*' * argument.variadic}{name}"


def _divisions(expressions: Iterable[Expression]) -> list[str]:
    dividends: dict[str, dict[str, None]] = {}
    for expression in expressions:
        for divisor, dividend in expression.divisions:
            dividends.setdefault(divisor, {})[dividend] = None
    return [f"{divisor} must divide {listing(each)}" for divisor, each in dividends.items()]


def _default(argument: Argument) -> Markup:
    if argument.default is not None:
        return code(_written_default(argument))
    if argument.default_from:
        return Markup(f"from {code(argument.default_from)}")
    if argument.binds:
        return Markup("inferred")
    if is_required(argument):
        return Markup("required")
    return code("()" if argument.variadic else "None")


def _constraints(argument: Argument) -> Markup:
    low, high = limits(argument)
    bounds = ((">=", low), (">", argument.above), ("<=", high), ("<", argument.below))
    allowed = [code(literal(choice)) for choice in choices(argument)]
    numbers_listed = any(not isinstance(choice, str) for choice in argument.choices)
    only_listed = numbers_listed or argument.type in ("str", "dtype")
    facts = [
        *(f"{sign} {value}" for sign, value in bounds if value is not None and not numbers_listed),
        allowed and f"{'one of' if only_listed else 'or'} {joined(allowed)}",
        argument.length and f"one value, or {code(argument.length)} of them",
        argument.rank and f"among {code(argument.rank)} axes",
        argument.binds and f"binds {'the start of ' * argument.partial}{code(argument.binds)}",
        argument.unset is not None and f"{code(literal(argument.unset))} means the default",
        argument.aliases and f"also called {joined(map(code, argument.aliases))}",
    ]
    return Markup("; ".join(map(str, filter(None, facts))))
