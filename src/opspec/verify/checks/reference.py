"""Compares an op's outputs with those of its spec's `reference`."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from importlib.util import find_spec
from typing import Any

import torch
from attrs import evolve
from torch import Tensor

from opspec.backend.model.samples import by_port
from opspec.backend.snippets import verify_code
from opspec.base.dtypes import COMPUTE
from opspec.spec.format import python
from opspec.spec.format.model.testing import Reference
from opspec.symbolic.expression import applies
from opspec.symbolic.show import plain, show
from opspec.verify.cases.case import Case
from opspec.verify.checks.watched_model import WatchedModel, as_tensors, reseed
from opspec.verify.failure import Failure, blaming, body_key
from opspec.verify.remarks import Remarks

# Relative to each value, plus the same share of the tensor's typical value.
_TOLERANCE = {torch.float16: 4e-3, torch.bfloat16: 3e-2}
_USUAL_TOLERANCE = 1e-4


def sizes_of(watched: WatchedModel) -> dict[str, Any]:
    """What the spec's formulas see in a run of one call."""
    return watched.values_of(watched.nodes[0][1])


def difference(
    actual: Tensor, wanted: Tensor, usual: float = _USUAL_TOLERANCE, floor: float = 1e-3
) -> tuple[int, ...] | None:
    """The place where two tensors of one shape differ most, if by more than rounding would."""
    wide = torch.complex128 if actual.is_complex() or wanted.is_complex() else torch.float64
    a, b = actual.detach().to("cpu", wide), wanted.detach().to("cpu", wide)
    allowed = torch.zeros(())
    if (actual.is_floating_point() or actual.is_complex()) and a.numel():
        tolerance = _TOLERANCE.get(actual.dtype, usual)
        allowed = tolerance * (b.abs() + b.abs().nan_to_num(0, 0, 0).mean() + floor)
    excess = ((a - b).abs() - allowed).nan_to_num(torch.inf).where(a != b, 0)
    if not (excess > 0).any():
        return None
    return tuple([int(index) for index in torch.unravel_index(excess.argmax(), excess.shape)])


def check_reference(
    case: Case, watched: WatchedModel, can_train: bool, remarks: Remarks
) -> list[Reference]:
    """Every reference that applies must agree. Gives those that could run."""
    spec, env = watched.spec, sizes_of(watched)
    with blaming("reference", spec, ("reference",), "cannot compute a reference's `when`"):
        applying = [r for r in spec.reference if applies(r.when, env)]
    if not applying and case.op.is_builtin:
        message = "no reference covers this call, and a built-in op needs one"
        helps = ("add an entry to `reference`, or widen one's `when`",)
        raise Failure("reference", spec, ("reference",), message, helps=helps)
    if not applying:
        why = "where no `reference` applies" if spec.reference else "since it has no `reference`"
        remarks.notes.add(f"its values were not compared, {why}")
    ran = []
    for reference in applying:
        if missing := [name for name in reference.requires if not find_spec(name.split(".")[0])]:
            remarks.skipped.add(f"a reference needs {missing[0]}, which is not installed")
            continue
        ran.append(reference)
        trains = can_train and "training" in python.names(reference.code)[0]
        for training in (False, True)[: 1 + trains]:
            try:
                _compare(watched, reference, training)
            except Failure as failure:
                if failure.declared is None or not _is_rounding(case, watched, reference, training):
                    raise
    return ran


def widened(case: Case, watched: WatchedModel) -> WatchedModel:
    """The same call in float64, with the same weights and inputs."""
    if "float16" not in case.op.input_dtypes.values():  # else it takes no wider one
        case = evolve(case, dtypes=tuple("float64" if d == "float16" else d for d in case.dtypes))
    with blaming("dtype", watched.spec, ("shape",), "it does not resolve in float64"):
        exact = WatchedModel(watched.spec, case.resolve("float64"), watched.sizes, watched.device)
        exact.model.load_state_dict(watched.model.state_dict())
    return exact


def _is_rounding(case: Case, watched: WatchedModel, reference: Reference, training: bool) -> bool:
    """Whether a difference goes away in float64, as when dividing by a tiny variance."""
    try:
        exact = widened(case, watched)
        with default_dtype(torch.float64):
            _compare(exact, reference, training)
    except Failure:
        return False
    return True


@contextmanager
def default_dtype(dtype: torch.dtype) -> Iterator[None]:
    before = torch.get_default_dtype()
    torch.set_default_dtype(dtype)
    try:
        yield
    finally:
        torch.set_default_dtype(before)


def _compare(watched: WatchedModel, reference: Reference, training: bool) -> None:
    spec, (node, _) = watched.spec, watched.nodes[0]
    wanted = _compute(watched, reference, training)
    if wanted is None and training:
        return
    with torch.no_grad():
        outputs = watched.run(training=training)
    place = spec.find(reference.code)
    helps = (f"fix `{'.'.join(map(str, body_key(spec)))}`, or `reference`",)

    def failure(message: str, declared: object = None, actual: object = None) -> Failure:
        return Failure("reference", spec, ("reference",), message, declared, actual, helps, place)

    expected = as_tensors(wanted)
    if len(expected) != len(outputs) or not all(isinstance(t, Tensor) for t in expected):
        raise failure("the reference must give one tensor for each output")
    for port, a, b in zip(node.outputs, outputs, expected, strict=True):
        if a.shape != b.shape:
            shapes = [show(tuple(tensor.shape)) for tensor in (b, a)]
            raise failure(f"`{port}` has another shape than the reference's", *shapes)
        if (index := difference(a, b)) is not None:
            when = " in training" if training else ""
            message = f"`{port}` differs from the reference{when}"
            values = [f"{t[index].item():.6g} at {list(index)}" for t in (b, a)]
            raise failure(message, *values)


def _compute(watched: WatchedModel, reference: Reference, training: bool) -> object:
    """References run with the weights as they were before the call."""
    spec, (node, _) = watched.spec, watched.nodes[0]
    scope = scope_of(watched, watched.inputs, watched.module(node).state_dict(), training)
    with blaming("reference", spec, ("reference",), "its reference fails"), torch.no_grad():
        reseed()
        return verify_code(spec, reference.code, scope)


def scope_of(
    watched: WatchedModel, inputs: Sequence[Tensor], weights: Mapping[str, Tensor], training: bool
) -> dict[str, object]:
    """What a reference sees. Its tensors are copies, on the CPU."""
    scope = {name: plain(v) for name, v in sizes_of(watched).items() if name.isidentifier()}
    scope |= by_port(watched.nodes[0][1], [tensor.to("cpu", copy=True) for tensor in inputs])
    scope["weights"] = {key: value.to("cpu", copy=True) for key, value in weights.items()}
    return scope | {COMPUTE: getattr(torch, watched.plan.dtype), "training": training}
