"""`opspec test`."""

from __future__ import annotations

import argparse
import json
import sys
from collections.abc import Callable
from contextlib import redirect_stdout

from attrs import define, field

from opspec.base.diagnostics import Diagnostic, Error, counted
from opspec.cli.common import registry_from
from opspec.cli.streams import has_color
from opspec.spec.registry import Registry
from opspec.verify.selection import select
from opspec.verify.suite import GENERATED, Outcome, op_tests


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "targets",
        nargs="*",
        metavar="PATH|NAME",
        help="spec files, folders or ops (default: your specs, or else the built-in ones)",
    )
    depth = parser.add_mutually_exclusive_group()
    depth.add_argument("--thorough", action="store_true", help="generate many more cases")
    depth.add_argument("--examples-only", action="store_true", help="generate no cases")
    parser.add_argument("--seed", type=int, default=0, help="generate other cases (default: 0)")
    parser.add_argument(
        "--update", action="store_true", help="write the examples' expected values into the specs"
    )
    parser.add_argument("--format", choices=("text", "json"), default="text", help="how to report")


@define
class Report:
    """One op's results. `errors` are those of a spec that does not load."""

    name: str
    outcomes: list[Outcome] = field(factory=list)
    errors: tuple[Diagnostic, ...] = ()
    updated: list[str] = field(factory=list)

    @property
    def diagnostics(self) -> list[Diagnostic]:
        """One for each failure, however many tests met it."""
        failures = [outcome.failure for outcome in self.outcomes if outcome.failure]
        distinct = {(failure.check, failure.span): failure for failure in failures}
        return [*self.errors, *(failure.diagnostic() for failure in distinct.values())]

    def text(self, width: int, color: bool) -> str:
        examples = [outcome for outcome in self.outcomes if outcome.name != GENERATED]
        parts = [counted(len(examples), "example")]
        if cases := sum(sum(outcome.cases.values()) for outcome in self.outcomes):
            parts.append(counted(cases, "generated case"))
        if found := self.diagnostics:
            parts = [outcome.name for outcome in self.outcomes if outcome.failure]
        lines = [f"{self.name:{width}}  {'FAILED' if found else 'ok'}  {', '.join(parts)}".rstrip()]
        lines += [f"  updated {change}" for change in self.updated]
        skipped = {reason for outcome in self.outcomes for reason in outcome.skipped}
        lines += [f"  skipped: {reason}" for reason in sorted(skipped)]
        notes = {note for outcome in self.outcomes for note in outcome.notes if not found}
        lines += [f"  note: {note}" for note in sorted(notes)]
        text = "\n\n".join(["\n".join(lines), *(diagnostic.render(color) for diagnostic in found)])
        return f"{text}\n" if found else text

    def to_json(self) -> dict[str, object]:
        return {
            "op": self.name,
            "ok": not self.diagnostics,
            "updated": self.updated,
            "tests": [outcome.to_json() for outcome in self.outcomes],
        }


def run(args: argparse.Namespace) -> int:
    from tqdm import tqdm

    registry, names = select(args.targets, registry_from(args))
    color = has_color(sys.stdout)
    reports = []
    # The bar goes to stderr, and only to a terminal.
    with tqdm(names, unit="op", leave=False, disable=None) as progress:
        for name in progress:
            reports.append(report := Report(name))
            try:
                with redirect_stdout(sys.stderr):  # a spec's own prints are no part of the report
                    _test(report, registry, args, progress.set_description)
            except Error as caught:
                report.errors = caught.diagnostics
            if args.format == "text":
                progress.write(report.text(max(map(len, names)), color))
                sys.stdout.flush()
    failed = [report.name for report in reports if report.diagnostics]
    if args.format == "json":
        found = [d.to_json() for report in reports for d in report.diagnostics]
        ops = [report.to_json() for report in reports]
        print(json.dumps({"ok": not failed, "ops": ops, "diagnostics": found}, indent=2))
    else:
        passed = f"{counted(len(reports) - len(failed), 'op')} passed"
        print(f"{passed}, {len(failed)} failed: {', '.join(failed)}" if failed else passed)
    return int(bool(failed))


def _test(
    report: Report, registry: Registry, args: argparse.Namespace, announce: Callable[[str], None]
) -> None:
    from opspec.verify.checks.code import code_diagnostics

    op = registry[report.name]
    if found := code_diagnostics(op):
        raise Error(*found)
    examples = op.spec.examples
    if args.update:
        from opspec.verify.update import update

        report.updated, examples = update(op)
    for test in op_tests(op, examples, not args.examples_only):
        announce(f"{report.name} {test.name}")
        report.outcomes.append(test.run(args.thorough, args.seed))
