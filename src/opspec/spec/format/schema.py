"""A JSON Schema of the spec format, for editors. It is derived from the loader's own model."""

from __future__ import annotations

import attrs

from opspec.spec.format.forms import Form, ListOf, Parsed, Record, Scalar, TableOf
from opspec.spec.format.model.spec import Spec

Schema = dict[str, object]
_TYPES: dict[type, str] = {str: "string", int: "integer", float: "number", bool: "boolean"}


def json_schema() -> Schema:
    """Draft 7, which TOML editors read. It checks keys and types; formulas are only text to it."""
    root = Record(Spec)
    return {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": "An opspec op",
        **_describe(root),
        # A file that extends others, or takes groups, may get any key from them.
        "if": {"not": {"anyOf": [{"required": ["extends"]}, {"required": ["takes"]}]}},
        "then": _requirements(root),
    }


def _describe(form: Form[object]) -> Schema:
    match form:
        case Scalar():
            kinds: Schema = {"type": [_TYPES[kind] for kind in form.kinds]}
            return kinds | {"enum": list(form.choices)} if form.choices else kinds
        case Parsed():
            return {"type": ["string", "integer", "boolean"]}
        case ListOf():
            # Lists are not merged entry by entry, so each entry must be complete.
            item = _describe(form.item)
            if required := _requirements(form.item):
                item["allOf"] = [required]
            return {"anyOf": [{"type": "array", "items": item}, item]} if item else {}
        case TableOf():
            return {"type": "object", "additionalProperties": _describe(form.item)}
        case Record():
            properties = {name: _property(key) for name, key in form.keys.items()}
            table = {"type": "object", "properties": properties, "additionalProperties": False}
            return {"anyOf": [table, properties[form.short]]} if form.short else table
    return {}


def _property(key: attrs.Attribute[object]) -> Schema:
    schema = {"description": key.metadata["doc"], **_describe(key.metadata["form"])}
    return schema | {"default": key.default} if type(key.default) in _TYPES else schema


def _requirements(form: Form[object]) -> Schema:
    """The keys that must be present, at any depth of tables."""
    if isinstance(form, TableOf) and (inner := _requirements(form.item)):
        return {"additionalProperties": inner}
    if not isinstance(form, Record):
        return {}
    keys = form.keys
    nested = {name: _requirements(key.metadata["form"]) for name, key in keys.items()}
    found = {
        "required": [name for name, key in keys.items() if key.default is attrs.NOTHING],
        "properties": {name: schema for name, schema in nested.items() if schema},
    }
    return {word: value for word, value in found.items() if value}
