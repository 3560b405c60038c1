"""`opspec export`: a network or a saved model as ONNX."""

from __future__ import annotations

import argparse
import json
from pathlib import Path
from typing import Any

from opspec.cli.common import add_network_options, emit, plan_from, registry_from
from opspec.diagnostics import error
from opspec.plan.table import ports_text


def configure(parser: argparse.ArgumentParser) -> None:
    add_network_options(parser, "a saved model (.safetensors), a network file, a zoo name, or -")
    parser.add_argument("file", nargs="?", metavar="FILE", help="the same as --output")
    parser.add_argument("-o", "--output", metavar="FILE", help="NETWORK's name + .onnx by default")
    parser.add_argument(
        "--weights", metavar="SOURCE", help="a safetensors file, a folder or a Hub model to load"
    )
    parser.add_argument("--keymap", help="the key map for --weights: a shipped one, or a file")
    parser.add_argument(
        "--skip", action="append", default=[], metavar="NAME", help="a part to leave out of them"
    )
    parser.add_argument("--seed", type=int, default=0, help="for the weights that are not loaded")
    parser.add_argument("--format", choices=("text", "json"), default="text")


def run(args: argparse.Namespace) -> int:
    from opspec import api

    source = Path(args.network)
    output = args.output or args.file or f"{'model' if args.network == '-' else source.stem}.onnx"
    if Path(output).resolve() in [Path(p).resolve() for p in (source, args.weights) if p]:
        raise error("E_ARGUMENT", f"the output would replace {output}, which it is made from")
    if (args.keymap or args.skip) and not args.weights:
        raise error("E_ARGUMENT", "--keymap and --skip apply to --weights, which is not given")
    saved = _is_saved_model(source)
    model: Any
    if not saved:
        model = plan_from(args).build(seed=args.seed)
    elif args.shape or args.set or args.dtype != "float32":
        raise error("E_ARGUMENT", "--shape, --set and --dtype do not apply to a saved model")
    else:
        model = api.load(source, registry=registry_from(args))
    if args.weights:
        api.load_weights(model, args.weights, args.keymap, skip=args.skip)
    api.export_onnx(model, output)

    inputs, outputs = model.plan.input_shapes, model.plan.output_shapes
    random = bool(model.plan.weights) and not (saved or args.weights)
    if args.format == "json":
        result = {"file": output, "inputs": inputs, "outputs": outputs, "random_weights": random}
        emit(json.dumps({"ok": True, **result}, indent=2))
    else:
        emit(f"Wrote {output}: {ports_text(inputs)} -> {ports_text(outputs)}")
        emit("onnxruntime gives the model's outputs." + " Its weights are untrained." * random)
    return 0


def _is_saved_model(path: Path) -> bool:
    """By its suffix, or by the length that starts its header: no text has zero bytes."""
    if path.suffix == ".safetensors" or not path.is_file():
        return path.suffix == ".safetensors"
    with path.open("rb") as file:
        return file.read(9)[4:] == b"\0\0\0\0{"
