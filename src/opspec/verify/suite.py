"""The tests of an op, for the command line and for pytest. Listing them needs no torch."""

from __future__ import annotations

from collections.abc import Sequence

from attrs import define, field, frozen

from opspec.spec.format.model.testing import Example
from opspec.spec.op import Op
from opspec.verify.failure import Failure
from opspec.verify.remarks import Remarks

GENERATED = "generated"


@define
class Outcome(Remarks):
    """`cases` counts generated calls by kind."""

    name: str
    failure: Failure | None = None
    cases: dict[str, int] = field(factory=dict)

    def to_json(self) -> dict[str, object]:
        return {
            "name": self.name,
            "ok": self.failure is None,
            "cases": self.cases,
            "skipped": sorted(self.skipped),
            "notes": sorted(self.notes),
            "failure": self.failure and self.failure.to_json(),
        }


@frozen
class OpTest:
    """An example and its position in the spec, or with neither the generated cases."""

    op: Op
    index: int | None = None
    example: Example | None = None

    @property
    def name(self) -> str:
        return GENERATED if self.index is None else f"example{self.index + 1}"

    def run(self, thorough: bool = False, seed: int = 0) -> Outcome:
        outcome = Outcome(self.name)
        try:
            if self.index is None or self.example is None:
                from opspec.verify.conformance import check_op

                check_op(self.op, thorough, seed, outcome.cases, outcome)
            else:
                from opspec.verify.examples import check_example

                check_example(self.op, self.index, self.example, outcome)
        except Failure as failure:
            outcome.failure = failure
        return outcome


def op_tests(op: Op, examples: Sequence[Example], generated: bool = True) -> list[OpTest]:
    tests = [OpTest(op, index, example) for index, example in enumerate(examples)]
    return [*tests, OpTest(op)] if generated else tests
