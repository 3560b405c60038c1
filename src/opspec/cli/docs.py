"""`opspec docs`: write the reference as Markdown, and build or serve it."""

from __future__ import annotations

import argparse
from pathlib import Path

from opspec.cli.common import emit
from opspec.site.project import DEFAULT_FOLDER, Project, require_free
from opspec.spec.folders import project_folders


def configure(parser: argparse.ArgumentParser) -> None:
    then = parser.add_mutually_exclusive_group()
    then.add_argument("--build", action="store_true", help="also build the HTML site")
    then.add_argument("--serve", action="store_true", help="also serve it, rebuilding on changes")
    then.add_argument(
        "--zensical", action="store_true", help="also write zensical.yml, to build it with Zensical"
    )
    parser.add_argument("--port", type=_port, default=8000, help="the port to serve on")
    parser.add_argument(
        "--out",
        type=Path,
        metavar="FOLDER",
        help=f"the site's folder: this one if its mkdocs.yml lists opspec, else {DEFAULT_FOLDER}",
    )
    parser.add_argument(
        "--templates",
        action="append",
        default=[],
        type=Path,
        metavar="FOLDER",
        help="add a folder of templates that replace the shipped ones",
    )
    parser.add_argument("--no-plots", action="store_true", help="draw no curves, which need torch")


def run(args: argparse.Namespace) -> int:
    specs = [*map(Path, args.specs), *project_folders(Path.cwd())]
    project = Project.find(args.out, specs, args.templates, not args.no_plots)
    if args.serve:
        require_free(args.port)
        project.memory.forgives = True
    folder, pages = project.write()
    emit(f"Wrote {pages} pages to {folder}")
    if args.build:
        emit(f"Built the site in {project.build()}")
    elif args.zensical:
        emit(f"Build it with: zensical build -f {project.write_zensical_config()}")
    elif args.serve:
        project.serve(args.port)
    return 0


def _port(text: str) -> int:
    if not (text.isdecimal() and 1 <= int(text) <= 65535):
        raise argparse.ArgumentTypeError(f"{text!r} is not a port from 1 to 65535")
    return int(text)
