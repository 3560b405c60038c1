"""`opspec diff`."""

from __future__ import annotations

import argparse

from opspec import api
from opspec.base.diagnostics import error
from opspec.cli.common import add_size_options, emit, holds_a_plan, plan_from


def configure(parser: argparse.ArgumentParser) -> None:
    what = "a network file, a zoo name, a checkpoint, a plan's JSON or a saved model"
    parser.add_argument("old", metavar="OLD", help=what)
    parser.add_argument("new", metavar="NEW", help="another of those")
    add_size_options(parser)
    parser.add_argument("--format", choices=("text", "json"), default="text")
    parser.add_argument("--exit-code", action="store_true", help="exit with 1 if they differ")


def run(args: argparse.Namespace) -> int:
    stored = [name for name in (args.old, args.new) if holds_a_plan(name)]
    if stored and (args.shape or args.set or args.dtype):
        raise error("E_ARGUMENT", f"--shape, --set and --dtype do not apply to {stored[0]}")
    found = api.diff(plan_from(args.old, args), plan_from(args.new, args))
    emit(found.to_json() if args.format == "json" else str(found))
    return 1 if found and args.exit_code else 0
