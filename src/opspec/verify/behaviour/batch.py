"""Checks that the samples of a batch do not affect each other."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from opspec.backend.model.samples import sample_inputs
from opspec.ir.network import names_batch
from opspec.spec.format.model.arguments import AXIS_TYPES
from opspec.spec.format.model.spec import Spec
from opspec.symbolic.pattern import Axis, Port
from opspec.verify.checks.reference import difference, sizes_of
from opspec.verify.checks.watched_model import WatchedModel
from opspec.verify.failure import Failure, body_key, declaring

_AXIS_NAMES = ("dim", "dims", "axis", "axes")


@torch.no_grad()
def check_batch(watched: WatchedModel, can_train: bool) -> None:
    if watched.nodes[0][1].bounds or (batch := _batch_of(watched)) is None:
        return
    if not watched.declares("mixes_samples"):
        _compare(watched, batch, False)
    # Running statistics are those of whole batches, which is what their layers are for.
    has_statistics = next(watched.model.buffers(), None) is not None
    if can_train and not has_statistics and not watched.declares("mixes_samples", True):
        _compare(watched, batch, True)


def _batch_of(watched: WatchedModel) -> Axis | None:
    """The entry of the first input's pattern that holds the batch."""
    ports = watched.spec.shape.inputs
    if not (axes := ports[0].axes if ports else None):
        return None
    counts = [(port.axes or ()).count(axes[0]) for port in ports]
    if named := [axis for axis in axes if names_batch(str(axis))]:
        return named[0]
    # `N` also counts the nodes of a graph, which other inputs then link.
    if str(axes[0]) == "N" and set(counts) == {1} and len(axes) > 1:
        return axes[0] if all((port.axes or ())[0] == axes[0] for port in ports) else None
    rank, env = watched.inputs[0].ndim, sizes_of(watched)
    if axes[0].kind != "pack" or rank < 2 or not len(env[str(axes[0].value)]):
        return None
    for name, argument in watched.spec.args.items():
        if argument.type in AXIS_TYPES or name in _AXIS_NAMES:
            value: Any = env[name]
            chosen = (value,) if value is None or isinstance(value, int) else tuple(value)
            if not chosen or {None, 0, -rank}.intersection(chosen):
                return None
    return axes[0]


def _position(port: Port, batch: Axis, tensor: Tensor, env: dict[str, Any]) -> int | None:
    """Which axis of the tensor is the batch, if exactly one is."""
    axes = port.axes or ()
    lengths = [len(env.get(str(a.value), ())) if a.kind == "pack" else 1 for a in axes]
    if axes.count(batch) != 1 or sum(lengths) != tensor.ndim:
        return None
    return sum(lengths[: axes.index(batch)])


def _compare(watched: WatchedModel, batch: Axis, training: bool) -> None:
    """Gives all samples but one other values, which must leave that one's outputs as they were."""
    spec, (_, instance), env = watched.spec, watched.nodes[0], sizes_of(watched)
    size = env[str(batch.value)][0] if batch.kind == "pack" else env[str(batch)]
    if size < 2:
        return

    def positions(
        ports: Sequence[Port], names: Sequence[str], tensors: Sequence[Tensor]
    ) -> list[int | None]:
        by_name = {port.name: port for port in ports}
        pairs = zip(names, tensors, strict=True)
        found = [(_position(by_name[name], batch, t, env), t) for name, t in pairs]
        return [n if n is not None and t.shape[n] == size else None for n, t in found]

    before = watched.run(training=training)
    drew = not torch.equal(torch.get_rng_state(), torch.Generator().manual_seed(0).get_state())
    if drew and training:
        return
    others = list(sample_inputs(watched.plan, watched.sizes, watched.device, seed=1).values())
    inputs = positions(spec.shape.inputs, instance.ports, watched.inputs)
    outputs = positions(spec.shape.outputs, instance.output_ports, before)
    # How many random numbers the earlier samples use up may depend on their values.
    for kept in (0,) if drew else (0, size - 1):
        changed = list(watched.inputs)
        for index, (port, axis) in enumerate(zip(instance.ports, inputs, strict=True)):
            # Parts of two made inputs need not make a valid one, as with sorted offsets.
            if axis is not None and (others[index].ndim > 1 or port not in spec.verify.inputs):
                changed[index] = others[index].clone()
                changed[index].select(axis, kept).copy_(watched.inputs[index].select(axis, kept))
        after = watched.run(changed, training)
        for port, axis, old, new in zip(instance.output_ports, outputs, before, after, strict=True):
            if axis is None:
                continue
            if difference(new.select(axis, kept), old.select(axis, kept)) is not None:
                raise _failure(spec, port, axis, kept, training)


def _failure(spec: Spec, port: str, axis: int, kept: int, training: bool) -> Failure:
    when = " in training" if training else ""
    message = f"sample {kept} of `{port}` depends on the other samples of the batch{when}"
    helps = (
        f"keep axis {axis} apart: look for a `mean()` or a `max()` with no `dim`, and for a "
        "`reshape` in place of a `transpose`",
        declaring('mixes_samples = "training"' if training else "mixes_samples = true"),
    )
    return Failure("batch", spec, body_key(spec), message, helps=helps)
