"""What the original does in training mode, and whether an imported model does the same."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress

from torch import nn

from opspec.backend.importer.assembly import Imported
from opspec.backend.importer.capture.survey import Survey
from opspec.backend.importer.check.comparison import Comparison, Inputs, Outputs
from opspec.backend.importer.check.unseen import unseen_cause
from opspec.backend.importer.places import CODE, span_of_forward
from opspec.base.diagnostics import Diagnostic, Error, short_listing


class Training:
    """`unlike` has the modules that make other calls than they did in eval mode."""

    def __init__(self, comparison: Comparison, inputs: Inputs, evaluating: Survey) -> None:
        self._comparison, self._loan, self._inputs = comparison, comparison.loan, inputs
        self.survey = Survey()
        self._outputs: Outputs | None = None
        self._loan.renew(training=True)
        self._loan.unsettle()
        with suppress(Exception):  # it may need targets, or a larger batch
            self._outputs = comparison.original(inputs, self.survey)
        self._buffers = dict(self._loan.module.named_buffers())
        self._unseen = self._outputs and unseen_cause(comparison, inputs, self._outputs)
        self.unlike = [
            module
            for module in self._loan.paths
            if self.survey.forms[module] and self.survey.steps[module] != evaluating.steps[module]
        ]

    @property
    def has_run(self) -> bool:
        return self._outputs is not None

    def notes(self, made: Imported, unlike: Sequence[nn.Module]) -> list[str]:
        """The model must be in training mode, and have the loan's unsettled weights."""
        if self._outputs is None:
            return ["In training, the original fails on the example, so that was not compared."]
        how = self._comparison.differs(made.model, self._inputs, self._outputs)
        how = f"its outputs depend on {self._unseen}" if self._unseen else how
        if not (how := how or self._comparison.state_differs(made, self._buffers)):
            return []
        kinds = list(dict.fromkeys(type(module).__name__ for module in unlike))
        who = short_listing(kinds or ["the original"], 4)
        what = f"some of what {who} {'do' if kinds[1:] else 'does'}"
        self._refuse_if_training(f"{what} in training", how, unlike)
        return [f"In training, this network leaves out {what} there."]

    def note_on_gradients(self, how: str) -> str:
        self._refuse_if_training("the module's own `backward`", f"the gradient of {how}", [])
        return "In training, this network has other gradients: the original has its own `backward`."

    def _refuse_if_training(self, what: str, how: str, modules: Sequence[nn.Module]) -> None:
        """Of a module in eval mode, only what it computes there has been asked for."""
        if self._loan.was_training(self._loan.module):
            span = span_of_forward(next(iter(modules), self._loan.module))
            fix = "to import what it computes in eval mode, call `.eval()` on it first"
            message = f"a network cannot say {what}"
            raise Error(Diagnostic(CODE, message, span, notes=(how,), helps=(fix,)))
