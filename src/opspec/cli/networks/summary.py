"""`opspec summary`."""

from __future__ import annotations

import argparse
import sys

from opspec.cli.common import add_network_options, whole_number
from opspec.cli.output import add_output_option, plan_for_output, prepare_report, write_report
from opspec.report.summary import Summary

_FORMATS = {"markdown": Summary.to_markdown, "csv": Summary.to_csv, "json": Summary.to_json}
_SUFFIXES = {
    ".txt": "text",
    ".log": "text",
    ".md": "markdown",
    ".markdown": "markdown",
    ".csv": "csv",
    ".json": "json",
}


def configure(parser: argparse.ArgumentParser) -> None:
    add_network_options(parser)
    parser.add_argument("--depth", type=whole_number, default=2, help="levels of layers to show")
    parser.add_argument("--batch", type=whole_number, help="the first axis of the first input")
    parser.add_argument("--fold", action="store_true", help="show a run of equal layers once")
    parser.add_argument(
        "--format",
        choices=("text", *_FORMATS),
        help="as the output file's suffix says, or else text",
    )
    add_output_option(parser)


def run(args: argparse.Namespace) -> int:
    prepare_report(args, _SUFFIXES, "text")
    summary = plan_for_output(args, args.output).summary(
        args.depth, batch=args.batch, fold=args.fold
    )
    if args.format == "text":
        encoding = sys.stdout.encoding if args.output in (None, "-") else None
        text = summary.to_text(ascii_only=not (encoding or "utf").lower().startswith("utf"))
    else:
        text = _FORMATS[args.format](summary)
    write_report(text, args)
    return 0
