"""The keys that only an op's tests and its page read."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from attrs import frozen

from opspec.base.diagnostics import CODES
from opspec.base.dtypes import PLAN_DTYPES
from opspec.spec.format.files import File as File
from opspec.spec.format.forms import (
    Form,
    ListOf,
    Scalar,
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
    """The `[verify]` table: what generated cases need to know."""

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
    helpers: tuple[str, ...] = key(
        ListOf(SOURCE), f"Functions that references may call. {IMPORTS}", ()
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
    error: str | None = key(Scalar(str, choices=tuple(CODES)), "The code that it must give.", None)
