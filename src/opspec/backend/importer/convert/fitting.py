"""Torch promotes dtypes and broadcasts unasked, and ops do not. This finds what a call lacks."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence

import torch
from attrs import evolve, frozen
from torch import Tensor

from opspec.backend.importer.rules.proposal import Checker, DeclinedError, Proposal, at_example
from opspec.base.diagnostics import Error
from opspec.plan.plan import Plan

_OWN_DTYPES = {"bool": torch.bool, "int64": torch.int64, "index": torch.int64}


@frozen
class Fit:
    """The dtypes in which the op takes and gives its tensors.

    With `is_stretched` there is no plan yet: one input must first get the result's shape.
    """

    proposal: Proposal
    plan: Plan | None
    inputs: Sequence[torch.dtype] = ()
    outputs: Sequence[torch.dtype] = ()

    @property
    def is_stretched(self) -> bool:
        return self.plan is None


def fitted(proposal: Proposal, results: Sequence[Tensor], checker: Checker) -> Fit:
    spec = proposal.op.spec
    if spec.stretch and not spec.stretch_except and _stretches_all(proposal, results[0]):
        if not (spec.broadcasting and proposal.op.parts[spec.broadcasting].gives_one):
            return Fit(proposal, None)
        proposal = evolve(proposal, op=proposal.op.parts[spec.broadcasting])
    found: Fit | None = None
    refusal = ""
    for dtypes in _dtypes_to_try(proposal, results[0].dtype, checker.dtype):
        try:
            plan = checker.plan(proposal, dtypes)
        except Error as caught:
            refusal = refusal or caught.diagnostics[0].message
            continue
        _check_shapes(plan, results)
        outputs = [getattr(torch, name) for name in plan.output_dtypes.values()]
        if outputs == [result.dtype for result in results]:
            return Fit(proposal, plan, dtypes, outputs)
        found = found or Fit(proposal, plan, dtypes, outputs)
    if found is None:
        raise DeclinedError(refusal)
    return found


def _stretches_all(proposal: Proposal, result: Tensor) -> bool:
    """Whether the result is their broadcast, and none of them has its shape."""
    aligned = proposal.op.aligned_ports
    shapes = [_shape(tensor) for port, tensor in proposal.inputs if port in aligned]
    whole = _shape(result)
    return len(shapes) > 1 and whole not in shapes and torch.broadcast_shapes(*shapes) == whole


def _dtypes_to_try(
    proposal: Proposal, result: torch.dtype, compute: torch.dtype
) -> Iterator[list[torch.dtype]]:
    yield [tensor.dtype for _, tensor in proposal.inputs]
    own = [_OWN_DTYPES.get(proposal.op.input_dtypes[port] or "") for port, _ in proposal.inputs]
    free = [tensor for (_, tensor), dtype in zip(proposal.inputs, own, strict=True) if not dtype]
    promoted = _promoted(free) if free else result
    options = [promoted]
    if result != torch.bool and torch.can_cast(promoted, result):
        options.append(result)
    # The plan's dtype may be all that an op takes, but it must not round whole numbers.
    if not promoted.is_complex and (result.is_floating_point or result == torch.bool):
        options.append(compute)
    for common in dict.fromkeys(options):
        yield [dtype or common for dtype in own]


def _promoted(tensors: Sequence[Tensor]) -> torch.dtype:
    """A tensor with no axes counts only where it is of a higher kind."""
    whole = functools.reduce(torch.promote_types, [tensor.dtype for tensor in tensors])
    with_axes = [tensor.dtype for tensor in tensors if tensor.ndim]
    main = functools.reduce(torch.promote_types, with_axes) if with_axes else whole
    return main if torch.can_cast(whole, main) else whole


def _check_shapes(plan: Plan, results: Sequence[Tensor]) -> None:
    shapes, wanted = list(plan.output_shapes.values()), list(map(_shape, results))
    is_known = all(isinstance(size, int) for shape in shapes for size in shape)
    if len(shapes) != len(wanted) or (is_known and shapes != wanted):
        raise DeclinedError(f"it gives {shapes}, and the call {wanted}")


def _shape(tensor: Tensor) -> tuple[int, ...]:
    return tuple(map(at_example, tensor.shape))
