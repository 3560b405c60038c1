"""One try at an import: under one contract, and captured at one set of its sizes."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from unittest import mock

import torch
from attrs import evolve
from torch import nn
from torch.fx import config as fx_config

from opspec.backend.importer.assembly import Imported, assembled, fill, finish
from opspec.backend.importer.capture.borrowing import Loan
from opspec.backend.importer.capture.examples import Example, Sizes
from opspec.backend.importer.capture.exporting import exported
from opspec.backend.importer.capture.layers import Layers
from opspec.backend.importer.capture.recognition import Recogniser
from opspec.backend.importer.capture.survey import Survey
from opspec.backend.importer.check.closeness import is_all_nan
from opspec.backend.importer.check.comparison import Comparison
from opspec.backend.importer.check.other_sizes import MismatchError, OtherSizes
from opspec.backend.importer.check.short_inputs import shortened
from opspec.backend.importer.check.training import Training
from opspec.backend.importer.check.unseen import unseen_cause
from opspec.backend.importer.convert.graph import Graph
from opspec.backend.importer.convert.sizes import Condition
from opspec.backend.importer.places import CODE, failure, span_of_forward
from opspec.backend.importer.progress import Report
from opspec.backend.importer.rules.book import RuleBook
from opspec.backend.importer.rules.proposal import Checker
from opspec.backend.importer.settings import settings_of
from opspec.backend.importer.text.writing import write
from opspec.base.diagnostics import Diagnostic, Error, error, listing
from opspec.base.dtypes import PLAN_DTYPES, dtype_name

_MOST_VALUES = 2**28  # in inputs that are captured and never filled


class FixedSizeError(Error):
    """The module holds the run-time sizes `names` to the values that it was captured at."""

    names: frozenset[str]


class Attempt:
    def __init__(
        self, loan: Loan, book: RuleBook, report: Report, example: Example, sizes: Sizes
    ) -> None:
        self._loan, self._book, self._report = loan, book, report
        self._example, self._sizes = example, sizes
        self._checker = Checker(book.registry, _dtype_of(loan.module, example))
        self._comparison = Comparison(loan, example, self._checker.dtype)
        self._may_split, self._has_split = True, False

    def result(self) -> Imported:
        """A layer that splits a parameter reads best, but its steps may say what it cannot."""
        try:
            return self._in_either_mode()
        except Error as caught:
            if isinstance(caught, FixedSizeError) or not (self._may_split and self._has_split):
                raise
        self._may_split = False
        return self._in_either_mode()

    def _in_either_mode(self) -> Imported:
        """Only a capture in training mode shows every dropout rate, so that is tried first."""
        if fewer := shortened(self._loan.module, self._example, self._sizes):
            with _if_it_holds():
                self._watch(fewer)
                if self._training.has_run and not self._training.unlike:
                    return self._compared(in_training=True)
        self._watch(self._sizes)
        if self._training.has_run:
            with _if_it_holds():
                return self._compared(in_training=True)
        return self._compared(in_training=False)

    def _watch(self, sizes: Sizes) -> None:
        """Run the module in both modes."""
        self._report("running the module")
        loan, example = self._loan, self._example
        self._watched, self._inputs, self._survey = sizes, example.at(sizes), Survey()
        loan.renew(training=False)
        try:
            self._expected = self._comparison.original(self._inputs, self._survey)
        except Exception as caught:
            values = listing(f"{name} = {size}" for name, size in sizes.items())
            at = "on the example" if sizes == example.sizes else f"where {values}"
            raise failure(f"the module fails {at}", caught, code="E_ARGUMENT") from caught
        if not self._expected:
            raise error(CODE, "the module returns no tensor", span_of_forward(loan.module))
        if cause := unseen_cause(self._comparison, self._inputs, self._expected):
            message = f"the module's outputs depend on {cause}, and a network's cannot"
            raise error(CODE, message, span_of_forward(loan.module))
        self._defaults = {name: self._default_of(name) for name in sorted(example.optional)}
        self._training = Training(self._comparison, self._inputs, self._survey)
        self._recogniser = Recogniser(self._book, [self._survey, self._training.survey])

    def _default_of(self, name: str) -> int:
        if (value := self._comparison.default_of(name, self._example.at(self._sizes))) is None:
            message = f"`{name}` cannot be optional: `None` does not act as all ones or all zeros"
            raise error(CODE, message, span_of_forward(self._loan.module), "remove its `?`")
        return value

    def _captured(self, in_training: bool, sizes: Sizes) -> Graph:
        self._report("capturing its graph")
        loan, layers = self._loan, Layers(self._book, self._checker, self._may_split)
        loan.renew(training=in_training)
        claimed = {module for module in loan.paths if self._book.claims(module)}
        found = {
            m: r for m in loan.paths if m not in claimed and (r := self._recogniser.recognised(m))
        }
        for module in claimed:
            layers.claim(module)
        for module, (proposal, keys) in found.items():
            layers.recognise(module, proposal, keys)
        self._unlike = [module for module in self._training.unlike if module not in found]
        for module in self._unlike:
            module.training = False
        captured = exported(loan, self._example, sizes, [self._training.survey, self._survey])
        self._report("converting its calls")
        training = loan.paths.keys() - self._unlike if in_training else set()
        self._has_split |= layers.has_split
        graph = Graph(captured, loan, self._example, sizes, layers, training)
        if layers.has_split and not graph.program(list(self._expected), [], {}).splits_cleanly():
            self._may_split = False
            return self._captured(in_training, sizes)
        return graph

    def _compared(self, in_training: bool) -> Imported:
        loan, comparison, inputs = self._loan, self._comparison, self._inputs
        graph = self._captured(in_training, self._sizes)
        self._require_open_sizes(graph)
        guards = graph.guards()
        if not all(guard.holds(self._watched) for guard in guards) and self._watched != self._sizes:
            raise error(CODE, "the module took another path on the shorter inputs")
        made = self._assembled(graph, [], [])
        self._report("comparing the two")
        if self._watched == self._sizes:  # short inputs are only for what training does
            self._require_same(comparison.differs(made.model.eval(), inputs, self._expected))
        self._unsettle(made, graph, training=True)
        notes = self._training.notes(made, self._unlike)
        if all(map(is_all_nan, self._expected.values())):
            notes.append("The original gives only NaN on the example, which shows little.")
        self._report("comparing at other sizes")
        self._unsettle(made, graph, training=False)
        if self._survey.has_own_gradient and (how := comparison.gradients_differ(made, inputs)):
            notes.append(self._training.note_on_gradients(how))
        is_same_at = partial(self._is_same_at, graph, in_training)
        others = OtherSizes(comparison, made.model, self._sizes, guards, is_same_at)
        try:
            conditions = others.conditions()
        except MismatchError as caught:
            raise self._mismatch(str(caught)) from None
        if conditions or notes:
            made = self._assembled(graph, conditions, notes)
        if conditions or self._watched != self._example.sizes or not loan.is_plain:
            self._compare_as_given(made, graph)
        finish(made, loan, graph.store)
        return made

    def _unsettle(self, made: Imported, graph: Graph, training: bool) -> None:
        """Start both afresh, with the same varied weights, and the model in that mode."""
        self._loan.renew(training=False)
        self._loan.unsettle()
        fill(made, self._loan, graph.store)
        made.model.train(training)

    def _compare_as_given(self, made: Imported, graph: Graph) -> None:
        """On the user's own example, with each layer in its own mode."""
        self._report("comparing at the example")
        inputs = self._example.at(self._example.sizes)
        self._loan.settle(surely=not self._loan.is_plain)
        self._loan.renew(training=None)
        try:
            expected = self._comparison.original(inputs)
        except Exception as caught:
            raise failure("the module fails on the example", caught, code="E_ARGUMENT") from caught
        finish(made, self._loan, graph.store, surely=not self._loan.is_plain)
        self._require_same(self._comparison.differs(made.model, inputs, expected))

    def _is_same_at(self, graph: Graph, in_training: bool, sizes: Sizes) -> bool:
        if sum(map(math.prod, self._example.shapes_at(sizes) or ())) > _MOST_VALUES:
            return False
        try:
            graphs = graph, self._captured(in_training, sizes)
        except Error:
            return False
        finally:
            self._loan.renew(training=False)
            self._loan.unsettle()
        first, second = (write(each.program(list(self._expected), [], {})) for each in graphs)
        return first == second

    def _assembled(
        self, graph: Graph, conditions: Sequence[Condition], notes: Sequence[str]
    ) -> Imported:
        self._report("writing the network")
        program = graph.program(list(self._expected), conditions, self._defaults)
        program = evolve(program, settings=settings_of(self._loan.module), notes=tuple(notes))
        made = assembled(program, self._book.registry, self._loan, graph.store)
        if (device := self._inputs[0].device).type != "cpu":
            made.model.to(device)
        return made

    def _require_open_sizes(self, graph: Graph) -> None:
        if axes := graph.fixed_sizes():
            message = f"the module holds `{axes[0]}` to one size, so it cannot be a run-time size"
            span = graph.where_fixed(axes[0]) or span_of_forward(self._loan.module)
            fix = "write that number in `shape=`"
            fixed = FixedSizeError(Diagnostic(CODE, message, span, helps=(fix,)))
            fixed.names = frozenset(re.findall(r"\w+", " ".join(axes)))
            raise fixed

    def _require_same(self, how: str | None) -> None:
        if how:
            raise self._mismatch(f"at the example, {how}")

    def _mismatch(self, how: str) -> Error:
        message = "the network that was captured does not compute what the module does"
        fix = "look for what `torch.export` cannot see: Python state, NumPy, or `.data`"
        span = span_of_forward(self._loan.module)
        return Error(Diagnostic(CODE, message, span, notes=(how,), helps=(fix,)))


@contextmanager
def _if_it_holds() -> Iterator[None]:
    """A try whose errors are not shown, so that it need not record the line of each call."""
    try:
        with mock.patch.object(fx_config, "do_not_emit_stack_traces", True, create=True):
            yield
    except FixedSizeError:
        raise
    except Error:
        pass


def _dtype_of(module: nn.Module, example: Example) -> torch.dtype:
    """That of the largest weight or, with none, of the first input that has a plan's."""
    weights = sorted(module.parameters(), key=lambda weight: -weight.numel())
    tensors = [*weights, *example.tensors.values(), *module.buffers()]
    return next((t.dtype for t in tensors if dtype_name(t.dtype) in PLAN_DTYPES), torch.float32)
