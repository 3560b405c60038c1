"""Exports a model as ONNX, and keeps the file only if onnxruntime agrees with the model."""

from __future__ import annotations

import logging
import secrets
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from glob import escape
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from opspec.diagnostics import Error, error
from opspec.plan.plan import Plan
from opspec.runtime import tensor_file
from opspec.runtime.block import Network, network_in
from opspec.runtime.extras import optional
from opspec.runtime.samples import sample_inputs
from opspec.runtime.trials import trial_sizes

OPSET = 22  # earlier ones infer the wrong shape for pooling with `ceil_mode`
_LARGEST_SINGLE_FILE = 1800 << 20  # protobuf stops at 2 GiB
# The largest difference allowed, as a share of the largest output.
_TOLERANCE = {torch.float16: 2e-2, torch.bfloat16: 1e-1}
_DEFAULT_TOLERANCE = 1e-3


def export_onnx(wrapped: nn.Module, path: Any, example_inputs: Sequence[Tensor]) -> None:
    model, target = network_in(wrapped, "export_onnx"), tensor_file.as_path(path)
    for module in ("onnx", "onnxscript", "onnxruntime"):
        optional(module, "onnx", "exporting to ONNX")
    _check_exportable(model)
    trials = [_random_inputs(model, sizes) for sizes in trial_sizes(model.plan)]
    trials += [tuple(example_inputs)] if example_inputs else []
    with tensor_file.writing(target) as scratch:
        with _evaluating(model):
            with torch.no_grad():
                expected = [model(*inputs) for inputs in trials]
            graph = _translate(model, trials[0])
        data = _write(graph, scratch, sum(t.nbytes for t in model.state_dict().values()))
        _compare(scratch, model.plan, trials, expected)
        stale = list(target.resolve().parent.glob(f"{escape(scratch.name)}.{'[0-9a-f]' * 16}.data"))
        if data:
            data.replace(target.resolve().with_name(data.name))
    for file in stale:
        file.unlink()


def _check_exportable(model: Network) -> None:
    if any(tensor.is_meta for tensor in model.state_dict().values()):
        raise error("E_WEIGHTS", "the model is on the meta device, and has no values to export")
    if model.compute is torch.bfloat16:
        message = "onnxruntime cannot run bfloat16 on the CPU, so the export could not be checked"
        raise error("E_DTYPE", message, None, "export model.float() or model.half()")


def _random_inputs(model: Network, sizes: Mapping[str, int]) -> tuple[Tensor, ...]:
    device = next(iter(model.state_dict().values()), torch.empty(0)).device
    dtypes, plan = model.plan.input_dtypes, model.plan
    return tuple(
        tensor.to(model.compute) if dtypes[name] == plan.dtype else tensor
        for name, tensor in sample_inputs(plan, sizes, device).items()
    )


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


def _translate(model: Network, inputs: tuple[Tensor, ...]) -> Any:
    from onnx_ir.passes import PassError

    from opspec.runtime.onnx_graph import finish

    plan, dynamic = model.plan, tuple(model.dynamic_shapes().values())
    export = partial(torch.onnx.export, dynamo=True, opset_version=OPSET, verbose=False)
    try:
        with _quietly():
            try:
                program = export(model, inputs, dynamic_shapes=dynamic)
            except PassError:  # the optimiser fails on some valid graphs, such as a dynamic chunk
                program = export(model, inputs, dynamic_shapes=dynamic, optimize=False)
    except Exception as problem:
        cause: BaseException = problem
        while cause.__cause__:
            cause = cause.__cause__
        raise _failed(plan, f"torch cannot export the model: {_first_line(cause)}") from problem
    assert program
    finish(program.model, plan)
    return program.model


def _write(graph: Any, scratch: Path, size: int) -> Path | None:
    """Large weights go in a second file, under a new name, so that an old pair stays whole."""
    import onnx_ir

    data = f"{scratch.name}.{secrets.token_hex(8)}.data" if size > _LARGEST_SINGLE_FILE else None
    onnx_ir.save(graph, scratch, format="protobuf", external_data=data)
    return scratch.with_name(data) if data else None


def _compare(file: Path, plan: Plan, trials: list[tuple[Tensor, ...]], expected: list[Any]) -> None:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    options.intra_op_num_threads = torch.get_num_threads()
    try:
        session = onnxruntime.InferenceSession(file, options, ["CPUExecutionProvider"])
    except Exception as problem:
        message = f"onnxruntime cannot load the exported model: {_first_line(problem)}"
        raise _failed(plan, message) from problem
    for inputs, outputs in zip(trials, expected, strict=True):
        feed = {k: t.numpy(force=True) for k, t in zip(plan.input_shapes, inputs, strict=True)}
        where = ", ".join(f"{name}={list(array.shape)}" for name, array in feed.items())
        try:
            results = session.run(None, feed)
        except Exception as problem:
            message = f"onnxruntime cannot run the export on {where}: {_first_line(problem)}"
            raise _failed(plan, message) from problem
        wanted = outputs if isinstance(outputs, tuple) else (outputs,)
        for port, want, got in zip(session.get_outputs(), wanted, results, strict=True):
            if fault := _difference(want.cpu(), torch.as_tensor(got), port.shape):
                raise _failed(plan, f"the export is wrong on {where}: `{port.name}` {fault}")


def _difference(want: Tensor, got: Tensor, declared: list[Any]) -> str | None:
    if got.shape != want.shape or got.dtype != want.dtype:
        return f"is {got.dtype} {list(got.shape)}, not {want.dtype} {list(want.shape)}"
    if any(isinstance(n, int) and n != size for n, size in zip(declared, want.shape, strict=False)):
        return f"is declared as {declared}, but is {list(want.shape)}"
    if not want.is_floating_point():
        return None if torch.equal(want, got) else "has other values"
    largest = want.nan_to_num(0, 0, 0).abs().max().item() if want.numel() else 0
    allowed = _TOLERANCE.get(want.dtype, _DEFAULT_TOLERANCE) * largest + 1e-6
    if torch.allclose(got, want, rtol=0, atol=allowed, equal_nan=True):
        return None
    gap = (got.double() - want.double()).abs().max().item()
    return f"differs from the model's by {gap:.3g}, where its largest value is {largest:.3g}"


def _failed(plan: Plan, message: str) -> Error:
    """The error, with what the specs in use say that they cannot do."""
    specs = {node.op: node.step.op.spec for node in plan.walk() if node.step}
    known = [
        f"`{name}` has a known limit: {reason}"
        for name, spec in specs.items()
        if (reason := spec.unsupported.get("onnx"))
    ]
    return error("E_RUNTIME", f"{message}; nothing was written", None, *known)


def _first_line(problem: BaseException) -> str:
    return str(problem).strip().partition("\n")[0][:400] or type(problem).__name__
