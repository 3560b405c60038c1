"""`opspec summary`."""

from __future__ import annotations

import argparse
import sys

from opspec.cli.common import add_network_options, add_output_option, emit, plan_from, whole_number
from opspec.plan.summary import Summary

_FORMATS = {"markdown": Summary.to_markdown, "csv": Summary.to_csv, "json": Summary.to_json}


def configure(parser: argparse.ArgumentParser) -> None:
    add_network_options(parser)
    parser.add_argument("--depth", type=whole_number, default=2, help="levels of layers to show")
    parser.add_argument("--batch", type=whole_number, help="the batch size; 1 unless given")
    parser.add_argument("--fold", action="store_true", help="show a run of equal layers once")
    parser.add_argument("--format", choices=("text", *_FORMATS), default="text")
    add_output_option(parser)


def run(args: argparse.Namespace) -> int:
    summary = plan_from(args).summary(args.depth, batch=args.batch, fold=args.fold)
    if args.format == "text":
        unicode = args.output or (sys.stdout.encoding or "utf").lower().startswith("utf")
        emit(summary.to_text(ascii_only=not unicode), args.output)
    else:
        emit(_FORMATS[args.format](summary), args.output)
    return 0
