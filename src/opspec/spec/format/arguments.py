"""Validates an op's arguments, one at a time or as an attrs class."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from typing import Any, SupportsIndex

import attrs

from opspec.base.diagnostics import did_you_mean, error, guess, listing
from opspec.base.dtypes import COMPUTE, INTEGER_RANGES, REAL_DTYPES, dtype_advice
from opspec.spec.format.model.arguments import INT_MAX, Argument
from opspec.symbolic.equation import parse_equation
from opspec.symbolic.pack import Pack
from opspec.symbolic.size import Size, bounds

PRESET_KEYWORD = "policy"
CALL_OPTIONS = ("name", "init", "trainable", "tie")
_REAL = ("float", "floats", "number")
_WORDS = ("str", "dtype", "block")
_NOUNS = {
    "int": "a whole number",
    "axis": "a whole number",
    "ints": "a whole number or a tuple of them",
    "axes": "a whole number or a tuple of them",
    "floats": "a finite number or a tuple of them",
    "float": "a finite number",
    "number": "a finite number",
    "bool": "True or False",
    "str": "a string",
    "dtype": "the name of a dtype",
    "block": "an op or a block",
}


class ArgumentError(ValueError):
    """A value that an argument does not take. The message continues "`name` ..."."""

    def __init__(self, message: str, *helps: str) -> None:
        super().__init__(message)
        self.helps = helps


def is_required(argument: Argument) -> bool:
    has_fallback = argument.default is not None or argument.default_from is not None
    collects = argument.variadic or argument.type == "sizes"
    return not (has_fallback or argument.optional or argument.binds or collects)


def limits(argument: Argument) -> tuple[float | None, float | None]:
    """The least and greatest value, with the built-in ones filled in."""
    if argument.type not in ("int", "ints"):
        return argument.min, argument.max
    low = 1 if argument.min is None and argument.binds else argument.min
    return low, INT_MAX if argument.max is None else argument.max


def choices(argument: Argument) -> tuple[object, ...]:
    return argument.choices or ((COMPUTE, *REAL_DTYPES) if argument.type == "dtype" else ())


def validator(argument: Argument) -> Callable[[object], object]:
    """A function that gives a value's canonical form, or raises `ArgumentError`.

    `None` in the result stands for a value to infer or to derive.
    """
    if argument.type in ("equation", "sizes"):
        return _equation if argument.type == "equation" else _sizes
    kind, allowed, unset = argument.type, choices(argument), argument.unset
    low, high = limits(argument)
    least, most = low or 0, high or 0
    words = [choice for choice in allowed if isinstance(choice, str)]
    numbers = [choice for choice in allowed if not isinstance(choice, str)]
    nullable = bool(argument.binds or argument.optional or argument.default_from)

    def wrong_type(value: object) -> ArgumentError:
        beside = [] if kind in _WORDS else words
        wanted = listing([_NOUNS[kind], *map(repr, beside)], "or")
        helps = did_you_mean(value, words) if isinstance(value, str) else ()
        return ArgumentError(f"must be {wanted}, not {brief(value)}", *helps)

    def number(value: object) -> object:
        if type(value) is not int and type(value) is not float:
            raise wrong_type(value)
        if kind in _REAL:
            if not abs(value) < 1e308:
                raise wrong_type(value)
            if kind != "number" or not -(2**63) <= value < 2**63:  # torch takes no longer int
                value = float(value)
        elif type(value) is not int:
            raise wrong_type(value)
        if value == unset:
            return None
        if low is not None and value < low:
            inferred = {"None": "write None for a size to infer"}
            needs = "give the size: one is inferred only where other sizes determine it"
            helps = guess("-1", inferred, needs) if value == -1 and argument.binds else ()
            raise ArgumentError(f"must be at least {low}, not {brief(value)}", *helps)
        if high is not None and value > high:
            raise ArgumentError(f"must be at most {high}, not {brief(value)}")
        if low is None and kind not in _REAL and abs(value) > (high or INT_MAX):
            raise ArgumentError(f"must be at least {-INT_MAX}, not {brief(value)}")
        if argument.above is not None and value <= argument.above:
            raise ArgumentError(f"must be greater than {argument.above}, not {value}")
        if argument.below is not None and value >= argument.below:
            raise ArgumentError(f"must be less than {argument.below}, not {value}")
        if numbers and value not in numbers:
            raise ArgumentError(f"must be {listing(map(repr, allowed), 'or')}, not {value}")
        return value

    quick = kind == "int" and not numbers and low is not None
    quick = quick and argument.above is None and argument.below is None

    def validate(value: object) -> object:
        if quick and type(value) is int and least <= value <= most and value != unset:
            return value
        if type(value) is str:
            if value in words or (kind in ("str", "block") and not words):
                return value
            if kind in _WORDS:
                wanted = listing(map(repr, words), "or")
                advice = dtype_advice if kind == "dtype" else did_you_mean
                raise ArgumentError(f"must be {wanted}, not {brief(value)}", *advice(value, words))
        elif value is None:
            if nullable:
                return None
        elif kind in ("axes", "floats") and isinstance(value, tuple | list):
            if not value:
                raise ArgumentError("must have at least one value")
            if None in (items := Pack(map(number, value))):
                raise ArgumentError(f"cannot have {unset} in a tuple, as in {brief(value)}")
            return items
        elif kind == "ints" and isinstance(value, tuple | list):
            items = Pack([None if n is None and argument.binds else number(n) for n in value])
            if argument.binds or None not in items:
                return items
            if set(items) == {None}:
                return None
            if argument.default_from is None:
                raise ArgumentError(f"cannot mix {unset} with other values, as in {brief(value)}")
            return items
        elif kind == "floats" and argument.length is None:
            return None if number(value) is None else validate((value,))
        elif kind == "ints" and argument.length is None:
            return validate((value,))
        elif kind == "bool":
            if type(value) is bool and numbers and value not in numbers:
                raise ArgumentError(f"must be {not value}")
            if type(value) is bool:
                return value
        elif kind not in _WORDS:
            return number(value)
        raise wrong_type(value)

    return validate


def misfit(argument: Argument, value: object, dtype: str) -> str | None:
    """Why a number cannot be combined with a tensor of this dtype, if it cannot."""
    if value is None or dtype not in INTEGER_RANGES:
        return None
    low, high = INTEGER_RANGES[dtype]
    low = low if argument.integer_min is None else max(low, argument.integer_min)
    if isinstance(value, Size):
        is_safe = high >= INT_MAX and bounds(value)[0] >= low
        return None if is_safe else "must be a fixed number"
    if type(value) is not int:
        return f"must be an int, not {brief(value)}"
    return None if low <= value <= high else f"must be from {low} to {high}, not {value}"


def _equation(value: object) -> object:
    if not isinstance(value, str):
        raise ArgumentError(f"must be a string, not {brief(value)}")
    try:
        parse_equation(value)
    except ValueError as caught:
        raise ArgumentError(str(caught)) from None
    return value


def _sizes(value: object) -> object:
    if value is None:
        return None
    if not isinstance(value, dict):
        raise ArgumentError(f"must be keywords such as h=4, not {brief(value)}")
    for name, size in value.items():
        if type(size) is not int or not 1 <= size <= INT_MAX:
            raise ArgumentError(f"must be whole numbers from 1 up, but `{name}` is {brief(size)}")
    return tuple(sorted(value.items())) or None


def whole_number(name: str, value: SupportsIndex) -> int:
    with suppress(TypeError):
        if not isinstance(value, bool) and (number := operator.index(value)) >= 1:
            return number
    raise error("E_ARGUMENT", f"`{name}` must be a whole number from 1 up, not {brief(value)}")


def brief(value: object) -> str:
    """A value as a message shows it."""
    if isinstance(value, int) and abs(value) > 10**30:
        return f"a number of {int(math.log10(abs(value))) + 1} digits"
    if isinstance(value, tuple | list) and (len(value) > 8 or any(map(_is_nested, value))):
        return f"a list of {len(value)} values"
    text = "a dict" if isinstance(value, dict) else repr(value)
    return text if len(text) <= 60 else f"{text[:57]}..."


def _is_nested(value: object) -> bool:
    return isinstance(value, tuple | list | dict)


class Arguments(Mapping[str, Any]):
    """The base of every op's argument class. Read a value as `args.dim` or `args["dim"]`."""

    __slots__ = ()

    def __getitem__(self, name: str) -> Any:
        if name not in attrs.fields_dict(type(self)):  # type: ignore[arg-type]
            raise KeyError(name)
        return getattr(self, name)

    def __iter__(self) -> Iterator[str]:
        return iter(attrs.fields_dict(type(self)))  # type: ignore[arg-type]

    def __len__(self) -> int:
        return len(attrs.fields(type(self)))  # type: ignore[arg-type]

    def __reduce__(self) -> tuple[object, ...]:
        # A class made at run time cannot be found by name in another process.
        return dict, (dict(self),)

    @classmethod
    def resolved(cls, values: Mapping[str, object]) -> Arguments:
        """An instance for values that the solver checked; one may be a run-time size's formula."""
        instance = object.__new__(cls)
        for name, value in values.items():
            object.__setattr__(instance, name, value)
        return instance


def argument_class(
    name: str, arguments: Mapping[str, Argument], convert: Callable[[str, object], object]
) -> type[Arguments]:
    """A frozen attrs class with a field for each argument, validated by `convert`."""

    def declare(keyword: str, argument: Argument) -> object:
        default = () if argument.variadic and argument.default is None else argument.default
        return attrs.field(
            default=attrs.NOTHING if is_required(argument) else default,
            converter=lambda value: convert(keyword, value),
            kw_only=True,
        )

    fields = {keyword: declare(keyword, argument) for keyword, argument in arguments.items()}
    return attrs.make_class(
        f"{class_name(name)}Args", fields, bases=(Arguments,), frozen=True, slots=True, eq=False
    )


def class_name(name: str) -> str:
    return "".join(word[:1].upper() + word[1:] for word in name.split("_"))
