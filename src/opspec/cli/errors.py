"""`opspec errors`: list the error codes, or explain one."""

from __future__ import annotations

import argparse

from opspec.base.diagnostics import CODES, did_you_mean, error
from opspec.cli.common import emit
from opspec.report.table import aligned
from opspec.site.render import Templates, for_terminal


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("code", nargs="?", metavar="CODE", help="a code, such as E_CONSTRAINT")


def run(args: argparse.Namespace) -> int:
    if args.code is None:
        emit("\n".join(aligned(list(CODES.items()))))
        return 0
    code = f"E_{args.code.upper().removeprefix('E_')}"
    if code not in CODES:
        helps = did_you_mean(code, CODES) or ("`opspec errors` lists them",)
        raise error("E_NAME", f"there is no error code `{args.code}`", None, *helps)
    emit(f"{code}: {CODES[code]}\n\n{for_terminal(Templates().read(f'errors/{code}.md')).strip()}")
    return 0
