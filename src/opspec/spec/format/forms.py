"""How TOML values become frozen objects. The model declares a form for each of its keys."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from functools import cache
from typing import Any

import attrs

from opspec.base.diagnostics import did_you_mean, listing
from opspec.symbolic.expression import NotationError

Key = tuple[str | int, ...]
_KINDS = {str: "text", int: "a whole number", float: "a number", bool: "true or false"}


class TableError(Exception):
    """A mistake in a spec, at a key. The loader adds the file and the line."""

    def __init__(self, key: Key, message: str, *helps: str, code: str = "E_SPEC") -> None:
        super().__init__(message)
        self.key, self.helps, self.code = key, helps, code


class Form:
    """Accepts any value."""

    def read(self, value: Any, key: Key) -> Any:
        return tuple(value) if isinstance(value, list) else value


class Scalar(Form):
    def __init__(self, *kinds: type, choices: tuple[str, ...] = ()) -> None:
        self.kinds, self.choices = kinds, choices

    def read(self, value: Any, key: Key) -> Any:
        if type(value) not in self.kinds:
            wanted = listing([_KINDS[kind] for kind in self.kinds], "or")
            raise TableError(key, f"must be {wanted}, not {value!r}")
        if isinstance(value, float) and not math.isfinite(value):
            raise TableError(key, f"must be finite, not {value}", "leave the key out for no limit")
        if self.choices and value not in self.choices:
            wanted = listing(self.choices, "or")
            helps = did_you_mean(value, self.choices)
            raise TableError(key, f"must be {wanted}, not {value!r}", *helps)
        return value


class Keyed(str):
    """Text that knows its key, so that the same text under two keys has two places."""

    key: Key


class Source(Scalar):
    """Code, in which a line may have to be pointed at."""

    def __init__(self) -> None:
        super().__init__(str)

    def read(self, value: Any, key: Key) -> Keyed:
        text = Keyed(super().read(value, key))
        text.key = key
        return text


class Parsed(Form):
    """Text in one of the spec's notations. A bare number or boolean stands for itself."""

    def __init__(self, parse: Callable[[str], Any]) -> None:
        self.parse = parse

    def read(self, value: Any, key: Key) -> Any:
        if not isinstance(value, str | int):
            raise TableError(key, f"must be text, not {value!r}", "put it in quotes")
        try:
            return self.parse(str(value))
        except NotationError as caught:
            raise TableError(key, str(caught), *caught.helps) from None


class ListOf(Form):
    """A list. A single item may stand without its brackets."""

    def __init__(self, item: Form) -> None:
        self.item = item

    def read(self, value: Any, key: Key) -> tuple[Any, ...]:
        items = value if isinstance(value, list) else [value]
        return tuple([self.item.read(item, (*key, index)) for index, item in enumerate(items)])


class TableOf(Form):
    """A table whose keys the author chooses."""

    def __init__(self, item: Form) -> None:
        self.item = item

    def read(self, value: Any, key: Key) -> Mapping[str, Any]:
        if not isinstance(value, dict):
            raise TableError(key, f"must be a table, not {value!r}")
        return {name: self.item.read(item, (*key, name)) for name, item in value.items()}


class Record(Form):
    """A table with the keys of an attrs class. A bare value fills the `short` key."""

    def __init__(self, model: type, short: str | None = None) -> None:
        self.model, self.short = model, short

    def read(self, value: Any, key: Key, **extra: Any) -> Any:
        keys = keys_of(self.model)
        if not isinstance(value, dict):
            if self.short is None:
                raise TableError(key, f"must be a table, not {value!r}")
            return self.model(**{self.short: keys[self.short].metadata["form"].read(value, key)})
        for name in value:
            if name not in keys:
                raise TableError((*key, name), "is not a known key", *_unknown_key(name, key, keys))
        for name, declared in keys.items():
            if declared.default is attrs.NOTHING and name not in value:
                raise TableError((*key, name), "is missing", f"add it. {declared.metadata['doc']}")
        read = {
            name: keys[name].metadata["form"].read(v, (*key, name)) for name, v in value.items()
        }
        return self.model(**read, **extra)


def key(form: Form, doc: str, default: Any = attrs.NOTHING) -> Any:
    """A field that a spec file sets."""
    return attrs.field(default=default, kw_only=True, metadata={"form": form, "doc": doc})


@cache
def keys_of(model: type) -> dict[str, attrs.Attribute[Any]]:
    return {field.name: field for field in attrs.fields(model) if "form" in field.metadata}


def _unknown_key(name: str, parent: Key, keys: Mapping[str, Any]) -> tuple[str, ...]:
    helps = did_you_mean(name, keys) or (f"the keys here are {listing(keys)}",)
    if parent == ("weights",) or parent[:1] == ("weights",):
        return (*helps, 'quote a name that has dots: "proj.weight" = "[D, C]"')
    return helps
