"""Runs the original and an imported model on the same inputs."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import nullcontext, suppress

import torch
from torch import Tensor, nn

from opspec.backend.importer.assembly import Imported
from opspec.backend.importer.capture.borrowing import Loan
from opspec.backend.importer.capture.examples import Example, named_tensors
from opspec.backend.importer.capture.survey import Survey
from opspec.backend.importer.check.chance import FixedChance
from opspec.backend.importer.check.closeness import difference, tolerance_of
from opspec.backend.importer.places import reason
from opspec.backend.model.tensors import all_tensors

Inputs = Sequence[Tensor | None]
Outputs = dict[str, Tensor]


class Comparison:
    def __init__(self, loan: Loan, example: Example, dtype: torch.dtype) -> None:
        self.loan, self.example, self._dtype = loan, example, dtype

    def original(self, inputs: Inputs, survey: Survey | None = None) -> Outputs:
        """What the module on loan gives, in the mode that it is in."""
        module = self.loan.module
        with torch.no_grad(), FixedChance():
            copies = _copies(inputs)
            with survey.watching(module) if survey else nullcontext():
                result = self.example.call(module, copies)
            found = named_tensors(result, "out", self.example.tensors)
            return {name: tensor.clone() for name, tensor in found.items()}

    def differs(self, model: nn.Module, inputs: Inputs, expected: Outputs) -> str | None:
        """How the model's outputs differ from those, if they do."""
        try:
            with torch.no_grad(), FixedChance():
                found = list(named_tensors(model(*_copies(inputs)), "out").values())
        except Exception as caught:
            return f"the network raises {reason(caught)}"
        if len(found) != len(expected):
            return f"the original gives {len(expected)} tensors, and the network {len(found)}"
        return self.first_difference(dict(zip(expected, found, strict=True)), expected)

    def default_of(self, name: str, inputs: Sequence[Tensor]) -> int | None:
        """The value throughout an input that `None` in its place is seen to mean, if any is."""
        given: dict[str, Tensor | None] = dict(zip(self.example.tensors, inputs, strict=True))
        with suppress(Exception):  # it may not take `None`
            absent = self.original([*(given | {name: None}).values()])
            for value in (1, 0):
                filled = torch.full_like(inputs[list(given).index(name)], value)
                if not self.first_difference(
                    self.original([*(given | {name: filled}).values()]), absent
                ):
                    return value
        return None

    def state_differs(self, imported: Imported, theirs: Outputs) -> str | None:
        """How the buffers differ from the original's, after one run of each."""
        ours = all_tensors(imported.model)
        sources = {w.source: key for key, w in imported.written.weights.items() if w.buffer}
        found = {source: ours[key] for source, key in sources.items() if source in theirs}
        # One step may change a buffer by less than rounding, as it does a spectral norm's.
        if kept := [key for key in found if theirs[key]._version and not found[key]._version]:
            return f"`{kept[0]}` is not updated"
        return self.first_difference(found, theirs)

    def gradients_differ(self, imported: Imported, inputs: Sequence[Tensor]) -> str | None:
        trained = {k: w for k, w in imported.written.weights.items() if not (w.buffer or w.frozen)}
        theirs = {w.source: self.loan.parameter(w.source) for w in trained.values()}
        ours = {w.identity: imported.model.get_parameter(key) for key, w in trained.items()}
        try:
            expected = self._gradients(
                lambda *given: self.example.call(self.loan.module, given), inputs, theirs
            )
        except Exception as caught:  # its `backward` may work only in training mode
            return f"the original raises {reason(caught)}"
        found = self._gradients(imported.model, inputs, ours)
        expected |= {w.identity: w.of(expected[w.source]) for w in trained.values()}
        return self.first_difference(found, expected)

    def _gradients(
        self, run: Callable[..., object], inputs: Sequence[Tensor], weights: dict[str, nn.Parameter]
    ) -> Outputs:
        given = [t.clone().requires_grad_(t.is_floating_point()) for t in inputs]
        wanted = {n: t for n, t in zip(self.example.tensors, given, strict=True) if t.requires_grad}
        wanted |= weights
        with torch.enable_grad(), FixedChance():
            results = [
                t for t in named_tensors(run(*_copies(given)), "out").values() if t.requires_grad
            ]
        slopes = [torch.arange(t.numel()).cos().view(t.shape).to(t) for t in results]
        if not results or not wanted:
            return {name: torch.zeros_like(tensor) for name, tensor in wanted.items()}
        found = torch.autograd.grad(results, list(wanted.values()), slopes, materialize_grads=True)
        return dict(zip(wanted, found, strict=True))

    def first_difference(self, found: Outputs, expected: Outputs) -> str | None:
        for name, tensor in found.items():
            tolerance = max(tolerance_of(self._dtype), tolerance_of(tensor.dtype))
            if how := difference(tensor, expected[name], tolerance):
                return f"`{name}` {how}"
        return None


def _copies(inputs: Inputs) -> list[Tensor | None]:
    """A module may write into its inputs."""
    return [None if tensor is None else tensor.clone() for tensor in inputs]
