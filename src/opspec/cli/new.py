"""`opspec new`."""

from __future__ import annotations

import argparse
import os
import shlex
from pathlib import Path

from opspec.spec.folders import project_folders
from opspec.spec.registry import Registry

_DEFAULT_FOLDER = Path("ops")


def configure(parser: argparse.ArgumentParser) -> None:
    what = parser.add_mutually_exclusive_group(required=True)
    what.add_argument(
        "name",
        nargs="?",
        metavar="NAME",
        help="the op's name; its file goes in the first --specs folder, or the project's, or ops/",
    )
    what.add_argument("--schema", action="store_true", help="print the JSON Schema of a spec")


def run(args: argparse.Namespace) -> int:
    from opspec.verify.scaffold import create, schema_text

    if args.schema:
        print(schema_text())
        return 0
    known = project_folders(Path.cwd(), missing_ok=True)
    folder, *others = [*map(Path, args.specs), *known] or [_DEFAULT_FOLDER]
    registry = Registry(*[each for each in (folder, *others) if each.exists()])
    path = shlex.quote(os.path.relpath(create(args.name, folder, registry)))
    for each in known:  # no other command runs until they all exist
        each.mkdir(parents=True, exist_ok=True)
    print(f"Wrote {path}. Test it with: opspec test {path}")
    if registry.is_builtin(args.name):
        print(f"It takes the place of the built-in `{args.name}` in your networks and specs.")
    if not args.specs and not known:
        print(
            f"To use it in networks, pass --specs {folder}, or add this to pyproject.toml:\n\n"
            f'[tool.opspec]\nspecs = ["{folder}"]'
        )
    return 0
