"""The `opspec` command. Each subcommand is a module here or below, with `configure` and `run`."""

from __future__ import annotations

import argparse
import json
import sys
from collections.abc import Sequence
from contextlib import suppress
from importlib import import_module

from opspec.base.diagnostics import Error, error
from opspec.cli import streams

COMMANDS = {
    "check": "Resolve a network and print its shapes, or what is wrong with it.",
    "summary": "Print a network's layer tree with parameters and multiply-adds.",
    "graph": "Draw a network as SVG or Mermaid.",
    "import": "Write a PyTorch module or a checkpoint as a network, with its key map.",
    "export": "Write a network or a saved model as ONNX, or as PyTorch source.",
    "diff": "Compare two networks, plans or saved models by their structure.",
    "generate": "Continue a text with a checkpoint's model.",
    "ops": "List and search the ops, or show one's page.",
    "errors": "List the error codes, or explain one.",
    "new": "Write a small spec to start from.",
    "test": "Run specs' examples and generated cases.",
    "docs": "Write, build or serve the reference site.",
    "lsp": "Run the language server, for an editor.",
}
_MODULES = {name: f"networks.{name}" for name in ("summary", "graph", "export", "diff", "generate")}
_MODULES["import"] = "networks.importing"


class _Version(argparse.Action):
    """argparse's own would have every command read the package's metadata."""

    def __call__(self, parser: argparse.ArgumentParser, *_: object, **__: object) -> None:
        from importlib.metadata import version

        print(f"opspec {version('opspec')}")
        parser.exit()


def parser(commands: Sequence[str] = tuple(COMMANDS)) -> argparse.ArgumentParser:
    """The parser, with the options of `commands`. The other commands' modules stay unloaded."""
    main_parser = argparse.ArgumentParser(prog="opspec", description="Neural-network ops as specs.")
    main_parser.add_argument("--version", action=_Version, nargs=0, help="show opspec's version")
    subparsers = main_parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, summary in COMMANDS.items():
        subparser = subparsers.add_parser(name, help=summary, description=summary)
        if name in commands:
            module = import_module(f"{__name__}.{_MODULES.get(name, name)}")
            module.configure(subparser)
            subparser.add_argument(
                "--specs",
                action="append",
                default=[],
                metavar="FOLDER",
                help="add a folder of specs",
            )
            subparser.set_defaults(run=module.run)
    return main_parser


def main(argv: Sequence[str] | None = None) -> int:
    """Exit status: 0, 1 for a diagnostic, 2 for wrong usage, 130 for Ctrl-C."""
    streams.prepare()
    try:
        try:
            return _run(sys.argv[1:] if argv is None else list(argv))
        finally:
            sys.stdout.flush()
    except BrokenPipeError:
        return 141
    except OSError as caught:
        with suppress(OSError):
            print(_as_error(caught).render(), file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    finally:
        streams.drop_unwritten()


def _run(words: list[str]) -> int:
    args = parser(words[:1]).parse_args(words)
    try:
        status: int = args.run(args)
    except BrokenPipeError:
        raise
    except (Error, OSError) as caught:
        sys.stdout.flush()  # if it is standard output that failed, `main` says so, once
        _report(caught if isinstance(caught, Error) else _as_error(caught), args)
        return 1
    return status


def _as_error(caught: OSError) -> Error:
    place = f"{caught.filename}: " if caught.filename else ""
    return error("E_ARGUMENT", f"{place}{caught.strerror or caught}")


def _report(caught: Error, args: argparse.Namespace) -> None:
    if getattr(args, "format", None) == "json":
        found = [diagnostic.to_json() for diagnostic in caught.diagnostics]
        print(json.dumps({"ok": False, "diagnostics": found}, indent=2))
    else:
        print(caught.render(streams.has_color(sys.stderr)), file=sys.stderr)
