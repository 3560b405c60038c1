"""`opspec generate`."""

from __future__ import annotations

import argparse

from opspec import api
from opspec.backend.pretrained.location import locate
from opspec.base.diagnostics import error
from opspec.cli.common import whole_number


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("checkpoint", metavar="CHECKPOINT", help="a model's name on the Hub, or its folder")
    add("prompt", metavar="PROMPT", help="the text to continue, or to answer")
    add("-n", "--max-new-tokens", type=whole_number, default=64, metavar="N", help="default: 64")
    add("--temperature", type=float, metavar="T", help="draw tokens, instead of taking the best")
    add("--top-k", type=whole_number, metavar="K", help="draw among the K likeliest tokens")
    add("--top-p", type=float, metavar="P", help="draw among the likeliest, up to probability P")
    add("--seed", type=int, help="draw the same tokens each time")
    add("--revision", help="a branch, tag or commit of a Hub model")


def run(args: argparse.Namespace) -> int:
    place = locate(args.checkpoint, args.revision)
    from opspec.backend.generation.sampling import Sampler
    from opspec.backend.generation.text import Writer

    options = {name: getattr(args, name) for name in ("temperature", "top_k", "top_p", "seed")}
    if args.temperature is None and (args.top_k, args.top_p) != (None, None):
        raise error("E_ARGUMENT", "--top-k and --top-p need a --temperature to draw with")
    Sampler(**options)  # a wrong option is refused before any weights are fetched
    writer = Writer(place)
    model = api.from_pretrained(args.checkpoint, revision=args.revision)
    has_begun = False
    try:
        for piece in writer.pieces(model, args.prompt, args.max_new_tokens, options):
            print(piece, end="", flush=True)
            has_begun = True
    finally:
        if has_begun:  # an error, or the shell's prompt, starts on a line of its own
            print()
    return 0
