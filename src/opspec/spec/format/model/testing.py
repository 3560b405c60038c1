"""The keys that only an op's tests and its page read."""

from __future__ import annotations

import json
import math
from collections.abc import Mapping
from typing import Any

from attrs import frozen

from opspec.base.diagnostics import CODES
from opspec.base.dtypes import PLAN_DTYPES
from opspec.spec.format.files import File as File
from opspec.spec.format.forms import (
    Form,
    Key,
    ListOf,
    Scalar,
    TableError,
    TableOf,
    key,
)
from opspec.spec.format.model.values import (
    EMPTY,
    FORMULA,
    IMPORTS,
    SOURCE,
    TEXT,
    WHEN,
    WHOLE,
)
from opspec.symbolic.expression import Expression


class Values(Form[Any]):
    """A tensor's values: a number or a flag, or lists of them. A complex one is text, "1+2j"."""

    def read(self, value: object, key: Key) -> Any:
        if isinstance(value, list):
            return tuple([self.read(item, key) for item in value])
        try:
            complex(value if isinstance(value, str | int | float) else "")
        except (ValueError, OverflowError):
            raise TableError(key, f"must hold numbers, not {value!r}") from None
        return math.nan if value != value else value  # one NaN, so that equal examples are equal


def values_text(values: Any, width: int = 70, indent: int = 1) -> str:
    """As TOML. What is wider than `width` has a line for each row, `indent` columns in."""
    if not isinstance(values, tuple):
        return json.dumps(values) if isinstance(values, bool | str) else repr(values)
    items = [values_text(item, width, indent + 1) for item in values]
    line = f"[{', '.join(items)}]"
    if (len(line) <= width and "\n" not in line) or not values or type(values[0]) is not tuple:
        return line
    return "[" + f",\n{' ' * indent}".join(items) + "]"


@frozen
class Reference:
    """An entry of `reference`: its code alone, or a table."""

    code: str = key(
        SOURCE,
        "The outputs, computed another way. It sees the inputs, arguments and sizes, the "
        "`weights` by key, and `training`. One that reads `training` also runs in training mode.",
    )
    when: Expression | None = key(FORMULA, WHEN, None)
    requires: tuple[str, ...] = key(ListOf(TEXT), "Packages that it imports.", ())


@frozen
class Verify:
    """The `[verify]` table: what generated cases need to know, and what is done on purpose."""

    causal: Expression | None = key(
        FORMULA, "Where this holds, no output position depends on a later input position.", None
    )
    time_axis: Expression | None = key(FORMULA, "The axis of positions; 1 unless given.", None)
    padding_mask: str | None = key(TEXT, "The port that is false at positions to hide.", None)
    samples: Mapping[str, tuple[Any, ...]] = key(
        TableOf(ListOf(Form())),
        "Values to draw an argument or a size from; for an input, the range of its values.",
        EMPTY,
    )
    inputs: Mapping[str, str] = key(
        TableOf(SOURCE),
        "Code that makes a valid input, such as sorted offsets. It sees the arguments, the sizes "
        "and the inputs as drawn, its own too.",
        EMPTY,
    )
    gradient: Mapping[str, str] = key(
        TableOf(SOURCE),
        "The gradient of an input or a weight, where it is not the reference's. The code sees what "
        "a reference does, the first output's gradient `grad`, and all outputs' as `grads`.",
        EMPTY,
    )
    random: Expression | None = key(FORMULA, "Where it draws random numbers in eval mode.", None)
    stateful: Expression | None = key(
        FORMULA, "Where a call in eval mode changes its buffers, or what later calls give.", None
    )
    mixes_samples: Expression | None = key(
        FORMULA, "Where the samples of a batch affect each other. It may read `training`.", None
    )
    overwrites: Mapping[str, Expression] = key(
        TableOf(FORMULA), "For an input, where the op writes into it.", EMPTY
    )
    no_effect: Mapping[str, str] = key(
        TableOf(TEXT), "Arguments that change no weight, output or gradient, with why.", EMPTY
    )
    helpers: tuple[str, ...] = key(
        ListOf(SOURCE), f"Functions that references and the code here may call. {IMPORTS}", ()
    )


@frozen
class Example:
    """An entry of `[[examples]]`. It is shown on the op's page and run as a test."""

    doc: str = key(TEXT, "What it shows, as plain text.", "")
    shape: str = key(TEXT, "The contract.")
    network: str = key(TEXT, "The network's text.")
    dtype: str = key(Scalar(str, choices=PLAN_DTYPES), "The plan's dtype.", "float32")
    output: str | None = key(TEXT, "The first output's expected shape, such as `[B, 8]`.", None)
    parameters: int | None = key(WHOLE, "The expected number of parameters.", None)
    macs: int | None = key(WHOLE, "The expected multiply-adds, for a batch of one.", None)
    given: Mapping[str, Any] = key(
        TableOf(Values()), "The values of each input of the contract, as nested lists.", EMPTY
    )
    gives: Mapping[str, Any] = key(
        TableOf(Values()), "The outputs' expected values for those, in eval mode.", EMPTY
    )
    error: str | None = key(Scalar(str, choices=tuple(CODES)), "The code that it must give.", None)
