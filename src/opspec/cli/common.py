"""Options that several commands share."""

from __future__ import annotations

import argparse
import ast
import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING

from opspec.base.diagnostics import MAX_TEXT_BYTES, error
from opspec.base.dtypes import PLAN_DTYPES
from opspec.spec.registry import Registry, project_registry

if TYPE_CHECKING:
    from opspec.frontend.source import Source
    from opspec.plan.plan import Plan


def registry_from(args: argparse.Namespace) -> Registry:
    """The built-in ops, with those of `--specs`, of the project and of installed packages."""
    return project_registry(*args.specs)


def add_network_options(
    parser: argparse.ArgumentParser,
    what: str = "a file, a zoo name, a saved model, a checkpoint, or - for standard input",
    nargs: str | None = None,
) -> None:
    parser.add_argument("network", nargs=nargs, metavar="NETWORK", help=what)
    add_size_options(parser)


def add_size_options(parser: argparse.ArgumentParser) -> None:
    """`--shape`, `--set` and `--dtype`, which `plan_from` reads."""
    parser.add_argument(
        "--shape", help="a contract, or its inputs alone, as in 'x[B, 3, 64, 64]' or 'B,3,64,64'"
    )
    parser.add_argument(
        "--set",
        action="append",
        default=[],
        type=_assignment,
        metavar="NAME=VALUE",
        help="override a constant, or fix a run-time size",
    )
    parser.add_argument("--dtype", choices=PLAN_DTYPES, help="the plan's dtype; float32 by default")


def source_from(network: str) -> tuple[Source, str]:
    """Its text, and the dtype that a file beside it may give."""
    from opspec.plan.sidecar import read_network

    if is_checkpoint(network):
        from opspec.backend.pretrained.network import network_of

        return network_of(network), "float32"
    return (_typed(), "float32") if network == "-" else read_network(network_path(network))


def plan_from(network: str, args: argparse.Namespace) -> Plan:
    return stored_plan(network, args) or plan_of(*source_from(network), args)


def holds_a_plan(network: str) -> bool:
    """Whether NETWORK is a saved model or a plan's JSON, and not a checkpoint's config."""
    from opspec.plan.stored_files import is_stored

    return is_stored(Path(network)) and not is_checkpoint(network)


def stored_plan(network: str, args: argparse.Namespace) -> Plan | None:
    """The plan in a saved model or in a plan's JSON, if NETWORK is one of those."""
    from opspec.api import as_plan

    if not holds_a_plan(network):
        return None
    if args.shape or args.dtype:
        message = f"--shape and --dtype do not apply to {network}, which is already resolved"
        raise error("E_ARGUMENT", message, None, "--set fixes a run-time size")
    plan = as_plan(Path(network), registry_from(args))
    return plan.at(**dict(args.set)) if args.set else plan


def plan_of(source: Source, dtype: str, args: argparse.Namespace) -> Plan:
    from attrs import evolve

    from opspec.api import torch_backend
    from opspec.plan.plan import resolved
    from opspec.plan.request import fix_sizes, make_request

    values = dict(args.set)
    request = make_request(source, args.shape, dtype=args.dtype or dtype, constants=values)
    sizes = {name: values[name] for name in request.sizes if name in values}
    constants = {name: value for name, value in request.constants.items() if name not in sizes}
    request = fix_sizes(evolve(request, constants=constants), sizes)
    return resolved(request, registry_from(args), torch_backend, source)


def emit(text: str) -> None:
    """Print at once, so that it keeps its order with what goes to standard error."""
    print(text, flush=True)


def whole_number(text: str) -> int:
    """An option's type: 1 or more."""
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number from 1 up")
    return int(text)


def network_path(name: str) -> Path:
    """The file that NETWORK means. A zoo name yields to a file, but not to a folder."""
    from opspec.api import zoo, zoo_names

    path = Path(name)
    if name in zoo_names():
        return path if path.is_file() else zoo(name)
    return zoo(name) if name.isidentifier() and not os.path.lexists(name) else path


def is_checkpoint(name: str) -> bool:
    """Whether NETWORK means a checkpoint's folder or a Hub model. A folder yields to the zoo."""
    from opspec.api import zoo_names

    if name.endswith(".opnet") or name in zoo_names():
        return False
    from opspec.backend.pretrained.location import names_a_checkpoint

    return names_a_checkpoint(name)


def _typed() -> Source:
    """The network on standard input."""
    from opspec.frontend.source import Source

    if sys.stdin is None:
        raise error("E_SYNTAX", "cannot read standard input: it is closed")
    try:
        data = sys.stdin.buffer.read(MAX_TEXT_BYTES + 1)
        # Text that is cut short by the limit must be reported as too long.
        too_long = len(data) > MAX_TEXT_BYTES
        return Source(data.decode("latin-1" if too_long else "utf-8"), "<stdin>")
    except UnicodeDecodeError:
        raise error("E_SYNTAX", "standard input is not UTF-8 text") from None
    except OSError as caught:
        raise error("E_SYNTAX", f"cannot read standard input: {caught.strerror}") from None


def _assignment(text: str) -> tuple[str, object]:
    """The value is a Python literal, or else a bare word."""
    name, sign, value = (part.strip() for part in text.partition("="))
    if not (sign and value and name.partition("[")[0].isidentifier()):
        raise argparse.ArgumentTypeError(
            f"{text!r} is not NAME=VALUE, as in depth=6 or widths[1]=5"
        )
    try:
        return name, ast.literal_eval({"true": "True", "false": "False"}.get(value, value))
    except (ValueError, TypeError, SyntaxError, MemoryError, RecursionError):
        return name, value
