"""From a module to a model that has been seen to compute the same."""

from __future__ import annotations

import itertools
import threading
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import nullcontext, suppress
from functools import partial

import torch
from torch import nn

from opspec.backend.importer.assembly import Imported
from opspec.backend.importer.attempt import Attempt, FixedSizeError
from opspec.backend.importer.capture.borrowing import borrowed
from opspec.backend.importer.capture.examples import Example, Sizes, example_of
from opspec.backend.importer.convert.missing import NoSpecError
from opspec.backend.importer.progress import Report, reporting
from opspec.backend.importer.rules.book import RuleBook
from opspec.backend.model.block import unwrapped
from opspec.backend.model.tensors import all_tensors
from opspec.base.collector import collector_paused
from opspec.base.diagnostics import Error, error
from opspec.spec.registry import Registry

_Attempts = Callable[[Example, Sizes], Attempt]
_ONE_AT_A_TIME = threading.RLock()  # torch.export keeps global state, and a capture patches torch


def imported(
    module: nn.Module,
    args: Sequence[object],
    kwargs: Mapping[str, object],
    shape: str | None,
    registry: Registry,
    report: Report | None = None,
) -> Imported:
    module = _checked(module)
    example = example_of(module, args, kwargs, shape)
    contracts = [*_with_batch(example), example] if shape is None else [example]
    with (
        _ONE_AT_A_TIME,
        nullcontext(report) if report else reporting() as report,
        warnings.catch_warnings(action="ignore"),  # the module's own, which it would repeat
        torch.inference_mode(False),
        collector_paused(),
        borrowed(module) as loan,
    ):
        made = _first_that_holds(contracts, partial(Attempt, loan, RuleBook(registry), report))
    for note in made.program.notes:
        warnings.warn(note, stacklevel=3)
    return made


def _checked(module: object) -> nn.Module:
    inner = unwrapped(module)
    if not isinstance(inner, nn.Module) or isinstance(inner, torch.jit.ScriptModule):
        message = f"`from_torch` takes an nn.Module written in Python, not {type(inner).__name__}"
        raise error("E_ARGUMENT", message)
    for key, tensor in all_tensors(inner).items():
        if nn.parameter.is_lazy(tensor):
            raise error("E_ARGUMENT", f"`{key}` has no shape yet", None, "run the module first")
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


def _first_that_holds(contracts: Sequence[Example], attempts: _Attempts) -> Imported:
    for contract in contracts[:-1]:
        try:
            return _under(contract, attempts)
        except NoSpecError as caught:
            raise Error(*caught.diagnostics) from None
        except Error:
            continue
    try:
        return _under(contracts[-1], attempts)
    except Error as caught:
        raise Error(*caught.diagnostics) from caught.__cause__


def _under(example: Example, attempts: _Attempts) -> Imported:
    """Torch also fixes a size that happens to equal some number of the module's: try another."""
    sizes = _sizes_to_capture(example)
    try:
        return attempts(example, sizes).result()
    except FixedSizeError as caught:
        for times, more in ((1, 1), (2, 0)):
            others = {
                n: times * size + more if n in caught.names else size for n, size in sizes.items()
            }
            with suppress(Error):
                if example.shapes_at(others):
                    return attempts(example, others).result()
        raise


def _sizes_to_capture(example: Example) -> dict[str, int]:
    """Torch takes a size of 1 for a constant, so another stands in for it."""
    sizes = dict(example.sizes)
    for name in [name for name, size in sizes.items() if size < 2]:
        sizes[name] = next(n for n in itertools.count(2) if n not in sizes.values())
    return sizes
