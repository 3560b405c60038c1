"""`opspec lsp`: the language server."""

from __future__ import annotations

import argparse
import signal
import sys
from pathlib import Path

from opspec.spec.registry import Registry

_SECONDS_PER_TURN = 0.001


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--stdio",
        action="store_true",
        help="accepted for editors that pass it; there is no other way",
    )


def run(args: argparse.Namespace) -> int:
    from opspec.editor.server.protocol import Server

    Registry(*args.specs)  # refuses a folder that is not there
    # A message takes several turns to come in, and behind a solve each would wait Python's 5 ms.
    sys.setswitchinterval(_SECONDS_PER_TURN)
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # or Ctrl-C would wait for one more line of input
    Server([Path(folder) for folder in args.specs]).serve()
    return 0
