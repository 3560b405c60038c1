"""`opspec export`: a network or a saved model as ONNX, or as PyTorch source."""

from __future__ import annotations

import argparse
import json
import sys
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, cast

from opspec import api
from opspec.base import resources
from opspec.base.diagnostics import Error, error
from opspec.base.files import is_stream
from opspec.cli.common import add_network_options, is_checkpoint, registry_from
from opspec.cli.output import files_read, plan_for_output, protect, same_file
from opspec.plan.plan import Plan
from opspec.plan.stored_files import first_bytes, is_saved_model
from opspec.report.table import ports_text
from opspec.spec.format.helpers import helper_files
from opspec.spec.registry import Registry

if TYPE_CHECKING:
    from opspec.backend.model.block import Network


def configure(parser: argparse.ArgumentParser) -> None:
    add_network_options(parser)
    parser.add_argument(
        "-o",
        "--output",
        metavar="FILE",
        help="a .onnx or a .py file; NETWORK's name + .onnx by default",
    )
    parser.add_argument(
        "--weights", metavar="SOURCE", help="a file of weights, a folder or a Hub model to load"
    )
    parser.add_argument("--keymap", help="the key map for --weights: a shipped one, or a file")
    parser.add_argument(
        "--skip", action="append", default=[], metavar="NAME", help="a part to leave out of them"
    )
    parser.add_argument("--entry", help="the state dict to take from a training checkpoint")
    parser.add_argument("--config", metavar="FILE", help="their config.json, or {} to compare none")
    parser.add_argument(
        "--no-guard", dest="guard", action="store_false", help="leave out the check of input sizes"
    )
    parser.add_argument("--step", action="store_true", help="one step along time, with its state")
    parser.add_argument("--start", metavar="FILE", help="with --step, for the first state's graph")
    parser.add_argument("--seed", type=int, default=0, help="for the weights that are not loaded")
    parser.add_argument("--format", choices=("text", "json"), default="text")


def run(args: argparse.Namespace) -> int:
    source = Path(args.network)
    has_suffix = source.is_file() or not is_checkpoint(args.network)  # Qwen3-0.6B has none
    stem = source.stem if has_suffix else source.name
    named = f"{'model' if args.network == '-' else stem}.onnx"
    output = {None: named, "-": "/dev/stdout"}.get(args.output, args.output)
    protect(output, chain(files_read(args), _weight_files(args)))
    is_python = Path(output).suffix == ".py"
    if not is_python:
        _require_onnx_name(Path(output))
    if (args.step and is_python) or (args.start and not args.step):
        raise error("E_ARGUMENT", "--step applies to ONNX, and --start to --step")
    if args.start:
        protect(args.start, chain(files_read(args), _weight_files(args)))
        _require_onnx_name(Path(args.start))
    if (args.keymap or args.skip or args.entry or args.config) and not args.weights:
        message = "--keymap, --skip, --entry and --config apply to --weights, which is not given"
        raise error("E_ARGUMENT", message)
    saved = is_saved_model(source)
    if saved and (args.shape or args.set or args.dtype not in (None, "float32")):
        raise error("E_ARGUMENT", "--shape, --set and --dtype do not apply to a saved model")
    if is_python:
        _write_python(args, output, saved)
    else:
        _write_onnx(args, output, saved)
    return 0


def _write_python(args: argparse.Namespace, output: str, saved: bool) -> None:
    if args.weights or not args.guard:
        message = "--weights and --no-guard apply to ONNX: a Python file holds no weights"
        help_text = "fill a model with opspec.load_weights; `Model()` takes its state_dict"
        raise error("E_ARGUMENT", message, None, help_text)
    protect(output, _helper_files(registry_from(args)))
    if saved:
        model = api.load(args.network, device="meta", registry=registry_from(args))
        api.export_python(model, output)
        plan = model.plan
    else:
        plan = plan_for_output(args, output)
        api.export_python(plan, output)
    note = "It defines `Model`"
    if saved and plan.weights:
        state = f"opspec.load({args.network!r}).state_dict()"
        note += ", and holds no weights. Write those for its `load_state_dict` with:\n"
        note += f"torch.save({state}, {str(Path(output).with_suffix('.pt'))!r})"
    else:
        note += ", which draws new weights." if plan.weights else "."
    _report(args, output, plan, note, bool(plan.weights))


def _write_onnx(args: argparse.Namespace, output: str, saved: bool) -> None:
    pretrained = is_checkpoint(args.network) and not args.weights
    if saved:
        model = api.load(args.network, registry=registry_from(args))
    elif pretrained:
        model = _pretrained(args, output)
    else:
        model = cast("Network", plan_for_output(args, output).build(seed=args.seed))
    if args.weights:
        config = {} if args.config == "{}" else args.config
        api.load_weights(
            model, args.weights, args.keymap, skip=args.skip, entry=args.entry, config=config
        )
    exported = api.stream(model) if args.step else model
    api.export_onnx(exported, output, guard=args.guard, start=args.start)
    random = bool(model.plan.weights) and not (saved or pretrained or args.weights)
    note = "onnxruntime gives the model's outputs."
    note += " It is one step: it also takes `state.*`, and gives `next.*`." if args.step else ""
    note += " Its weights are untrained." if random else ""
    _report(args, output, model.plan, note, random)


def _pretrained(args: argparse.Namespace, output: str) -> Network:
    """A checkpoint's model with its own weights, under any other sizes that they fit."""
    if not (args.shape or args.set):
        return api.from_pretrained(args.network, dtype=args.dtype)
    model = cast("Network", plan_for_output(args, output).build(device="meta"))
    api.load_weights(model, api.from_pretrained(args.network).state_dict(), keymap={})
    return model


def _report(args: argparse.Namespace, output: str, plan: Plan, note: str, random: bool) -> None:
    inputs, outputs = plan.input_shapes, plan.output_shapes
    if args.format == "json":
        result = {"file": output, "inputs": inputs, "outputs": outputs, "random_weights": random}
        report = json.dumps({"ok": True, **result}, indent=2)
    else:
        report = f"Wrote {output}: {ports_text(inputs)} -> {ports_text(outputs)}\n{note}"
    print(report, file=sys.stderr if same_file(output, 1) else sys.stdout)


def _helper_files(registry: Registry) -> Iterator[Path]:
    """The Python files that specs import."""
    yield from resources.OPS.rglob("*.py")
    for name, offers in registry.offers.items():
        if not all(offer.path.is_relative_to(resources.OPS) for offer in offers):
            with suppress(Error):  # a broken spec matters only to a network that calls it
                yield from (file.path for file in helper_files(registry[name].spec))


def _weight_files(args: argparse.Namespace) -> Iterator[Path]:
    """The key map and the checkpoint, with what may be its shards and its configuration."""
    yield from (Path(name) for name in (args.keymap, args.config, args.weights) if name)
    if args.weights:
        weights = Path(args.weights)
        folder = weights if weights.is_dir() else weights.parent
        for pattern in ("*.json", "*.safetensors", "*.bin", "*.pt", "*.pth", "*.ckpt"):
            yield from folder.glob(pattern)


def _require_onnx_name(output: Path) -> None:
    if is_stream(output):
        return
    help_text = "give -o a name that ends in .onnx, or in .py for PyTorch source"
    if output.suffix.lower() not in ("", ".onnx"):
        raise error("E_ARGUMENT", f"cannot write ONNX to {output}, by its suffix", None, help_text)
    if is_saved_model(output) or _is_torch_file(output):
        raise error("E_ARGUMENT", f"{output} holds a model's weights, not ONNX", None, help_text)


def _is_torch_file(path: Path) -> bool:
    """`torch.save` writes a zip archive, or in its older form a pickle."""
    return first_bytes(path).startswith((b"PK\3\4", b"\x80\2"))
