"""Captures a module's graph with `torch.export`."""

from __future__ import annotations

import io
import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext, redirect_stderr

import torch
from torch import Tensor, nn
from torch.export import Dim, ExportedProgram

from opspec.backend.importer.capture.borrowing import Loan
from opspec.backend.importer.capture.checks import PassedChecks
from opspec.backend.importer.capture.examples import Example, Sizes, named_tensors
from opspec.backend.importer.capture.repeats import repeats_spared
from opspec.backend.importer.capture.stand_ins import Flags, Unhidden, as_literals, standing_in
from opspec.backend.importer.capture.survey import Survey
from opspec.backend.importer.places import failure
from opspec.base.diagnostics import Error

ROOT = "original"  # every path in the graph starts with it


class _Flat(nn.Module):
    """Takes and gives nothing but tensors."""

    def __init__(self, module: nn.Module, run: Callable[[nn.Module, list[Tensor]], object]) -> None:
        super().__init__()
        self.original, self.run = module, run

    def forward(self, tensors: list[Tensor]) -> list[Tensor]:
        return list(named_tensors(self.run(self.original, tensors), "out").values())


class _ChoiceError(Error):
    """The module asks for a tensor's values."""


def exported(
    loan: Loan, example: Example, sizes: Sizes, surveys: Sequence[Survey]
) -> ExportedProgram:
    """The last of the `surveys` is that of eval mode."""
    try:
        return _exported(loan.module, example, sizes, surveys, {})
    except _ChoiceError:
        flags = {key: (flag.tolist(), flag.dtype) for key, flag in loan.steady_flags().items()}
        if not flags:
            raise
        return _exported(loan.module, example, sizes, surveys, flags)


def _exported(
    module: nn.Module, example: Example, sizes: Sizes, surveys: Sequence[Survey], flags: Flags
) -> ExportedProgram:
    shapes = zip(example.tensors.values(), example.shapes_at(sizes) or (), strict=True)
    tensors = [tensor.new_empty(shape) for tensor, shape in shapes]  # it reads no values
    dynamic = [
        {axis: Dim.AUTO for axis, size in enumerate(axes) if not isinstance(size, int)}
        for axes in example.axes.values()
    ]
    answers = {place: answer for survey in surveys for place, answer in survey.answers.items()}

    def run(root: nn.Module, given: list[Tensor]) -> object:
        checks = PassedChecks(answers) if answers else nullcontext()
        with repeats_spared(), as_literals(root, flags), checks, Unhidden(surveys[-1]):
            return example.call(root, given)

    flat = _Flat(module, run)
    try:
        with _quiet(), standing_in(module), torch.enable_grad():
            opened = (dynamic,) if sizes else None
            return torch.export.export(flat, (tensors,), dynamic_shapes=opened, strict=False)
    except Exception as caught:
        if "data-dependent" in str(caught):
            message = "the module chooses what to do by a tensor's values, and a network cannot"
            fix = "compute both and choose with `torch.where`, or give the module a spec"
            raise _ChoiceError(*failure(message, caught, fix, quoted=False).diagnostics) from caught
        raise failure("torch.export cannot capture the module", caught) from caught


@contextmanager
def _quiet() -> Iterator[None]:
    """On a failure torch prints the graph so far, and advice that does not apply here."""
    level = logging.root.manager.disable
    logging.disable(logging.CRITICAL)
    try:
        with redirect_stderr(io.StringIO()):
            yield
    finally:
        logging.disable(level)
