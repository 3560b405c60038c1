"""`opspec graph`."""

from __future__ import annotations

import argparse
import json

from opspec.cli.common import add_network_options, whole_number
from opspec.cli.output import add_output_option, plan_for_output, prepare_report, write_report
from opspec.report import diagram
from opspec.report.outline import Outline

_SUFFIXES = {".svg": "svg", ".mmd": "mermaid", ".mermaid": "mermaid", ".json": "json"}


def configure(parser: argparse.ArgumentParser) -> None:
    add_network_options(parser)
    parser.add_argument(
        "--depth", type=whole_number, help="levels of layers to show; two where they fit"
    )
    parser.add_argument("--unfold", action="store_true", help="draw each of a run of equal layers")
    parser.add_argument(
        "--format",
        choices=("svg", "mermaid", "json"),
        help="as the output file's suffix says, or else svg",
    )
    add_output_option(parser)


def run(args: argparse.Namespace) -> int:
    prepare_report(args, _SUFFIXES, "svg")
    options = plan_for_output(args, args.output), args.depth, not args.unfold
    if args.format == "json":
        text = json.dumps({"ok": True, **Outline(*options).to_json()}, indent=2)
    else:
        text = diagram.svg(*options) if args.format == "svg" else diagram.mermaid(*options)
    write_report(text, args)
    return 0
