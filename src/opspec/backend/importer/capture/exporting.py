"""Captures a module's graph with `torch.export`."""

from __future__ import annotations

import io
import logging
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, redirect_stderr
from unittest import mock

import torch
from torch import Tensor, nn
from torch.export import Dim, ExportedProgram

from opspec.backend.importer.capture.checks import PassedChecks, Place
from opspec.backend.importer.capture.examples import Example, Sizes, named_tensors
from opspec.backend.importer.capture.repeats import repeats_spared
from opspec.backend.importer.places import failure

ROOT = "original"  # every path in the graph starts with it


class _Flat(nn.Module):
    """Takes and gives nothing but tensors."""

    def __init__(self, module: nn.Module, run: Callable[[nn.Module, list[Tensor]], object]) -> None:
        super().__init__()
        self.original, self.run = module, run

    def forward(self, tensors: list[Tensor]) -> list[Tensor]:
        return list(named_tensors(self.run(self.original, tensors), "out").values())


def exported(
    module: nn.Module, example: Example, sizes: Sizes, answers: dict[Place, object]
) -> ExportedProgram:
    shapes = zip(example.tensors.values(), example.shapes_at(sizes) or (), strict=True)
    tensors = [tensor.new_empty(shape) for tensor, shape in shapes]  # it reads no values
    dynamic = [
        {axis: Dim.AUTO for axis, size in enumerate(axes) if not isinstance(size, int)}
        for axes in example.axes.values()
    ]

    def run(root: nn.Module, given: list[Tensor]) -> object:
        with repeats_spared(), PassedChecks(answers) if answers else nullcontext():
            return example.call(root, given)

    flat = _Flat(module, run)
    try:
        with _quiet(), _mask_unread(), torch.enable_grad():
            opened = (dynamic,) if sizes else None
            return torch.export.export(flat, (tensors,), dynamic_shapes=opened, strict=False)
    except Exception as caught:
        if "data-dependent" in str(caught):
            message = "the module chooses what to do by a tensor's values, and a network cannot"
            fix = "compute both and choose with `torch.where`, or give the module a spec"
            raise failure(message, caught, fix, quoted=False) from caught
        raise failure("torch.export cannot capture the module", caught) from caught


def _mask_unread() -> AbstractContextManager[object]:
    """Torch's transformers look whether a mask is the causal one, only to choose a kernel."""
    stated = lambda mask, is_causal=None, size=None: is_causal is True  # noqa: E731
    return mock.patch.object(nn.modules.transformer, "_detect_is_causal_mask", stated)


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
