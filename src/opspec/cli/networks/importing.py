"""`opspec import`: a PyTorch module or a checkpoint as a network, with its key map."""

from __future__ import annotations

import argparse
import re
import warnings
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Any

import attrs

from opspec import api
from opspec.base.diagnostics import counted, error
from opspec.base.files import replacing
from opspec.cli.common import emit, is_checkpoint, registry_from, whole_number
from opspec.cli.output import protect
from opspec.frontend.source import Source
from opspec.plan.request import make_request

if TYPE_CHECKING:
    from opspec.backend.importer.assembly import Imported
    from opspec.backend.importer.progress import Report

_FACTORY = re.compile(r"(?:[\w.]+|.+\.py):[\w.]+")


def configure(parser: argparse.ArgumentParser) -> None:
    what = "MODULE:FACTORY or FILE.py:FACTORY, or a checkpoint's name or folder"
    parser.add_argument("source", metavar="SOURCE", help=what)
    parser.add_argument("-o", "--output", metavar="FILE", help="a .opnet file; else it is printed")
    parser.add_argument("--shape", help="the inputs, as in 'x[B, 3, H, W]' or 'ids[B, T]:int64'")
    parser.add_argument(
        "--set",
        action="append",
        default=[],
        type=_size,
        metavar="NAME=VALUE",
        help="a run-time size's value in the inputs that are made up from --shape",
    )
    parser.add_argument("--save", metavar="FILE", help="also save the model, with its weights")


def _size(text: str) -> tuple[str, int]:
    name, _, value = text.partition("=")
    return name.strip(), whole_number(value.strip())


def run(args: argparse.Namespace) -> int:
    output = None if args.output in (None, "-") else Path(args.output)
    if output and output.suffix != ".opnet":
        raise error("E_ARGUMENT", f"{output} must end in .opnet", None, "for a model, use --save")
    if args.save and Path(args.save).suffix != ".safetensors":
        raise error("E_ARGUMENT", f"{args.save} must end in .safetensors")
    keymap = output and output.with_suffix(".keymap.toml")
    constants = output and output.with_suffix(".constants.safetensors")
    for path in filter(None, (output, keymap, constants, args.save)):
        protect(str(path), Path(args.source).glob("*") if Path(args.source).is_dir() else ())
        if not Path(path).parent.is_dir():
            raise error("E_ARGUMENT", f"there is no folder {Path(path).parent}")
    files = _files(args, constants.name if constants else "")
    if not (output and keymap and constants):
        print(files.text, end="")
        return 0
    contents = {output: files.text.encode(), keymap: files.keymap.encode()}
    contents |= {constants: files.constants} if files.constants else {}
    with ExitStack() as stack:  # all of them, or none
        for path, content in contents.items():
            stack.enter_context(replacing(path)).write_bytes(content)
    emit(f"Wrote {output}: {counted(len(files.text.splitlines()), 'line')}.")
    emit(f"Its key map is {keymap}{f', which reads {constants}' if files.constants else ''}.")
    return 0


@attrs.frozen
class _Files:
    text: str
    keymap: str
    constants: bytes = b""


def _files(args: argparse.Namespace, constants: str) -> _Files:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "In training")  # the text starts with these
        if _FACTORY.fullmatch(args.source) and not Path(args.source).exists():
            found: Imported | _Files = _of_factory(args)
        elif is_checkpoint(args.source):
            found = _of_checkpoint(args)
        else:
            message = f"`{args.source}` is neither MODULE:FACTORY nor a checkpoint"
            raise error("E_ARGUMENT", message, None, "as in `opspec import models:small`")
    if isinstance(found, _Files):
        if args.save:
            api.save(api.from_pretrained(args.source), args.save)
        return found
    if args.save:
        api.save(found.model, args.save)
    return _of_import(found, constants)


def _of_factory(args: argparse.Namespace) -> Imported:
    from opspec.backend.importer.progress import reporting

    with reporting() as report:
        report(f"making {args.source}")
        return _made_and_imported(args, report)


def _made_and_imported(args: argparse.Namespace, report: Report) -> Imported:
    from opspec.backend.importer.factories import made_by, with_inputs
    from opspec.backend.importer.importing import imported

    registry = registry_from(args)
    ports = make_request(Source(""), args.shape).shape.inputs if args.shape else ()
    made = made_by(args.source)
    if not (made.args or made.kwargs):
        if not ports:
            fix = "as in --shape 'x[B, 3, 224, 224]'; or have it return `module, example`"
            raise error("E_ARGUMENT", f"`{args.source}` needs --shape for its inputs", None, fix)
        made = with_inputs(made.module, ports, dict(args.set))
    elif args.set:
        raise error("E_ARGUMENT", f"--set does not apply: `{args.source}` gives its own example")
    shape = ", ".join(map(str, ports)) or None
    return imported(made.module.eval(), made.args, made.kwargs, shape, registry, report)


def _of_checkpoint(args: argparse.Namespace) -> Imported | _Files:
    import tomlkit

    from opspec.backend.pretrained.location import locate
    from opspec.backend.pretrained.text import recipe_for

    if args.shape or args.set:
        raise error("E_ARGUMENT", "--shape and --set do not apply to a checkpoint")
    place = locate(args.source)
    if recipe := recipe_for(place):
        keymap = attrs.evolve(recipe.keymap, config={}, extends="", checkpoint="")
        return _Files(recipe.source().text, tomlkit.dumps(_as_toml(keymap)))
    import torch

    from opspec.backend.pretrained.foreign import imported_checkpoint

    return imported_checkpoint(place, None, torch.float32)


def _as_toml(value: Any) -> Any:
    if attrs.has(type(value)):
        own = {field: getattr(value, field.name) for field in attrs.fields(type(value))}
        return {f.name: _as_toml(v) for f, v in own.items() if v != f.default and v != {}}
    if isinstance(value, Mapping):
        return {name: _as_toml(item) for name, item in value.items()}
    return list(value) if isinstance(value, tuple) else value


def _of_import(found: Imported, file: str) -> _Files:
    """A tensor that the original computed when it was made is in no checkpoint, so we keep it."""
    import tomlkit
    from safetensors.torch import save

    from opspec.backend.importer.keymap import keymap_text

    weights, state = found.written.weights, found.model.state_dict()
    unstored = {w.source: state[key].cpu() for key, w in weights.items() if not w.stored}
    mapped = {key: attrs.evolve(weight, stored=True) for key, weight in weights.items()}
    keymap = keymap_text(mapped, found.stored_keys)
    if not unstored:
        return _Files(found.written.text, keymap)
    return _Files(found.written.text, tomlkit.dumps({"constants": file}) + keymap, save(unstored))
