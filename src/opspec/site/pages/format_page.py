"""The spec format, read from the model that the loader itself follows."""

from __future__ import annotations

import inspect
import json
from collections.abc import Iterator

import attrs

from opspec.site.markup import Markup, code, joined
from opspec.spec.format.forms import Form, ListOf, Parsed, Record, Scalar, TableOf
from opspec.spec.format.model.spec import Spec
from opspec.spec.format.model.values import FORMULA
from opspec.symbolic.expression import Expression, environment
from opspec.symbolic.functions import FUNCTIONS, SCOPED_FUNCTIONS
from opspec.symbolic.scope import Scope
from opspec.symbolic.show import show

_SCALARS = {str: "text", int: "integer", float: "number", bool: "boolean"}


@attrs.frozen
class KeyRow:
    name: str
    type: Markup
    default: Markup
    doc: Markup


@attrs.frozen
class Table:
    """One kind of TOML table. `short` is the key that a bare value stands for."""

    name: str
    doc: Markup
    short: str | None
    keys: list[KeyRow]


def tables() -> list[Table]:
    """The top level first, then each kind of table that it can hold."""
    records = {record.model: record for record in _records(Record(Spec))}
    return [
        Table(
            model.__name__,
            _doc(model),
            record.short,
            [_row(name, field) for name, field in record.keys.items()],
        )
        for model, record in records.items()
    ]


def functions() -> dict[str, Markup]:
    """Each function of formulas, with its docstring."""
    return {name: _doc(function) for name, function in (FUNCTIONS | SCOPED_FUNCTIONS).items()}


def evaluated(formula: str) -> str:
    """The value of a formula over plain numbers."""
    return show(Expression.parse(formula).evaluate(environment(Scope())))


def _doc(thing: object) -> Markup:
    return Markup(" ".join((inspect.getdoc(thing) or "").split()))


def _records(form: Form[object]) -> Iterator[Record[object]]:
    if isinstance(form, ListOf | TableOf):
        yield from _records(form.item)
    elif isinstance(form, Record):
        yield form
        for field in form.keys.values():
            yield from _records(field.metadata["form"])


def _row(name: str, field: attrs.Attribute[object]) -> KeyRow:
    default = Markup("required" if field.default is attrs.NOTHING else "")
    if isinstance(field.default, str | int) and field.default != "":
        default = code(json.dumps(field.default))
    return KeyRow(
        name, Markup(_type(field.metadata["form"])), default, Markup(field.metadata["doc"])
    )


def _type(form: Form[object]) -> str:
    match form:
        case Scalar():
            return joined(map(code, form.choices)) or _SCALARS[form.kinds[-1]]
        case Parsed():
            return "[formula](#formulas)" if form is FORMULA else "[signature](#signatures)"
        case ListOf():
            return f"list of {_type(form.item)}"
        case TableOf():
            return f"table of {_type(form.item)}"
        case Record():
            return f"[{form.model.__name__}](#{form.model.__name__.lower()})"
    return "any value"
