"""Kernels that go row by row over tensors of any strides: elementwise functions, and norms."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import ExitStack

import torch
from torch import Tensor

from opspec.backend.freeze.native.code import FLOAT, Code, Span, Value, Variable
from opspec.backend.freeze.native.formulas import Formula, same
from opspec.backend.freeze.native.machine import compiled
from opspec.backend.freeze.native.programs.program import Argument, Program

MOST_AXES = 5


def add_elementwise(program: Program, formula: Formula, out: Tensor, *inputs: Tensor) -> None:
    """`out[...] = formula(*inputs)`, with broadcasting."""
    tensors = [out, *[tensor.expand(out.shape) for tensor in inputs]]
    if out.ndim == 0 or out.stride(-1) != 1 or any(t.stride(-1) > 1 for t in tensors):
        tensors = [t.as_strided((*t.shape, 1), (*t.stride(), 1)) for t in tensors]  # rows of one
    steps = tuple([tensor.stride(-1) for tensor in tensors[1:]])
    program.append(compiled(_write_elementwise, formula, steps), *_arguments(tensors))


def add_copy(program: Program, source: Tensor, target: Sequence[Argument]) -> None:
    """Copy rows that are contiguous to a `layout` that the program's caller gives."""
    program.append(compiled(_write_elementwise, same, (1,)), *_arguments([source], target))


def add_norm(program: Program, out: Tensor, x: Tensor, eps: float, centres: bool) -> None:
    """Bring each contiguous row to a mean square of 1, and first to a mean of 0 if it `centres`."""
    floor = program.constant(torch.tensor(eps, dtype=torch.float32, device="cpu"))
    program.append(compiled(_write_norm, centres), *_arguments([out, x, floor.expand(x.shape)]))


def layout(address: Argument, strides: Sequence[int]) -> list[Argument]:
    return [address, *[0] * (MOST_AXES - len(strides)), *strides[:-1]]


def _arguments(tensors: Sequence[Tensor], first: Sequence[Argument] = ()) -> list[Argument]:
    shape = tensors[0].shape
    assert len(shape) <= MOST_AXES
    layouts = [number for tensor in tensors for number in layout(tensor, tensor.stride())]
    return [*[1] * (MOST_AXES - len(shape)), *shape, *first, *layouts]


def _each_row(code: Code, tensors: int, write: Callable[..., None]) -> None:
    """`write(length, *addresses)`. The arguments are the shape, and then each tensor's layout."""
    *sizes, length = code.arguments(MOST_AXES)
    layouts = [code.arguments(MOST_AXES, MOST_AXES * (n + 1)) for n in range(tensors)]
    with ExitStack() as loops:
        indices = [loops.enter_context(code.loop(0, size)) for size in sizes]
        write(length, *[at.element(indices, strides) for at, *strides in layouts])


def _write_elementwise(code: Code, formula: Formula, steps: tuple[int, ...]) -> None:
    def write_row(length: Value, out: Value, *inputs: Value) -> None:
        def write_vector(span: Span) -> None:
            values = [
                span.load(row) if step else code.spread(code.load(row, FLOAT))
                for row, step in zip(inputs, steps, strict=True)
            ]
            span.store(out, formula(*values))

        code.along(length, write_vector)

    _each_row(code, 1 + len(steps), write_row)


def _write_norm(code: Code, centres: bool) -> None:
    def write_row(length: Value, out: Value, x: Value, eps: Value) -> None:
        def mean_of(term: Callable[[Value], Value]) -> Value:
            total = Variable(code.floats(0))
            code.along(length, lambda span: total.increase(span.inside(term(span.load(x)))))
            return code.spread(code.total(total.value) / length.cast("sitofp", FLOAT))

        centre = mean_of(same) if centres else code.floats(0)
        square = mean_of(lambda value: (value - centre) * (value - centre))
        square += code.spread(code.load(eps, FLOAT))
        scale = 1 / code.intrinsic("sqrt.{v}", code.vector, square)
        code.along(length, lambda span: span.store(out, (span.load(x) - centre) * scale))

    _each_row(code, 3, write_row)
