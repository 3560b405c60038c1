"""Checks that what an op promises to ignore, the future or the padding, has no effect."""

from __future__ import annotations

import torch
from torch import Tensor

from opspec.backend.model.samples import sample_inputs
from opspec.symbolic.pattern import Port
from opspec.symbolic.scope import truth
from opspec.verify.checks.reference import difference, sizes_of
from opspec.verify.checks.watched_model import WatchedModel, is_finite
from opspec.verify.failure import Failure, blaming, body_key


def _other_inputs(watched: WatchedModel) -> list[Tensor]:
    return list(sample_inputs(watched.plan, watched.sizes, watched.device, seed=1).values())


@torch.no_grad()
def check_causal(watched: WatchedModel) -> None:
    """Changing the first input from some position on must leave the outputs before it alone."""
    spec, hints = watched.spec, watched.spec.verify
    with blaming("causal", spec, ("verify", "causal"), "cannot tell where the op is causal"):
        if hints.causal is None or not truth(hints.causal.evaluate(env := sizes_of(watched))):
            return
        axis = hints.time_axis.evaluate(env) if hints.time_axis else 1
        first, other = (
            watched.inputs[0].movedim(axis, 0),
            _other_inputs(watched)[0].movedim(axis, 0),
        )
    length, before = len(first), watched.run()
    if all(output.ndim != first.ndim for output in before):
        message = "it is declared causal, but no output has the axes of its first input"
        raise Failure("causal", spec, ("verify", "causal"), message)
    for cut in sorted({1, length // 2, length - 1} - {0, length}):
        changed = torch.cat((first[:cut], other[cut:])).movedim(0, axis)
        for old, new in zip(before, watched.run([changed, *watched.inputs[1:]]), strict=True):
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
def check_mask(watched: WatchedModel) -> None:
    """Changing the hidden positions must leave all other outputs alone."""
    spec, (_, instance) = watched.spec, watched.nodes[0]
    if spec.verify.padding_mask not in instance.ports:
        return
    ports = {port.name: port for port in spec.shape.inputs}
    outputs = {port.name: port for port in spec.shape.outputs}
    mask_port = ports[spec.verify.padding_mask]
    position = instance.ports.index(mask_port.name)

    def is_masked(port: Port) -> bool:
        axes = mask_port.axes or ()
        return port is not mask_port and (port.axes or ())[: len(axes)] == axes

    if not any(is_masked(ports[name]) for name in instance.ports):
        message = f"no input begins with the axes of {mask_port.pattern}, so it hides nothing"
        raise Failure("mask", spec, ("verify", "padding_mask"), message)
    # Sample masks pad at the end; flipped, they pad at the start.
    for mask in (watched.inputs[position], watched.inputs[position].flip(-1)):
        inputs = [mask if index == position else t for index, t in enumerate(watched.inputs)]
        changed = [
            _where(mask, own, other) if is_masked(ports[name]) else own
            for name, own, other in zip(instance.ports, inputs, _other_inputs(watched), strict=True)
        ]
        results = instance.output_ports, watched.run(inputs), watched.run(changed)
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
