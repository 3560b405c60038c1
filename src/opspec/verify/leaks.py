"""Checks that what an op promises to ignore, the future or the padding, has no effect."""

from __future__ import annotations

import torch
from torch import Tensor

from opspec.expr.pattern import Port
from opspec.expr.scope import truth
from opspec.runtime.samples import sample_inputs
from opspec.verify.failure import Failure, blaming, body_key
from opspec.verify.reference import difference, sizes_of
from opspec.verify.trial import Trial, is_finite


def _other_inputs(trial: Trial) -> list[Tensor]:
    return list(sample_inputs(trial.plan, trial.sizes, trial.device, seed=1).values())


@torch.no_grad()
def check_causal(trial: Trial) -> None:
    """Changing the first input from some position on must leave the outputs before it alone."""
    spec, hints = trial.spec, trial.spec.verify
    with blaming("causal", spec, ("verify", "causal"), "cannot tell where the op is causal"):
        if hints.causal is None or not truth(hints.causal.evaluate(env := sizes_of(trial))):
            return
        axis = hints.time_axis.evaluate(env) if hints.time_axis else 1
        first, other = trial.inputs[0].movedim(axis, 0), _other_inputs(trial)[0].movedim(axis, 0)
    length, before = len(first), trial.run()
    if all(output.ndim != first.ndim for output in before):
        message = "it is declared causal, but no output has the axes of its first input"
        raise Failure("causal", spec, ("verify", "causal"), message)
    for cut in sorted({1, length // 2, length - 1} - {0, length}):
        changed = torch.cat((first[:cut], other[cut:])).movedim(0, axis)
        for old, new in zip(before, trial.run([changed, *trial.inputs[1:]]), strict=True):
            if old.ndim != first.ndim:
                continue  # a last state, say, has no positions
            # An op that changes the length keeps the same share of its positions.
            count = old.shape[axis]
            kept = cut * (count // length) if count >= length else cut * count // length
            if index := difference(new.narrow(axis, 0, kept), old.narrow(axis, 0, kept)):
                message = (
                    f"it is declared causal, but output position {index[axis]} depends on "
                    f"input positions from {cut} on"
                )
                raise Failure("causal", spec, body_key(spec), message)


@torch.no_grad()
def check_mask(trial: Trial) -> None:
    """Changing the hidden positions must leave all other outputs alone."""
    spec, (_, step) = trial.spec, trial.nodes[0]
    if spec.verify.padding_mask not in step.ports:
        return
    ports = {port.name: port for port in spec.shape.inputs}
    outputs = {port.name: port for port in spec.shape.outputs}
    mask_port = ports[spec.verify.padding_mask]
    position = step.ports.index(mask_port.name)

    def is_masked(port: Port) -> bool:
        axes = mask_port.axes or ()
        return port is not mask_port and (port.axes or ())[: len(axes)] == axes

    if not any(is_masked(ports[name]) for name in step.ports):
        message = f"no input begins with the axes of {mask_port.pattern}, so it hides nothing"
        raise Failure("mask", spec, ("verify", "padding_mask"), message)
    # Sample masks pad at the end; flipped, they pad at the start.
    for mask in (trial.inputs[position], trial.inputs[position].flip(-1)):
        inputs = [mask if index == position else t for index, t in enumerate(trial.inputs)]
        changed = [
            _where(mask, own, other) if is_masked(ports[name]) else own
            for name, own, other in zip(step.ports, inputs, _other_inputs(trial), strict=True)
        ]
        results = step.op.output_ports(step.given_args), trial.run(inputs), trial.run(changed)
        for name, old, new in zip(*results, strict=True):
            if not is_finite(new):
                message = f"`{name}` has NaN or infinity where the mask hides the first positions"
                raise Failure("mask", spec, body_key(spec), message)
            index = difference(_where(mask, new, old) if is_masked(outputs[name]) else new, old)
            if index is not None:
                message = f"`{name}` at {list(index)} depends on what `{mask_port.name}` hides"
                raise Failure("mask", spec, body_key(spec), message)


def _where(mask: Tensor, kept: Tensor, hidden: Tensor) -> Tensor:
    return torch.where(mask.reshape(*mask.shape, *[1] * (kept.ndim - mask.ndim)), kept, hidden)
