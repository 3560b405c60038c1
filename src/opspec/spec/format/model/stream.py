"""The keys that say how an op goes on along a time axis."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from attrs import frozen

from opspec.spec.format.forms import Key, ListOf, Record, TableOf, key
from opspec.spec.format.model.values import EMPTY, FORMULA, SOURCE, TEXT, WHEN
from opspec.symbolic.expression import Expression

TIME_AXIS = "time"
POSITIONS = "positions"
WIDE = "wide"
PLACES = "places"
ROW, COLUMN, UNKNOWN, IS_FLOAT = "row", "column", "unknown", "is_float"
# What `step` sees beside its state and what `forward` does.
STEP_NAMES = frozenset({TIME_AXIS, POSITIONS, "append", "is_first", "is_single"})
_ZERO, _ONE = Expression.parse("0"), Expression.parse("1")


@frozen
class State:
    """An entry of `[stream.state]`, a tensor that a step hands on: its shape alone, or a table."""

    shape: Expression = key(
        FORMULA, "Its shape. With the time axis in it, it is a cache, which starts empty."
    )
    when: Expression | None = key(FORMULA, WHEN, None)
    dtype: str | None = key(
        TEXT,
        "A dtype; a port, for that one's; or `wide`, for the model's and at least float32. The "
        "model's, unless given.",
        None,
    )


@frozen
class Window:
    """The `[stream.window]` table: each output position reads a run of the first input's."""

    size: Expression = key(FORMULA, "How many positions a window spans.")
    stride: Expression = key(FORMULA, "How far each starts after the last; 1 unless given.", _ONE)
    before: Expression = key(FORMULA, "How many positions of padding precede the first.", _ZERO)
    fill: Expression = key(FORMULA, "The padding's value; 0 unless given.", _ZERO)
    unread: Expression = key(FORMULA, "How many last positions of a window it ignores.", _ZERO)


@frozen
class Pairs:
    """The `[stream.pairs]` table, for tables with two time axes, as masks and scores have."""

    value: Expression | None = key(
        FORMULA,
        "The output in one cell, from the inputs and any buffer in that cell, its `row` and its "
        "`column`; or `unknown`. It is worked out on intervals, to see what a mask hides.",
        None,
    )
    masked: Expression | None = key(
        FORMULA,
        "Where it does not look ahead after all: what its inputs must hold, written as in "
        "`value`, in every cell whose column is after its row. `is_float` tells whether its "
        "tables hold floats.",
        None,
    )
    step: str | None = key(
        SOURCE,
        "The chunk's rows of a table, with a column for each position so far. It also sees "
        "`places`, which has for each axis the indices of those cells in the whole table.",
        None,
    )
    mixes: Expression | None = key(FORMULA, "The sizes on which `step` cannot have time.", None)


@frozen
class Stream:
    """The `[stream]` table. Its formulas also see `time`, the number of the input's time axis."""

    mixes: Expression | None = key(
        FORMULA,
        "The sizes along which values affect each other, or depend on their place. Along any "
        "other, the op acts position by position. `[]` says that it is elementwise.",
        None,
    )
    repeats: Expression | None = key(
        FORMULA, "Where each position gives a run of positions, as in upsampling.", None
    )
    order: Expression | None = key(
        FORMULA, "It only moves values: it puts the axes in this order, and then reshapes.", None
    )
    factors: Expression | None = key(FORMULA, "A shape that it gives before `order`.", None)
    lengths: tuple[str, ...] = key(
        ListOf(TEXT), "Arguments that may hold the length of the time axis.", ()
    )
    unread: tuple[str, ...] = key(
        ListOf(TEXT), "Inputs whose values it does not read, and which so pass no time on.", ()
    )
    along: Expression | None = key(
        FORMULA, "The size, or sizes, along which it goes on by `step` or `window`.", None
    )
    when: Expression | None = key(FORMULA, "Where it can. Elsewhere it looks ahead.", None)
    advice: str | None = key(TEXT, "What to suggest where it looks ahead.", None)
    state: Mapping[str, State] = key(
        TableOf(Record(State, "shape")), "The tensors that `step` reads and assigns.", EMPTY
    )
    begin: str | None = key(
        SOURCE,
        "Statements that assign first values to the state, from the inputs that have no time "
        "axis. The rest starts as zeros.",
        None,
    )
    shared: str | None = key(
        SOURCE,
        "Statements whose names `step` reads, such as a table of positions. They see no weights, "
        "and run once for all calls that give them the same values.",
        None,
    )
    step: str | None = key(SOURCE, "The outputs for a chunk, in place of `forward`.", None)
    whole: Mapping[str, Expression] = key(
        TableOf(FORMULA), "For an input, the axis on which it gets all positions so far.", EMPTY
    )
    keep: Expression | None = key(
        FORMULA, "The most positions that its caches hand on; all, where this is `None`.", None
    )
    window: Window | None = key(Record(Window), "For an op that slides along the axis.", None)
    pairs: Pairs = key(Record(Pairs), "For an op that makes or reads masks and scores.", Pairs())
    macs: Expression | None = key(
        FORMULA,
        "Multiply-adds for the last position alone. Unless given, what one more adds to `macs`.",
        None,
    )

    def codes(self) -> Iterator[tuple[Key, str]]:
        for name, code in (("begin", self.begin), ("shared", self.shared), ("step", self.step)):
            if code is not None:
                yield ("stream", name), code
        if self.pairs.step:
            yield ("stream", "pairs", "step"), self.pairs.step

    def formulas(self) -> Iterator[tuple[Key, Expression | None]]:
        for name in ("mixes", "repeats", "order", "factors", "along", "when", "keep", "macs"):
            yield ("stream", name), getattr(self, name)
        yield ("stream", "pairs", "mixes"), self.pairs.mixes
        for name, state in self.state.items():
            yield ("stream", "state", name), state.shape
            yield ("stream", "state", name), state.when
        for name, axis in self.whole.items():
            yield ("stream", "whole", name), axis
        for name in Record(Window).keys if self.window else ():
            yield ("stream", "window", name), getattr(self.window, name)
