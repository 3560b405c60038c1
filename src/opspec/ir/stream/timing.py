"""Follows the time axis through each call, by what its op's `[stream]` table says."""

from __future__ import annotations

import math
from collections.abc import Sequence
from enum import Enum
from typing import NamedTuple, TypeAlias

from opspec.base.diagnostics import Diagnostic, Label
from opspec.ir.stream.masks import Masks, Stored
from opspec.ir.stream.stages import Flat, Stage
from opspec.spec.format.model.stream import Stream
from opspec.symbolic.expression import Expression
from opspec.symbolic.show import show
from opspec.symbolic.size import Dim, Shape, Size, Symbol, leaves, quotient


class Timing(NamedTuple):
    """Where a tensor has time. In a step, its `axis` holds the chunk.

    `length` is how many positions all steps so far have given. The axis holds `outer` runs of
    them, as `[B * T]` does. A table of pairs also has `columns`, with all positions so far.
    If the whole pass has more positions at the end, `unfinished` says why.
    """

    axis: int
    length: Size
    outer: Dim = 1
    columns: int | None = None
    unfinished: Diagnostic | None = None


class Timeless(Enum):
    CONTEXT = "the same in every step"
    SO_FAR = "the result for all positions so far, such as a recurrent layer's last state"


# A diagnostic stands for a tensor that steps cannot give, which matters only if it is needed.
Kind: TypeAlias = Timing | Timeless | Diagnostic


class Sliding(NamedTuple):
    """Windows of `size` positions, of which the op's code gets all but the `skipped` first."""

    size: int
    stride: int
    before: int
    skipped: int
    fill: float


class Form(NamedTuple):
    """How a call runs in a step: by its `forward`, unless it `has_step`.

    `time` is the time axis of its first input that has one. `histories` are the inputs that it
    takes with all their positions so far. One that `has_pairs` takes or gives a table of pairs,
    and one that `is_placed` does so by its `pairs.step`.
    """

    time: int | None
    length: Size
    has_step: bool = False
    window: Sliding | None = None
    histories: tuple[int, ...] = ()
    has_pairs: bool = False
    is_placed: bool = False


class _RefusalError(Exception):
    """Its arguments are the words that follow the op's name, and any helps."""


def exact_ratio(top: Dim, bottom: Dim) -> Dim | None:
    if isinstance(bottom, Size):
        return quotient(top, bottom)
    return ratio if bottom and (ratio := top // bottom) * bottom == top else None


class Timings:
    """`kinds` has each tensor's. `forms` has the calls that the size named `along` reaches.

    `clocks` has, for each length, the first tensor that tells it.
    """

    def __init__(self, flat: Flat, along: str, stored: Stored) -> None:
        self.flat, self.along = flat, along
        self.kinds: dict[int, Kind] = {}
        self.forms: dict[Stage, Form] = {}
        self.clocks: dict[Dim, int] = {}
        self.has_pairs = any(self.time_axes(shape)[1:] for shape in {t[0] for t in flat.types})
        self._masks = Masks(flat, stored, lambda tensor: self.time_axes(self._shape(tensor)))
        for tensor in flat.inputs.values():
            self._note(tensor, self._as_shaped(tensor) or Timeless.CONTEXT)
        for stage in flat.stages:
            try:
                kinds = self._follow(stage)
            except _RefusalError as caught:
                kinds = [self._refusal(stage, *caught.args)] * len(stage.outputs)
            for tensor, kind in zip(stage.outputs, kinds, strict=True):
                self._note(tensor, kind)
            if self.has_pairs:
                self._masks.follow(stage)

    def has_time(self, value: object) -> bool:
        return any(isinstance(leaf, Symbol) and leaf.name == self.along for leaf in leaves(value))

    def time_axes(self, shape: Shape) -> list[int]:
        return [axis for axis, size in enumerate(shape) if self.has_time(size)]

    def _shape(self, tensor: int) -> Shape:
        return self.flat.types[tensor][0]

    def _note(self, tensor: int, kind: Kind) -> None:
        self.kinds[tensor] = kind
        if isinstance(kind, Timing):
            self.clocks.setdefault(kind.length, tensor)

    def _as_shaped(self, tensor: int) -> Timing | None:
        if not (axes := self.time_axes(shape := self._shape(tensor))):
            return None
        length = shape[axes[0]]
        assert isinstance(length, Size)
        return Timing(axes[0], length, 1, axes[1] if axes[1:] else None)

    def _made(self, stage: Stage) -> Timing:
        """For a call that has time in its results alone: some tensor must tell their length."""
        timing = next(filter(None, map(self._as_shaped, stage.outputs)), None)
        if not timing or timing.length not in self.clocks:
            raise _RefusalError(f"depends on the whole of {self.along}")
        return timing

    def _refusal(self, stage: Stage, words: str, *helps: str) -> Diagnostic:
        is_part = stage.span != stage.call.span
        labels = (Label(stage.call.span, f"`{stage.path}` is this call"),) if is_part else ()
        message = f"{stage.instance.op.name} {words}, so the network cannot run step by step"
        return Diagnostic("E_CONSTRAINT", message, stage.span, labels, helps=helps)

    def _looks_ahead(self, stream: Stream) -> _RefusalError:
        helps = [stream.advice] if stream.advice else []
        return _RefusalError(f"looks ahead along {self.along}", *helps)

    def _follow(self, stage: Stage) -> Sequence[Kind]:
        instance, kinds = stage.instance, [self.kinds[tensor] for _, tensor in stage.given]
        if earlier := [kind for kind in kinds if isinstance(kind, Diagnostic)]:
            return earlier[:1] * len(stage.outputs)
        timed = {t: kind for _, t in stage.given if isinstance(kind := self.kinds[t], Timing)}
        counted = [name for name, value in instance.args.items() if self.has_time(value)]
        if not (timed or counted or self.has_time(tuple(map(self._shape, stage.outputs)))):
            return [Timeless.SO_FAR if Timeless.SO_FAR in kinds else Timeless.CONTEXT] * len(
                stage.outputs
            )
        if Timeless.SO_FAR in kinds:
            raise _RefusalError(
                f"looks ahead: it gives each position a result for all of {self.along}"
            )
        if not (stream := instance.op.spec.stream):
            advice = "if it never looks ahead, say how it goes on in a [stream] table of its spec"
            helps = [] if instance.op.is_builtin else [advice]
            raise _RefusalError(f"has no step form along {self.along}", *helps)
        if name := next((name for name in counted if name not in stream.lengths), None):
            raise _RefusalError(f"looks ahead: its `{name}` depends on the whole of {self.along}")
        time = next((timing.axis for timing in timed.values()), None)

        def has_time(formula: Expression | None) -> bool:
            return formula is not None and self.has_time(stage.evaluate(formula, time))

        gives_pairs = bool(self.time_axes(self._shape(stage.outputs[0]))[1:])
        if gives_pairs and stream.pairs.step and not (stream.order or has_time(stream.pairs.mixes)):
            return self._pairs(stage, timed, is_placed=True)
        if has_time(stream.mixes):
            if stream.step or not self._is_masked(stage, stream, timed):
                raise self._looks_ahead(stream)
            return self._over_columns(stage, stream, timed, time)
        read = [tensor for port, tensor in stage.given if port not in stream.unread]
        if not self.has_time(tuple(map(self._shape, (*read, *stage.outputs)))):
            return [Timeless.CONTEXT] * len(stage.outputs)
        if has_time(stream.along):
            return self._stepped(stage, stream, timed, time)
        if stream.order:
            return self._moved(stage, stream, timed)
        if stream.mixes:
            return self._apart(stage, stream, timed, bool(counted))
        raise _RefusalError(f"has no step form along the axis that has {self.along}")

    def _common(self, timings: Sequence[Timing]) -> Timing:
        if len({(timing.length, timing.outer) for timing in timings}) > 1:
            unfinished = [timing.unfinished for timing in timings if timing.unfinished]
            if not unfinished:
                raise _RefusalError(
                    f"is given tensors that go along {self.along} in different ways"
                )
        return next((timing for timing in timings if timing.unfinished), timings[0])

    def _apart(
        self, stage: Stage, stream: Stream, timed: dict[int, Timing], is_counted: bool
    ) -> Sequence[Kind]:
        """Position by position."""
        axes = [self.time_axes(self._shape(tensor)) for tensor in stage.outputs]
        if timed:
            first = self._common(list(timed.values()))
            if first.unfinished and len({timing.length for timing in timed.values()}) > 1:
                return [first.unfinished] * len(axes)
            whole = next(self._shape(t)[own.axis] for t, own in timed.items())
        else:
            first = self._made(stage)
            whole = first.length
        if any(own[1:] for own in axes) or any(t.columns is not None for t in timed.values()):
            if is_counted or not (str(stream.mixes) == "[]" or stream.pairs.masked):
                raise _RefusalError(f"has no step form for two axes of {self.along}")
            return self._pairs(stage, timed)
        may_repeat = stream.repeats and stage.evaluate(stream.repeats, first.axis) is True
        kinds: list[Kind] = []
        for tensor, own in zip(stage.outputs, axes, strict=True):
            rate = exact_ratio(self._shape(tensor)[own[0]], whole) if own else None
            if rate == 1 or (may_repeat and isinstance(rate, int)):
                length = first.length * rate
                assert isinstance(length, Size)
                kinds.append(first._replace(axis=own[0], length=length))
            else:
                kinds.append(self._refusal(stage, *self._looks_ahead(stream).args))
        self.forms[stage] = Form(first.axis if timed else None, first.length)
        return kinds

    def _pairs(
        self, stage: Stage, timed: dict[int, Timing], is_placed: bool = False
    ) -> Sequence[Kind]:
        """An op that gives a table of pairs. What it spreads over the rows needs a history."""
        first = self._common(list(timed.values())) if timed else self._made(stage)
        shape = self._shape(stage.outputs[0])
        axes = self.time_axes(shape)
        if [shape[axis] for axis in axes] != [first.length] * 2 or first.outer != 1:
            raise _RefusalError(f"looks ahead along {self.along}")
        rows, columns = axes
        histories = [
            tensor
            for tensor, timing in timed.items()
            if timing.axis - len(self._shape(tensor)) == columns - len(shape)
        ]
        time = first.axis if timed else None
        self._note_pairs(stage, Form(time, first.length, histories=(*histories,)), is_placed)
        return [Timing(rows, first.length, 1, columns)] * len(stage.outputs)

    def _note_pairs(self, stage: Stage, form: Form, is_placed: bool = False) -> None:
        """To a `forward` the rows and the columns have one size, which in a step they do not."""
        instance = stage.instance
        if not is_placed and self.has_time(tuple(map(instance.values.get, instance.run_names))):
            raise _RefusalError(f"has no step form for two axes of {self.along}")
        self.forms[stage] = form._replace(has_pairs=True, is_placed=is_placed)

    def _is_masked(self, stage: Stage, stream: Stream, timed: dict[int, Timing]) -> bool:
        if not (stream.pairs.masked and any(t.columns is not None for t in timed.values())):
            return False
        return self._masks.hide_later(stage, stream.pairs.masked)

    def _over_columns(
        self, stage: Stage, stream: Stream, timed: dict[int, Timing], time: int | None
    ) -> Sequence[Kind]:
        """An op that mixes the columns of a table, of which the later ones count for nothing."""
        histories = self._histories(stage, stream, timed, time)
        first = self._common(list(timed.values()))
        if any(t not in histories and timing.columns is None for t, timing in timed.items()):
            raise self._looks_ahead(stream)
        if first.unfinished:
            return [first.unfinished] * len(stage.outputs)
        self._note_pairs(stage, Form(time, first.length, histories=histories))
        return [self._as_shaped(tensor) or Timeless.SO_FAR for tensor in stage.outputs]

    def _moved(self, stage: Stage, stream: Stream, timed: dict[int, Timing]) -> Sequence[Kind]:
        assert stream.order
        ((tensor, timing),) = timed.items()
        shape, result = self._shape(tensor), self._shape(stage.outputs[0])
        self.forms[stage] = Form(timing.axis, timing.length)
        if timing.columns is not None:
            self._note_pairs(stage, self.forms[stage], bool(stream.pairs.step))
        if stream.factors:
            factors = tuple(stage.evaluate(stream.factors, timing.axis))
            timing, shape = self._reshaped(timing, shape, factors), factors
        order = list(stage.evaluate(stream.order, timing.axis))
        columns = None if timing.columns is None else order.index(timing.columns)
        timing = timing._replace(axis=order.index(timing.axis), columns=columns)
        if columns is not None and columns < timing.axis:
            raise _RefusalError(f"looks ahead: it swaps two axes of {self.along}")
        return [self._reshaped(timing, tuple([shape[axis] for axis in order]), result)]

    def _reshaped(self, timing: Timing, old: Shape, new: Shape) -> Timing:
        """Chunks stay whole if time has as many values before it, in row-major order."""
        before, after = self.time_axes(old), self.time_axes(new)
        if len(before) == len(after):
            outer = exact_ratio(
                math.prod(old[: before[0]]) * timing.outer, math.prod(new[: after[0]])
            )
            length = None if outer is None else exact_ratio(new[after[0]], outer)
            is_same = length == exact_ratio(old[before[0]], timing.outer)
            if timing.columns is not None:
                is_same &= outer == 1 and old[before[1]] == new[after[1]]
                is_same &= math.prod(old[: before[1]]) == math.prod(new[: after[1]])
            if outer is not None and is_same:
                columns = after[1] if after[1:] else None
                return timing._replace(axis=after[0], outer=outer, columns=columns)
            if isinstance(length, Size) and timing.columns is None and not timing.unfinished:
                assert outer is not None
                return Timing(after[0], length, outer)
        raise _RefusalError(f"mixes {self.along} with other axes, from {show(old)} to {show(new)}")

    def _histories(
        self, stage: Stage, stream: Stream, timed: dict[int, Timing], time: int | None
    ) -> tuple[int, ...]:
        histories = []
        for port, tensor in stage.given:
            if timing := timed.get(tensor):
                rank, formula = len(self._shape(tensor)), stream.whole.get(port)
                whole = stage.evaluate(formula, time) % rank if formula else None
                if timing.outer != 1 or timing.columns not in (None, whole):
                    shape = show(self._shape(tensor))
                    raise _RefusalError(f"has no step form for a `{port}` of {shape}")
                histories += [tensor] if timing.axis == whole else []
        return tuple(histories)

    def _stepped(
        self, stage: Stage, stream: Stream, timed: dict[int, Timing], time: int | None
    ) -> Sequence[Kind]:
        histories = self._histories(stage, stream, timed, time)
        applies = not stream.when or stage.evaluate(stream.when, time) is True
        if not (applies or self._is_masked(stage, stream, timed)):
            raise self._looks_ahead(stream)
        first = self._common(list(timed.values())) if timed else None
        if first and stream.window:
            return self._slid(stage, stream, list(timed))
        if first and first.unfinished:
            return [first.unfinished] * len(stage.outputs)
        if not stream.step:
            raise self._looks_ahead(stream)
        self.forms[stage] = Form(time, (first or self._made(stage)).length, True, None, histories)
        return [self._as_shaped(tensor) or Timeless.SO_FAR for tensor in stage.outputs]

    def _slid(self, stage: Stage, stream: Stream, timed: list[int]) -> Sequence[Kind]:
        window, tensor = stream.window, timed[0]
        timing = self.kinds[tensor]
        assert window and isinstance(timing, Timing)
        formulas = window.size, window.stride, window.before, window.unread, window.fill
        size, stride, before, unread, fill = (stage.evaluate(f, timing.axis) for f in formulas)
        missing = self._shape(tensor)[timing.axis] - timing.length
        if timed != list(stage.inputs[:1]) or leaves((size, stride, before, unread)):
            raise self._looks_ahead(stream)
        if timing.unfinished and missing > unread:
            return [timing.unfinished] * len(stage.outputs)
        size -= missing
        length = (timing.length + before - size) // stride + 1
        # What lies between windows counts as the start of the next, so that none is ever owed.
        skipped = max(stride - size, 0)
        sliding = Sliding(size + skipped, stride, before + skipped, skipped, fill)
        self.forms[stage] = Form(timing.axis, length, stream.step is not None, sliding)
        refusal = self._refusal(stage, *self._looks_ahead(stream).args)
        kinds: list[Kind] = []
        for shape in map(self._shape, stage.outputs):
            axes = self.time_axes(shape)
            short = shape[axes[0]] - length if len(axes) == 1 else None
            is_fit = isinstance(short, int) and short >= 0 and (stream.step or not short + before)
            unfinished = refusal if short else None
            kinds.append(Timing(axes[0], length, 1, None, unfinished) if is_fit else refusal)
        return kinds
