"""`opspec diff`."""

from __future__ import annotations

import argparse
from pathlib import Path

from opspec import api
from opspec.base.diagnostics import error
from opspec.cli.common import add_size_options, emit, is_checkpoint, plan_from, registry_from
from opspec.plan.plan import Plan
from opspec.plan.stored_files import is_stored


def configure(parser: argparse.ArgumentParser) -> None:
    what = "a network file, a zoo name, a checkpoint, a plan's JSON or a saved model"
    parser.add_argument("old", metavar="OLD", help=what)
    parser.add_argument("new", metavar="NEW", help="another of those")
    add_size_options(parser)
    parser.add_argument("--format", choices=("text", "json"), default="text")
    parser.add_argument("--exit-code", action="store_true", help="exit with 1 if they differ")


def run(args: argparse.Namespace) -> int:
    stored = [
        name for name in (args.old, args.new) if is_stored(Path(name)) and not is_checkpoint(name)
    ]
    if stored and (args.shape or args.set or args.dtype):
        raise error("E_ARGUMENT", f"--shape, --set and --dtype do not apply to {stored[0]}")
    sides: list[Path | Plan] = [
        Path(name) if name in stored else plan_from(name, args) for name in (args.old, args.new)
    ]
    found = api.diff(sides[0], sides[1], registry=registry_from(args))
    emit(found.to_json() if args.format == "json" else str(found))
    return 1 if found and args.exit_code else 0
