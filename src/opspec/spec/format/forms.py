"""How TOML values become frozen objects. The model declares a form for each of its keys."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Mapping
from functools import cache
from typing import Any, Generic, NoReturn, TypeVar, cast

import attrs

from opspec.base.diagnostics import Span, did_you_mean, listing
from opspec.base.toml_places import Key as Key
from opspec.symbolic.expression import NotationError

T = TypeVar("T")
T_co = TypeVar("T_co", covariant=True)
_KINDS: dict[type, str] = {
    str: "text",
    int: "a whole number",
    float: "a number",
    bool: "true or false",
}


class TableError(Exception):
    """A mistake in a spec, at a key. The loader adds the key's place, unless it has a `span`."""

    def __init__(
        self, key: Key, message: str, *helps: str, code: str = "E_SPEC", span: Span | None = None
    ) -> None:
        super().__init__(message)
        self.key, self.helps, self.code, self.span = key, helps, code, span


class Table(dict[str, T]):
    """Specs are shared, so their tables are read-only. Unlike a mapping proxy, this pickles."""

    __slots__ = ()

    def _refuse(self, *args: object, **keywords: object) -> NoReturn:
        raise TypeError("this table is read-only; `dict(table)` gives a copy to change")

    __setitem__ = __delitem__ = __ior__ = _refuse
    clear = pop = popitem = setdefault = update = _refuse

    def __reduce__(self) -> tuple[object, ...]:
        return Table, (dict(self),)


class Form(Generic[T_co]):
    """Accepts any value."""

    def read(self, value: object, key: Key) -> T_co:
        return cast(T_co, tuple(value) if isinstance(value, list) else value)


class Scalar(Form[T_co]):
    def __init__(self, *kinds: type[T_co], choices: tuple[str, ...] = ()) -> None:
        self.kinds, self.choices = kinds, choices

    def read(self, value: object, key: Key) -> T_co:
        if type(value) not in self.kinds:
            wanted = listing([_KINDS[kind] for kind in self.kinds], "or")
            raise TableError(key, f"must be {wanted}, not {value!r}")
        if isinstance(value, float) and not math.isfinite(value):
            raise TableError(key, f"must be finite, not {value}", "leave the key out for no limit")
        if self.choices and value not in self.choices:
            wanted = listing(self.choices, "or")
            helps = did_you_mean(str(value), self.choices)
            raise TableError(key, f"must be {wanted}, not {value!r}", *helps)
        return cast(T_co, value)


class Keyed(str):
    """Text that knows its key, so that the same text under two keys has two places."""

    key: Key


class Source(Scalar[str]):
    """Code, in which a line may have to be pointed at."""

    def __init__(self) -> None:
        super().__init__(str)

    def read(self, value: object, key: Key) -> Keyed:
        text = Keyed(super().read(value, key))
        text.key = key
        return text


class Parsed(Form[T_co]):
    """Text in one of the spec's notations. A bare number or boolean stands for itself."""

    def __init__(self, parse: Callable[[str], T_co]) -> None:
        self.parse = parse

    def read(self, value: object, key: Key) -> T_co:
        if not isinstance(value, str | int):
            raise TableError(key, f"must be text, not {value!r}", "put it in quotes")
        try:
            return self.parse(str(value))
        except NotationError as caught:
            raise TableError(key, str(caught), *caught.helps) from None


class ListOf(Form[tuple[T_co, ...]]):
    """A list. A single item may stand without its brackets."""

    def __init__(self, item: Form[T_co]) -> None:
        self.item = item

    def read(self, value: object, key: Key) -> tuple[T_co, ...]:
        items = value if isinstance(value, list) else [value]
        return tuple([self.item.read(item, (*key, index)) for index, item in enumerate(items)])


class TableOf(Form[Mapping[str, T_co]]):
    """A table whose keys the author chooses."""

    def __init__(self, item: Form[T_co]) -> None:
        self.item = item

    def read(self, value: object, key: Key) -> Mapping[str, T_co]:
        if not isinstance(value, dict):
            raise TableError(key, f"must be a table, not {value!r}")
        return Table({name: self.item.read(item, (*key, name)) for name, item in value.items()})


class Record(Form[T_co]):
    """A table with the keys of an attrs class. A bare value fills the `short` key."""

    def __init__(self, model: type[T_co], short: str | None = None) -> None:
        self.model, self.short = model, short
        self.keys = keys_of(cast(type, model))

    def read(self, value: object, key: Key, **extra: object) -> T_co:
        keys = self.keys
        if not isinstance(value, dict):
            if self.short is None:
                raise TableError(key, f"must be a table, not {value!r}")
            return self.model(**{self.short: keys[self.short].metadata["form"].read(value, key)})
        if unknown := [name for name in value if name not in keys]:
            helps = _unknown_key(unknown[0], key, keys)
            raise TableError((*key, unknown[0]), "is not a known key", *helps)
        if missing := [n for n, k in keys.items() if k.default is attrs.NOTHING and n not in value]:
            doc = keys[missing[0]].metadata["doc"]
            raise TableError((*key, missing[0]), "is missing", f"add it. {doc}")
        read = {
            name: keys[name].metadata["form"].read(v, (*key, name)) for name, v in value.items()
        }
        return self.model(**read, **extra)


def key(form: Form[object], doc: str, default: object = attrs.NOTHING) -> Any:
    """A field that a spec file sets."""
    return attrs.field(default=default, kw_only=True, metadata={"form": form, "doc": doc})


@cache
def keys_of(model: type) -> dict[str, attrs.Attribute[object]]:
    return {field.name: field for field in attrs.fields(model) if "form" in field.metadata}


def _unknown_key(name: str, parent: Key, keys: Collection[str]) -> tuple[str, ...]:
    helps = did_you_mean(name, keys) or (f"the keys here are {listing(keys)}",)
    if parent[:1] == ("weights",):
        return (*helps, 'quote a name that has dots: "proj.weight" = "[D, C]"')
    return helps
