"""Checks that torch refuses what the checker refuses, unless the spec states a stricter rule."""

from __future__ import annotations

from types import MappingProxyType
from typing import Any

import torch

from opspec.backend.model.op_module import build_op, measure
from opspec.backend.model.samples import sample_tensor
from opspec.base.diagnostics import Error
from opspec.base.dtypes import in_plan
from opspec.explain.analysis import parts_for
from opspec.infer.instances import UnbuildableError, buildable_needs
from opspec.ir.graph import Instance
from opspec.spec.evaluate.evaluation import Evaluation
from opspec.spec.format.model.spec import Relation, Spec
from opspec.symbolic.scope import Need
from opspec.symbolic.show import show
from opspec.symbolic.size import from_data
from opspec.verify.cases.case import Case
from opspec.verify.checks.watched_model import as_tensors, is_finite
from opspec.verify.failure import Failure, blaming, shown_with

_DTYPE = "float32"


def check_refused(case: Case, explained: bool) -> None:
    """The relations refuse `case`. With `explained`, the resolver must also say why."""
    spec = case.op.spec
    with shown_with(case.text), blaming("refusal", spec, ("relations",), "cannot refuse a call"):
        ev = case.evaluate()
        broken = ev.broken
        shapes = _forced(case, ev) if needs_judging(spec, ev) else None
        if shapes is not None:
            relation = _relation_of(spec, broken[0])
            runner = "torch runs" if spec.torch else "its parts accept"
            raise Failure(
                "refusal",
                spec,
                ("relations",),
                f"the checker refuses a call that {runner}",
                f"refused: {_why_refused(case)}",
                f"gives {shapes}",
                ("fix `relations`; if the rule is meant, mark it `stricter = true`",),
                spec.find(relation.require.text) if relation else None,
            )
        if explained:
            _why_refused(case)


def _why_refused(case: Case) -> str:
    try:
        case.resolve()
    except Error as caught:
        if caught.code == "E_SPEC":
            raise
        return caught.diagnostics[0].message
    raise Failure("refusal", case.op.spec, ("relations",), "a call resolves that breaks a relation")


def needs_judging(spec: Spec, ev: Evaluation) -> bool:
    """Whether torch should agree with a refusal. A wrong rank leaves nothing to build."""
    return bool(ev.outputs) and not (ev.fresh or any(_is_stated(spec, n) for n in ev.broken))


def _relation_of(spec: Spec, need: Need) -> Relation | None:
    for relation in spec.relations:
        when = f" when {relation.when}" if relation.when else ""
        if need.rule.text == f"{relation.require}{when}":
            return relation
    return None


def _is_stated(spec: Spec, need: Need) -> bool:
    """Patterns, bindings, exact divisions and `stricter` relations are all on the op's page."""
    relation = _relation_of(spec, need)
    if relation and (relation.stricter or not relation.require.divisions):
        return relation.stricter
    bindings = [f"{argument.binds} == {name}" for name, argument in spec.args.items()]
    bindings += [f"len({name}) == {argument.length}" for name, argument in spec.args.items()]
    return need.rule.text in (str(spec.shape), *bindings) or "must divide" in need.template


def _forced(case: Case, ev: Evaluation) -> str | None:
    """The outputs' shapes if the op runs in spite of its relations, in both modes.

    Real tensors on the CPU judge it: meta tensors accept too much, and CUDA does not recover.
    """
    wanted: Any = ev.outputs
    dtypes = [in_plan(dtype, _DTYPE) for dtype in case.dtypes]
    inputs = tuple(zip(case.shapes, dtypes, strict=True))
    outputs = tuple([(shape, "") for shape in wanted])
    sizes = MappingProxyType(ev.env), MappingProxyType[str, object]({})
    call = case.op, case.values, case.ports
    instance = Instance(*call, inputs, outputs, _DTYPE, *sizes, parts_for(measure))
    if (
        any(not from_data(size) and size < 1 for shape in wanted for size in shape)
        and case.op.spec.body
    ):
        return None
    try:
        buildable_needs(instance)
        shapes = wanted if instance.body else _run(instance)
    except (UnbuildableError, Error):
        return None
    if shapes is None:
        return None
    # A result in another shape than the spec's, or an empty one, is no use either.
    for shape, declared in zip(shapes, wanted, strict=False):
        if from_data(declared):
            continue
        if len(shape) != len(declared) or 0 in shape or (shape != declared and min(declared) > 0):
            return None
    return ", ".join(map(show, shapes))


def _run(instance: Instance) -> list[tuple[int, ...]] | None:
    generator = torch.Generator().manual_seed(0)
    inputs = [
        sample_tensor(shape, dtype, [(instance, port)], {}, generator)  # type: ignore[arg-type]
        for port, (shape, dtype) in zip(instance.ports, instance.inputs, strict=True)
    ]
    module = build_op(instance)
    try:
        runs = [as_tensors(module.train(training)(*inputs)) for training in (True, False)]
    except Exception:
        return None
    # A result that is not a number is as good as a refusal.
    finite = all(is_finite(tensor) for outputs in runs for tensor in outputs)
    return [tuple(tensor.shape) for tensor in runs[0]] if finite else None
