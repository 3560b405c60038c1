"""Runs the calls with an empty axis that a spec says it takes."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from attrs import evolve

from opspec.base.diagnostics import Error
from opspec.spec.format.arguments import ArgumentError
from opspec.verify.cases.case import Case
from opspec.verify.checks.reference import check_reference
from opspec.verify.checks.watched_model import WatchedModel, scramble
from opspec.verify.failure import Failure, noting, shown_with
from opspec.verify.remarks import Remarks

_CALLS = 6


def check_empty(cases: Sequence[Case], first_axis: bool) -> None:
    """With `first_axis`, an empty batch is tried too, wherever the checker accepts one."""
    for case in cases[:_CALLS]:
        for emptied in _emptied(case, first_axis):
            with shown_with(emptied.text), noting("with an empty axis"):
                _check(emptied)


def _emptied(case: Case, first_axis: bool) -> Iterator[Case]:
    """Equal sizes become 0 together, so that the patterns still hold."""
    spec, env = case.op.spec, case.evaluate().env
    sizes = {env.get(name) for name in spec.may_be_zero}
    if spec.takes_empty:
        sizes |= {size for shape in case.shapes for size in shape}
    if first_axis and case.shapes:
        sizes |= set(case.shapes[0][:1])
    for size in sorted(size for size in sizes if isinstance(size, int)):
        shapes = tuple([tuple([0 if n == size else n for n in shape]) for shape in case.shapes])
        yield evolve(case, shapes=shapes, outputs=None)


def _check(case: Case) -> None:
    spec = case.op.spec
    try:
        watched = WatchedModel(spec, case.resolve(), {}, "cpu")
    except (Error, ArgumentError):
        return  # the checker refuses it
    except Failure as failure:
        if failure.check != "inputs":
            raise
        return
    instance = watched.nodes[0][1]
    for port, tensor in zip(instance.ports, watched.inputs, strict=True):
        below = spec.ports[port].below if port in spec.ports else None
        if tensor.numel() and below and not watched.holds(below, instance):
            return  # no index is valid
    scramble(watched.model)
    watched.run()
    try:
        check_reference(case, watched, False, Remarks())
    except Failure as failure:
        # A naive reference may fail here or lose its shape, and a mean of nothing is NaN in both.
        if "differs" in failure.message and "nan" not in str(failure.declared):
            raise
