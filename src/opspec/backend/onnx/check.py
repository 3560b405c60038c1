"""Runs an exported file in onnxruntime, and looks for a way in which it is not its model."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from opspec.backend.freeze.draws import generators
from opspec.backend.model.block import Network
from opspec.backend.model.samples import sample_inputs
from opspec.backend.onnx import check_sizes
from opspec.base.diagnostics import error

Inputs = tuple[Tensor, ...]

# No value may be off by more than this share of the largest.
_COARSE = {torch.float16: 2e-2, torch.bfloat16: 1e-1}
_DEFAULT_COARSE = 1e-3
# Rounding is spread over an output and a wrong row is not. So a value that is off by many times as
# much as most others gets only a part of that share, and of its own size.
_STANDS_OUT, _MOST, _FINE = 50, 0.9, 0.1
_NUDGES, _NUDGE_ULPS = 4, 16
_REDRAWS = 8


class WrongExportError(Exception):
    """The file cannot stand for the model."""


def random_inputs(model: Network, sizes: Mapping[str, int], seed: int = 0) -> Inputs:
    device = next(iter(model.state_dict().values()), torch.empty(0)).device
    dtypes, plan = model.plan.input_dtypes, model.plan
    return tuple(
        tensor.to(model.compute) if dtypes[name] == plan.dtype else tensor
        for name, tensor in sample_inputs(plan, sizes, device, seed).items()
    )


def outputs_of(model: Network, inputs: Inputs) -> list[Tensor]:
    try:
        with torch.no_grad():
            outputs = model(*inputs)
    except IndexError as caught:
        message = f"the export cannot be checked: the model fails on its inputs with `{caught}`"
        fix = "keep computed indices inside their table, as `ids % rows` does"
        raise error("E_RUNTIME", message, None, fix) from caught
    return [out.cpu() for out in (outputs if isinstance(outputs, tuple) else (outputs,))]


def first_line(caught: BaseException) -> str:
    return str(caught).strip().partition("\n")[0][:400] or type(caught).__name__


def opened(file: Path) -> Any:
    """The file in onnxruntime."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    options.intra_op_num_threads = torch.get_num_threads()
    # The two libraries take turns, and a thread that spins would hold up the other's.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    try:
        return onnxruntime.InferenceSession(file, options, ["CPUExecutionProvider"])
    except Exception as caught:
        message = f"onnxruntime cannot load the exported model: {first_line(caught)}"
        raise WrongExportError(message) from caught


class Check:
    """Its methods raise `WrongExportError`. The model is in eval mode."""

    def __init__(self, file: Path, model: Network) -> None:
        self._model, self._session = model, opened(file)

    def agrees(self, inputs: Inputs) -> None:
        self._compare(inputs, outputs_of(self._model, inputs))

    def agrees_at_many_sizes(self) -> None:
        for sizes in check_sizes.swept_sizes(self._model.plan):
            inputs, expected = random_inputs(self._model, sizes), None
            with suppress(Exception):  # a layer that a user put in may not take every size
                expected = outputs_of(self._model, inputs)
            if expected is None:
                continue
            try:
                self._compare(inputs, expected)
            except WrongExportError:
                # Among so many runs, rounding will tip some near tie. A wrong size fails again.
                self.agrees(random_inputs(self._model, sizes, seed=1))

    def refuses_wrong_sizes(self, valid: Inputs) -> None:
        for shapes in check_sizes.refused_shapes(self._model.plan):
            inputs = tuple(t.new_zeros(shape) for t, shape in zip(valid, shapes, strict=True))
            try:
                self._run(inputs)
            except WrongExportError as caught:
                if "the model needs" not in str(caught):
                    raise
            else:
                raise WrongExportError(
                    f"the export takes {self._shapes(inputs)}, which the model refuses"
                )

    def _shapes(self, inputs: Inputs) -> str:
        pairs = zip(self._model.plan.input_types, inputs, strict=True)
        return ", ".join(f"{name}={list(tensor.shape)}" for name, tensor in pairs)

    def _run(self, inputs: Inputs) -> list[Tensor]:
        pairs = zip(self._model.plan.input_types, inputs, strict=True)
        feed = {name: tensor.numpy(force=True) for name, tensor in pairs}
        try:
            return [torch.as_tensor(result) for result in self._session.run(None, feed)]
        except Exception as caught:
            message = f"onnxruntime cannot run the export on {self._shapes(inputs)}"
            raise WrongExportError(f"{message}: {first_line(caught)}") from caught

    def _compare(self, inputs: Inputs, expected: list[Tensor]) -> None:
        outputs = zip(self._session.get_outputs(), expected, self._run(inputs), strict=True)
        for index, (port, want, got) in enumerate(outputs):
            difference = wrong_type(want, got, port.shape)
            if not difference:
                nudged = self._nudged(inputs, index)
                difference = wrong_values(want, got, self._model.compute, nudged)
                if difference and self._is_random(inputs, index, want):
                    continue  # the file draws other numbers than torch
            if difference:
                where = self._shapes(inputs)
                raise WrongExportError(
                    f"the export is wrong on {where}: `{port.name}` {difference}"
                )

    def _is_random(self, inputs: Inputs, index: int, output: Tensor) -> bool:
        """Whether the model draws random numbers, and this output of it changes with them."""
        before = generators(output.device)
        again = (outputs_of(self._model, inputs)[index] for _ in range(_REDRAWS))
        changes = any(_gap(output, other).any() for other in again)
        return changes and generators(output.device) != before

    def _nudged(self, inputs: Inputs, index: int) -> Iterator[Tensor]:
        """One of the model's outputs, for inputs that differ by rounding alone."""
        generator = torch.Generator().manual_seed(0)
        for _ in range(_NUDGES):
            yield outputs_of(self._model, tuple([_nudge(tensor, generator) for tensor in inputs]))[
                index
            ]


def _nudge(tensor: Tensor, generator: torch.Generator) -> Tensor:
    if tensor.dtype not in (torch.float32, torch.float64):  # in half precision it would be large
        return tensor
    noise = torch.randn(tensor.shape, generator=generator, device="cpu").to(tensor)
    return tensor * (1 + _NUDGE_ULPS * torch.finfo(torch.float32).eps * noise)


def wrong_type(want: Tensor, got: Tensor, declared: Sequence[int | str | None]) -> str | None:
    if got.shape != want.shape or got.dtype != want.dtype:
        return f"is {got.dtype} {list(got.shape)}, not {want.dtype} {list(want.shape)}"
    if any(isinstance(n, int) and n != size for n, size in zip(declared, want.shape, strict=False)):
        return f"is declared as {declared}, but is {list(want.shape)}"
    return None


def wrong_values(
    want: Tensor, got: Tensor, compute: torch.dtype, nudged: Iterator[Tensor]
) -> str | None:
    if torch.equal(want, got):
        return None
    if not want.is_floating_point():
        return "has other values"
    share = max(_COARSE.get(dtype, _DEFAULT_COARSE) for dtype in (want.dtype, compute))
    gap, size = _gap(want, got), want.float().nan_to_num(0, 0, 0).abs()
    counted = size > 0
    usual_gap, usual_size = _quantile(gap[counted], _MOST), _quantile(size[counted], 0.5)
    allowed = (_FINE * share * (size + usual_size)).clamp(min=_STANDS_OUT * usual_gap)
    allowed = allowed.clamp(max=share * size.max().item()) + 1e-6
    # Where rounding moves the model's own value, as near a pole, it may move the file's as far.
    while (wrong := gap > allowed).any():
        if (other := next(nudged, None)) is None:
            worst = int(gap.where(wrong, 0).argmax())
            place = [int(n) for n in torch.unravel_index(torch.tensor(worst), want.shape)]
            found, wanted = got.flatten()[worst], want.flatten()[worst]
            return f"differs from the model's at {place}: it is {found:.7g}, not {wanted:.7g}"
        allowed = allowed + _gap(want, other).nan_to_num(posinf=0)
    return None


def _gap(a: Tensor, b: Tensor) -> Tensor:
    """NaN equals NaN, and is infinitely far from any number."""
    same = (a == b) | (a.isnan() & b.isnan())
    return (a.float() - b.float()).abs().nan_to_num(torch.inf, torch.inf).masked_fill(same, 0)


def _quantile(values: Tensor, share: float) -> float:
    """`torch.quantile` refuses large tensors."""
    return values.kthvalue(1 + int(share * len(values))).values.item() if len(values) else 0.0
