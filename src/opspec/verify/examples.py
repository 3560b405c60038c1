"""Runs a spec's examples."""

from __future__ import annotations

from opspec.api import resolve
from opspec.backend.model.samples import sample_sizes
from opspec.base.diagnostics import Error
from opspec.plan.plan import Plan
from opspec.spec.format.model.spec import Spec
from opspec.spec.format.model.testing import Example
from opspec.spec.op import Op
from opspec.spec.registry import registry_of
from opspec.symbolic.size import from_data
from opspec.verify.behaviour.steps import check_example_steps
from opspec.verify.cases.case import Case
from opspec.verify.cases.choices import can_be_redrawn
from opspec.verify.checks.accepted import check_case, check_runs, devices, laboratory
from opspec.verify.checks.watched_model import WatchedModel
from opspec.verify.failure import Failure, blaming, from_error, shown_with
from opspec.verify.figures import agree, figures
from opspec.verify.remarks import Remarks
from opspec.verify.values import check_values

_UPDATE = "if the actual value is right, `opspec test --update` writes it"


def resolve_example(op: Op, example: Example) -> Plan:
    return resolve(
        example.network, shape=example.shape, dtype=example.dtype, registry=registry_of(op)
    )


def check_example(op: Op, index: int, example: Example, remarks: Remarks) -> None:
    """Resolve, build and run the whole network; then check each call of `op` on its own."""
    spec, network = op.spec, example.network.strip("\n")
    with laboratory(), shown_with(f"{example.shape}\n{network}"):
        with blaming("example", spec, ("examples", index), "cannot work out this example"):
            plan = expected_plan(op, index, example)
            if plan is None:
                return
            sizes = sample_sizes(plan)
        for device in devices():
            check_runs(WatchedModel(spec, plan, sizes, device))
        calls = [n.instance for n in plan.walk() if n.instance and n.instance.op is op]
        # A call on a size that data decides, or on the example's own block, cannot stand alone.
        alone = [call for call in calls if can_be_redrawn(call) and not from_data(call.inputs)]
        cases = [Case.of(call, sizes) for call in alone]
        if not calls:
            message = f"example {index + 1} never calls `{op.name}`"
            raise Failure("example", spec, ("examples", index, "network"), message)
        for case in {case.text: case for case in cases}.values():
            check_case(case, (), remarks)
        check_example_steps(spec, plan)
        check_expectations(spec, index, example, plan)


def check_expectations(spec: Spec, index: int, example: Example, plan: Plan) -> None:
    """The figures and the values that the example states."""
    with blaming("example", spec, ("examples", index), "cannot work out this example"):
        found = figures(plan)
    for key, actual in found.items():
        expected = getattr(example, key)
        if expected is not None and not agree(expected, actual):
            message = f"example {index + 1} gives another `{key}` than it expects"
            shown = "unknown" if actual is None else actual
            where = ("examples", index, key)
            raise Failure("example", spec, where, message, expected, shown, (_UPDATE,))
    check_values(spec, index, example, plan, _UPDATE)


def expected_plan(op: Op, index: int, example: Example) -> Plan | None:
    """The plan, or `None` if the example gives the error that it expects."""
    spec = op.spec
    try:
        plan = resolve_example(op, example)
    except Error as caught:
        if example.error is None:
            what = f"example {index + 1} does not resolve"
            raise from_error(
                "example", spec, ("examples", index, "network"), what, caught
            ) from None
        if caught.code == example.error:
            return None
        actual = f"{caught.code}: {caught.diagnostics[0].message}"
    else:
        if example.error is None:
            return plan
        actual = "no error"
    message = f"example {index + 1} does not give the error that it expects"
    raise Failure("example", spec, ("examples", index, "error"), message, example.error, actual)
