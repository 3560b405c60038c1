"""`opspec export`: a network or a saved model as ONNX."""

from __future__ import annotations

import argparse
import json
import sys
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import Any

from opspec.base.diagnostics import error
from opspec.base.files import is_stream
from opspec.cli.common import add_network_options, plan_from, registry_from
from opspec.cli.output import files_read, protect, same_file
from opspec.report.table import ports_text


def configure(parser: argparse.ArgumentParser) -> None:
    add_network_options(parser, "a saved model (.safetensors), a network file, a zoo name, or -")
    parser.add_argument("-o", "--output", metavar="FILE", help="NETWORK's name + .onnx by default")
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
    parser.add_argument("--seed", type=int, default=0, help="for the weights that are not loaded")
    parser.add_argument("--format", choices=("text", "json"), default="text")


def run(args: argparse.Namespace) -> int:
    from opspec import api

    source = Path(args.network)
    named = f"{'model' if args.network == '-' else source.stem}.onnx"
    output = {None: named, "-": "/dev/stdout"}.get(args.output, args.output)
    protect(output, chain(files_read(args), _weight_files(args)))
    _require_onnx_name(Path(output))
    if (args.keymap or args.skip or args.entry or args.config) and not args.weights:
        message = "--keymap, --skip, --entry and --config apply to --weights, which is not given"
        raise error("E_ARGUMENT", message)
    saved = _is_saved_model(source)
    model: Any
    if not saved:
        model = plan_from(args.network, args).build(seed=args.seed)
    elif args.shape or args.set or args.dtype not in (None, "float32"):
        raise error("E_ARGUMENT", "--shape, --set and --dtype do not apply to a saved model")
    else:
        model = api.load(source, registry=registry_from(args))
    if args.weights:
        config = {} if args.config == "{}" else args.config
        api.load_weights(
            model, args.weights, args.keymap, skip=args.skip, entry=args.entry, config=config
        )
    api.export_onnx(model, output, guard=args.guard)

    inputs, outputs = model.plan.input_shapes, model.plan.output_shapes
    random = bool(model.plan.weights) and not (saved or args.weights)
    if args.format == "json":
        result = {"file": output, "inputs": inputs, "outputs": outputs, "random_weights": random}
        report = json.dumps({"ok": True, **result}, indent=2)
    else:
        report = f"Wrote {output}: {ports_text(inputs)} -> {ports_text(outputs)}\n"
        report += "onnxruntime gives the model's outputs."
        report += " Its weights are untrained." if random else ""
    print(report, file=sys.stderr if same_file(output, 1) else sys.stdout)
    return 0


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
    help_text = "give -o a name that ends in .onnx"
    if output.suffix.lower() not in ("", ".onnx"):
        raise error("E_ARGUMENT", f"cannot write ONNX to {output}, by its suffix", None, help_text)
    if _is_saved_model(output) or _is_torch_file(output):
        raise error("E_ARGUMENT", f"{output} holds a model's weights, not ONNX", None, help_text)


def _is_torch_file(path: Path) -> bool:
    """`torch.save` writes a zip archive, or in its older form a pickle."""
    return _start(path).startswith((b"PK\3\4", b"\x80\2"))


def _is_saved_model(path: Path) -> bool:
    """By its suffix, or by the length that starts its header: no text has zero bytes."""
    return path.suffix == ".safetensors" or _start(path)[4:] == b"\0\0\0\0{"


def _start(path: Path) -> bytes:
    if not path.is_file():
        return b""
    with path.open("rb") as file:
        return file.read(9)
