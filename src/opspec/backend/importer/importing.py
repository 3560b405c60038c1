"""From a module to a model that has been seen to compute the same."""

from __future__ import annotations

import itertools
import math
import re
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial

import torch
from attrs import evolve
from torch import Tensor, nn
from tqdm import tqdm

from opspec.backend.importer.assembly import Imported, assembled, fill, finish
from opspec.backend.importer.capture.borrowing import Loan, borrowed
from opspec.backend.importer.capture.examples import Example, Sizes, example_of
from opspec.backend.importer.capture.exporting import exported
from opspec.backend.importer.capture.layers import Layers
from opspec.backend.importer.capture.recognition import Recogniser
from opspec.backend.importer.capture.survey import Survey
from opspec.backend.importer.check.comparison import Comparison, Outputs
from opspec.backend.importer.check.other_sizes import MismatchError, OtherSizes
from opspec.backend.importer.convert.graph import Graph
from opspec.backend.importer.convert.sizes import Condition
from opspec.backend.importer.places import CODE, failure, span_of_forward
from opspec.backend.importer.rules.book import RuleBook
from opspec.backend.importer.rules.proposal import Checker
from opspec.backend.importer.settings import settings_of
from opspec.backend.importer.text.writing import write
from opspec.backend.model.block import unwrapped
from opspec.backend.model.tensors import all_tensors
from opspec.base.collector import collector_paused
from opspec.base.diagnostics import Diagnostic, Error, error, listing, short_listing
from opspec.base.dtypes import PLAN_DTYPES, dtype_name
from opspec.spec.registry import Registry

_STEPS = ("running", "capturing", "converting", "building", "comparing")
_QUIET_SECONDS = 2
_MOST_VALUES = 2**28  # in inputs that are captured and never filled


def imported(
    module: nn.Module,
    args: Sequence[object],
    kwargs: Mapping[str, object],
    shape: str | None,
    registry: Registry,
) -> Imported:
    module = _checked(module)
    example = example_of(module, args, kwargs, shape)
    bar = "importing: {desc} {bar:10} {elapsed}"
    with (
        tqdm(
            total=len(_STEPS),
            bar_format=bar,
            leave=False,
            disable=None,
            delay=_QUIET_SECONDS,
            mininterval=0,
            miniters=0,
        ) as progress,
        torch.inference_mode(False),
        collector_paused(),
        borrowed(module) as loan,
    ):

        def report(step: str) -> None:
            progress.set_description_str(step, refresh=False)
            progress.update(_STEPS.index(step) - progress.n)

        book = RuleBook(registry)
        for contract in _with_batch(example) if shape is None else ():
            with suppress(Error):
                return _under(contract, partial(_Import, loan, contract, book, report))
        return _under(example, partial(_Import, loan, example, book, report))


class _FixedSizeError(Error):
    names: frozenset[str]


def _under(example: Example, attempt: Callable[[Sizes], _Import]) -> Imported:
    """Torch also fixes a size that happens to equal some number of the module's: try another."""
    sizes = _sizes_to_capture(example)
    try:
        return attempt(sizes).result()
    except _FixedSizeError as caught:
        for grown in (lambda size: size + 1, lambda size: 2 * size):
            others = {n: grown(size) if n in caught.names else size for n, size in sizes.items()}
            with suppress(Error):
                if example.shapes_at(others):
                    return attempt(others).result()
        raise Error(*caught.diagnostics) from None


def _checked(module: object) -> nn.Module:
    inner = unwrapped(module)
    if not isinstance(inner, nn.Module) or isinstance(inner, torch.jit.ScriptModule):
        message = f"`from_torch` takes an nn.Module written in Python, not {type(inner).__name__}"
        raise error("E_ARGUMENT", message)
    for key, tensor in all_tensors(inner).items():
        if nn.parameter.is_lazy(tensor):
            raise error(
                "E_ARGUMENT", f"`{key}` has no shape yet", None, "run the module once first"
            )
        if tensor.is_meta:
            message = f"`{key}` is on the meta device, so the module cannot be run and compared"
            raise error("E_ARGUMENT", message, None, "load its weights first")
    return inner


def _with_batch(example: Example) -> Iterator[Example]:
    """The first axis as the batch: of every input that has its size, then of the first alone."""
    lengths = {name: len(tensor) for name, tensor in example.tensors.items() if tensor.ndim}
    names = [name for name, length in lengths.items() if length == next(iter(lengths.values()))]
    if names and lengths[names[0]]:
        yield example.with_batch(names)
        if names[1:]:
            yield example.with_batch(names[:1])


class _Import:
    """One attempt, under one contract."""

    def __init__(
        self,
        loan: Loan,
        example: Example,
        book: RuleBook,
        report: Callable[[str], None],
        sizes: Sizes,
    ) -> None:
        self._loan, self._example, self._book, self._report = loan, example, book, report
        self._checker = Checker(book.registry, _dtype_of(loan.module, example))
        self._comparison = Comparison(loan, example, self._checker.dtype)
        self._sizes = sizes
        self._inputs = example.at(self._sizes)
        self._evaluating, self._training = Survey(), Survey()
        self._in_training: tuple[Outputs, Outputs] | None = None
        self._unlike: list[nn.Module] = []  # those that make other calls in training

    def result(self) -> Imported:
        self._report("running")
        self._survey()
        try:
            made = self._compared(follows_training=self._in_training is not None)
        except Error as caught:
            if self._in_training is None or isinstance(caught, _FixedSizeError):
                raise
            made = self._compared(follows_training=False)
        finish(made, self._loan, self._graph.store)
        return made

    def _survey(self) -> None:
        loan, comparison = self._loan, self._comparison
        loan.settle()
        loan.renew(training=False)
        try:
            self._expected = comparison.original(self._inputs, self._evaluating)
        except Exception as caught:
            sizes = listing(f"{name} = {size}" for name, size in self._sizes.items())
            at = "on the example" if self._sizes == self._example.sizes else f"where {sizes}"
            raise failure(f"the module fails {at}", caught, code="E_ARGUMENT") from caught
        if not self._expected:
            raise error(CODE, "the module returns no tensor", span_of_forward(loan.module))
        loan.renew(training=True)
        with suppress(Exception):  # as a batch norm does, on one value for each channel
            outputs = comparison.original(self._inputs, self._training)
            self._in_training = outputs, dict(loan.module.named_buffers())

    def _capture(self, follows_training: bool, sizes: Sizes) -> Graph:
        """A module that makes the same calls in training is captured so, to show its rates."""
        self._report("capturing")
        loan, layers = self._loan, Layers(self._book, self._checker)
        loan.renew(training=False)
        recogniser = Recogniser(self._book, [self._evaluating, self._training])
        whole = [module for module in loan.paths if self._book.claims(module)]
        found = {m: r for m in loan.paths if m not in whole and (r := recogniser.recognised(m))}
        loan.renew(training=follows_training)
        for module in whole:
            layers.claim(module)
        for module, (proposal, keys) in found.items():
            layers.recognise(module, proposal, keys)
        self._unlike = [
            module
            for module in loan.paths
            if module not in found and self._training.forms[module]
            if not _same_steps(module, self._evaluating, self._training)
        ]
        for module in self._unlike:
            module.training = False
        answers = self._training.answers | self._evaluating.answers
        captured = exported(loan.module, self._example, sizes, answers)
        self._report("converting")
        in_training = loan.paths.keys() - self._unlike if follows_training else ()
        return Graph(
            captured,
            loan,
            self._example,
            sizes,
            layers,
            self._book,
            self._checker,
            in_training,
        )

    def _compared(self, follows_training: bool) -> Imported:
        self._loan.settle()
        self._graph = graph = self._capture(follows_training, self._sizes)
        if fixed := graph.fixed_sizes():
            raise self._fixed(fixed)
        self._report("building")
        defaults = self._defaults()
        made = self._assembled([], defaults, [])
        self._report("comparing")
        loan, comparison = self._loan, self._comparison
        if how := comparison.differs(made.model.eval(), self._inputs, self._expected):
            raise self._mismatch(f"at the example, {how}")
        notes = self._training_notes(made)
        loan.renew(training=False)
        loan.unsettle()
        fill(made, loan, graph.store)
        try:
            others = OtherSizes(
                comparison,
                made.model.eval(),
                self._sizes,
                graph.guards(),
                partial(self._is_same_at, follows_training),
            )
            conditions = others.conditions()
        except MismatchError as caught:
            raise self._mismatch(str(caught)) from None
        if self._evaluating.has_own_gradient and (
            how := comparison.gradients_differ(made, self._inputs)
        ):
            notes += self._unlike_in_training(f"the gradient of {how}")
        if conditions or notes:
            made = self._assembled(conditions, defaults, notes)
        if conditions or self._sizes != self._example.sizes:
            inputs = self._example.at(self._example.sizes)
            if how := comparison.differs(made.model.eval(), inputs, comparison.original(inputs)):
                raise self._mismatch(f"at the example, {how}")
        for note in notes:
            warnings.warn(note, stacklevel=5)
        return made

    def _is_same_at(self, follows_training: bool, sizes: Sizes) -> bool:
        if sum(map(math.prod, self._example.shapes_at(sizes) or ())) > _MOST_VALUES:
            return False
        try:
            graphs = self._graph, self._capture(follows_training, sizes)
        except Error:
            return False
        finally:
            self._loan.renew(training=False)
        first, second = (write(graph.program(list(self._expected), [], {})) for graph in graphs)
        return first == second

    def _assembled(
        self, conditions: Sequence[Condition], defaults: Mapping[str, int], notes: Sequence[str]
    ) -> Imported:
        program = self._graph.program(list(self._expected), conditions, defaults)
        program = evolve(program, settings=settings_of(self._loan.module), notes=tuple(notes))
        made = assembled(program, self._book.registry, self._loan, self._graph.store)
        device = self._inputs[0].device
        return made if device.type == "cpu" else evolve(made, model=made.model.to(device))

    def _defaults(self) -> dict[str, int]:
        """For each optional input, the value throughout that leaving it out is seen to mean."""
        defaults, comparison = {}, self._comparison
        self._loan.renew(training=False)
        for index, name in enumerate(self._example.tensors):
            if name not in self._example.optional:
                continue

            def outputs(given: Tensor | None, index: int = index) -> Outputs:
                return comparison.original(
                    [*self._inputs[:index], given, *self._inputs[index + 1 :]]
                )

            with suppress(Exception):
                absent, like = outputs(None), self._inputs[index]
                defaults[name] = next(
                    value
                    for value in (1, 0)
                    if not comparison.first_difference(
                        outputs(torch.full_like(like, value)), absent
                    )
                )
            if name not in defaults:
                message = (
                    f"`{name}` cannot be optional: `None` does not act as all ones or all zeros"
                )
                raise error(CODE, message, span_of_forward(self._loan.module), "remove its `?`")
        return defaults

    def _training_notes(self, made: Imported) -> list[str]:
        if self._in_training is None:
            return []
        outputs, buffers = self._in_training
        how = self._comparison.differs(made.model.train(), self._inputs, outputs)
        how = how or self._comparison.state_differs(made, buffers)
        return self._unlike_in_training(how) if how else []

    def _unlike_in_training(self, how: str) -> list[str]:
        """Of a module in eval mode, only what it computes there has been asked for."""
        loan = self._loan
        kinds = list(dict.fromkeys(type(module).__name__ for module in self._unlike))
        whose = (
            f"what {short_listing(kinds, 4)} {'do' if kinds[1:] else 'does'}"
            if kinds
            else "some of what the original does"
        )
        if not loan.was_training(loan.module):
            return [f"In training, this network leaves out {whose} there."]
        message = f"a network cannot say {whose} in training"
        span = span_of_forward(next(iter(self._unlike), loan.module))
        fix = "to import what it computes in eval mode, call `.eval()` on it first"
        raise Error(Diagnostic(CODE, message, span, notes=(how,), helps=(fix,)))

    def _fixed(self, axes: list[str]) -> Error:
        axis = axes[0]
        message = f"the module holds `{axis}` to one size, so it cannot be a run-time size"
        span = self._graph.where_fixed(axis) or span_of_forward(self._loan.module)
        fixed = _FixedSizeError(
            Diagnostic(CODE, message, span, helps=("write that number in `shape=`",))
        )
        fixed.names = frozenset(re.findall(r"\w+", " ".join(axes)))
        return fixed

    def _mismatch(self, how: str) -> Error:
        message = "the network that was captured does not compute what the module does"
        fix = "look for what `torch.export` cannot see: Python state, NumPy, or `.data`"
        span = span_of_forward(self._loan.module)
        return Error(Diagnostic(CODE, message, span, notes=(how,), helps=(fix,)))


def _same_steps(module: nn.Module, first: Survey, second: Survey) -> bool:
    return first.steps[module] == second.steps[module]


def _dtype_of(module: nn.Module, example: Example) -> torch.dtype:
    """That of most of the weights or, with none, of the first input that has a plan's."""
    weights = sorted(module.parameters(), key=lambda weight: -weight.numel())
    tensors = [*weights, *example.tensors.values(), *module.buffers()]
    return next((t.dtype for t in tensors if dtype_name(t.dtype) in PLAN_DTYPES), torch.float32)


def _sizes_to_capture(example: Example) -> dict[str, int]:
    """Torch takes a size of 1 for a constant, so another stands in for it."""
    sizes = dict(example.sizes)
    for name in [name for name, size in sizes.items() if size < 2]:
        sizes[name] = next(n for n in itertools.count(2) if n not in sizes.values())
    return sizes
