"""Exports a model as ONNX, and keeps the file only if onnxruntime agrees with the model."""

from __future__ import annotations

import logging
import secrets
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from copy import copy
from functools import partial
from glob import escape
from pathlib import Path
from typing import TYPE_CHECKING

import torch
from torch import Tensor, nn

from opspec.backend.data_checks import checks_as_outputs
from opspec.backend.extras import optional
from opspec.backend.freeze.draws import generators
from opspec.backend.model.block import Network, network_in
from opspec.backend.onnx.check import (
    Check,
    Inputs,
    WrongExportError,
    first_line,
    outputs_of,
    random_inputs,
)
from opspec.backend.onnx.check_sizes import sizes_to_check
from opspec.backend.onnx.pools import PoolsByBins
from opspec.backend.weights import tensor_file
from opspec.base.diagnostics import Error, error
from opspec.base.dtypes import COMPLEX_DTYPES
from opspec.base.files import is_stream
from opspec.plan.plan import Plan

if TYPE_CHECKING:
    import onnx_ir

OPSET = 22  # earlier ones infer the wrong shape for pooling with `ceil_mode`
_OPSET_WITH_NOISE = 21  # the last for which onnxruntime draws random numbers
_LARGEST_SINGLE_FILE = 1800 << 20  # protobuf stops at 2 GiB


def export_onnx(
    wrapped: nn.Module, path: object, example_inputs: Sequence[Tensor], guard: bool
) -> None:
    model, target = network_in(wrapped, "export_onnx"), tensor_file.as_path(path)
    check_exportable(model)
    if example_inputs:
        model, example_inputs = _taking_only(model, example_inputs)
    samples = [random_inputs(model, sizes) for sizes in sizes_to_check(model.plan)]
    samples += [tuple(example_inputs)] if example_inputs else []
    device = samples[0][0].device
    with (
        onnx_file(target, model) as save,
        _evaluating(model),
        torch.autocast(device.type, enabled=False),
    ):
        traced = samples[0]
        if model.plan.bounds:
            samples = _with_fitting_data(model, samples, bool(example_inputs))
        before = generators(device)
        # This also refuses wrong examples, before the slow part.
        halves = [out.dtype is torch.float16 for out in outputs_of(model, samples[-1])]
        graph = _translate(model, traced, halves, guard, opset_for(generators(device) != before))
        scratch = save(graph)
        try:
            check = Check(scratch, model)
            for inputs in samples:
                check.agrees(inputs)
            check.agrees_at_many_sizes()
            if guard:
                check.refuses_wrong_sizes(samples[0])
        except WrongExportError as caught:
            raise failed(model.plan, str(caught)) from caught.__cause__


def _taking_only(model: Network, examples: Sequence[Tensor]) -> tuple[Network, Sequence[Tensor]]:
    """A file needs each input that it has, so it has no optional one that the examples lack."""
    names = list(model.plan.input_types)
    given = dict(zip(names, examples, strict=False))
    absent = [name for name in model.plan.optional_inputs if given.get(name) is None]
    if not absent or len(examples) > len(names):
        return model, examples
    if absent != names[-len(absent) :]:
        message = f"the examples lack `{absent[0]}`, and only the last inputs can be left out"
        raise error("E_ARGUMENT", message, None, "to export without it, take it out of the text")
    view = copy(model)  # over the same layers
    view.plan = model.plan.without(*absent)
    return view, examples[: len(names) - len(absent)]


def opset_for(is_random: bool) -> int:
    return _OPSET_WITH_NOISE if is_random else OPSET


@contextmanager
def onnx_file(target: Path, model: Network) -> Iterator[Callable[[onnx_ir.Model], Path]]:
    """Gives a function that saves a graph to a scratch file, which becomes `target` at the end.

    Large weights go in a second file, under a new name, so that an old pair stays whole.
    """
    import onnx_ir

    is_large = sum(t.nbytes for t in model.state_dict().values()) > _LARGEST_SINGLE_FILE
    if is_large and is_stream(target):
        message = f"the model needs a second file for its weights, so it cannot go to {target}"
        raise error("E_ARGUMENT", message, None, "write it to a file")
    with tensor_file.writing(target) as scratch:
        data = f"{scratch.name}.{secrets.token_hex(8)}.data" if is_large else None

        def save(graph: onnx_ir.Model) -> Path:
            onnx_ir.save(graph, scratch, format="protobuf", external_data=data)
            return scratch

        yield save
        stale = list(target.resolve().parent.glob(f"{escape(scratch.name)}.{'[0-9a-f]' * 16}.data"))
        if data:
            scratch.with_name(data).replace(target.resolve().with_name(data))
    for file in stale:
        file.unlink()


def _with_fitting_data(model: Network, samples: list[Inputs], has_example: bool) -> list[Inputs]:
    """Random values may select fewer rows than a later layer needs."""
    kept = []
    for inputs in samples[:-1] if has_example else samples:
        with suppress(Error):
            outputs_of(model, inputs)
            kept.append(inputs)
    if not (kept or has_example):
        message = "the export cannot be checked: random inputs give sizes that the model refuses"
        raise error("E_RUNTIME", message, None, "pass example inputs")
    return [*kept, samples[-1]] if has_example else kept


def check_exportable(model: Network) -> None:
    for module in ("onnx", "onnxscript", "onnxruntime"):
        optional(module, "onnx", "exporting to ONNX")
    if any(tensor.is_meta for tensor in model.state_dict().values()):
        raise error("E_WEIGHTS", "the model is on the meta device, and has no values to export")
    for port, dtype in (*model.plan.input_dtypes.items(), *model.plan.output_dtypes.items()):
        if dtype in COMPLEX_DTYPES:
            message = f"`{port}` is {dtype}, and onnxruntime has no complex inputs or outputs"
            raise error("E_DTYPE", message, None, "pass real and imaginary parts as real tensors")
    if model.compute is torch.bfloat16:
        message = "onnxruntime cannot run bfloat16 on the CPU, so the export could not be checked"
        raise error("E_DTYPE", message, None, "export model.float() or model.half()")


@contextmanager
def _evaluating(model: nn.Module) -> Iterator[None]:
    modes = [(layer, layer.training) for layer in model.modules()]
    model.eval()
    try:
        yield
    finally:
        for layer, mode in modes:
            layer.training = mode


@contextmanager
def _quietly() -> Iterator[None]:
    """The exporter warns of its own internals, and of packages that the model does not use."""
    previous = logging.root.manager.disable
    logging.disable(logging.CRITICAL)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(previous)


def _translate(
    model: Network, inputs: tuple[Tensor, ...], halves: list[bool], guard: bool, opset: int
) -> onnx_ir.Model:
    from opspec.backend.onnx.graph import complete_graph

    plan, dynamic = model.plan, tuple(model.dynamic_shapes().values())
    with checks_as_outputs(model) as checks:
        program = traced_program(model, plan, inputs, dynamic, opset)
    complete_graph(program, plan, halves, guard, checks)
    return program.model


def traced_program(
    module: nn.Module, plan: Plan, inputs: Inputs, dynamic: tuple[object, ...], opset: int
) -> torch.onnx.ONNXProgram:
    from onnx_ir.passes import PassError

    export = partial(torch.onnx.export, dynamo=True, opset_version=opset, verbose=False)
    try:
        with _quietly(), PoolsByBins():
            try:
                program = export(module, inputs, dynamic_shapes=dynamic)
            except PassError:  # the optimiser fails on some valid graphs, such as a dynamic chunk
                program = export(module, inputs, dynamic_shapes=dynamic, optimize=False)
    except Exception as caught:
        cause: BaseException = caught
        while cause.__cause__:
            cause = cause.__cause__
        raise failed(plan, f"torch cannot export the model: {first_line(cause)}") from caught
    assert program
    return program


def failed(plan: Plan, message: str) -> Error:
    """The error, with what the specs in use say that they cannot do."""
    specs = {node.op: node.instance.op.spec for node in plan.walk() if node.instance}
    known = [
        f"`{name}` has a known limit: {reason}"
        for name, spec in specs.items()
        if (reason := spec.unsupported.get("onnx"))
    ]
    return error("E_RUNTIME", f"{message}; nothing was written", None, *known)
