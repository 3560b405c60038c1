"""The keys of an argument."""

from __future__ import annotations

from attrs import frozen

from opspec.spec.format.files import File as File
from opspec.spec.format.forms import (
    Form,
    ListOf,
    Scalar,
    key,
)
from opspec.spec.format.model.values import (
    FLAG,
    FORMULA,
    NUMBER,
    TEXT,
    WHOLE,
)
from opspec.symbolic.expression import Expression

INT_MAX = 2**31 - 1
ARGUMENT_TYPES = (
    "int",
    "ints",
    "axis",
    "axes",
    "float",
    "floats",
    "number",
    "bool",
    "str",
    "dtype",
    "equation",
    "sizes",
    "block",
)

AXIS_TYPES = ("axis", "axes")


@frozen
class Argument:
    """An entry of `[args]`."""

    type: str = key(
        Scalar(str, choices=ARGUMENT_TYPES),
        "`ints` and `floats` are tuples, for which one number may stand. An `axis` may be "
        "negative. `axes` is one axis, or a tuple of different ones. A "
        "`number` stays an int or a float, as it was written. An "
        "`equation` names axes, as in `b (h d) -> b h d`. `sizes` collects all other keywords. "
        "A `block` is an op, a `def` block or an imported network, for a composite's `body` to "
        "call; formulas, defaults and samples have its name.",
    )
    doc: str = key(TEXT, "One sentence, as plain text.", "")
    default: object = key(Form(), "The value where a call gives none.", None)
    default_from: Expression | None = key(
        FORMULA, "A default computed from other arguments or from sizes.", None
    )
    optional: bool = key(FLAG, "The argument may be left out, and is then `None`.", False)
    binds: str | None = key(
        TEXT, "The size that it equals. With no default, or given as `None`, it is inferred.", None
    )
    positional: bool = key(FLAG, "It may be given without its name, in the file's order.", False)
    variadic: bool = key(FLAG, "An `ints` that takes all remaining positional values.", False)
    partial: bool = key(
        FLAG, "An `ints` that gives only the first sizes of the pack that it binds.", False
    )
    min: float | None = key(NUMBER, "The least value. A size's is 1 unless given.", None)
    max: float | None = key(
        NUMBER, f"The greatest value. An int's is {INT_MAX} unless given.", None
    )
    above: float | None = key(NUMBER, "The value must be greater than this.", None)
    below: float | None = key(NUMBER, "The value must be less than this.", None)
    choices: tuple[object, ...] = key(
        ListOf(Form()), "The allowed values. Words listed for a number are allowed beside it.", ()
    )
    length: Expression | None = key(
        FORMULA,
        "How many values `ints` or `floats` has. One number is repeated to that.",
        None,
    )
    rank: Expression | None = key(
        FORMULA,
        "How many axes `axis` or `axes` counts over; by default, the first input's.",
        None,
    )
    meets: str | None = key(
        TEXT,
        "The input that a `number` is combined with. Where that holds integers or bools, the "
        "number must be an int that its dtype holds.",
        None,
    )
    integer_min: int | None = key(WHOLE, "The least value where it `meets` integers.", None)
    unset: object = key(Form(), "A value that means the same as leaving the argument out.", None)
    otherwise: str | None = key(
        TEXT, "The inputs' dtype family that an optional `dtype` stands for when left out.", None
    )
    unpacked: bool = key(
        FLAG, "An `int` that, left out, is the number of names in `a, b = op(...)`.", False
    )
    if_list: str | None = key(
        TEXT, "The argument that gets a list given in this one's place.", None
    )
    aliases: tuple[str, ...] = key(ListOf(TEXT), "Other keywords for the argument.", ())
    incidental: bool = key(
        FLAG,
        "It does not change what trained weights compute in eval mode, as a dropout rate does "
        "not, so `load_weights` lets it differ from a saved model's.",
        False,
    )
