"""Rebuilds a saved model, for the present versions of its ops."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from pathlib import Path

import attrs
import torch
from torch import Tensor, nn

from opspec.backend.model import capacity, tensors
from opspec.backend.model.block import Network
from opspec.backend.model.build import planned_bytes, skeleton
from opspec.backend.model.drawing import CPU
from opspec.backend.model.generated import FollowsDtype
from opspec.backend.weights import tensor_file
from opspec.backend.weights.differences import Differences
from opspec.backend.weights.edits import check_edit, needs_edit
from opspec.backend.weights.header import PLAN, State, read_state, with_ties
from opspec.backend.weights.upgrading import Upgrader
from opspec.base.diagnostics import error
from opspec.plan.plan import Backend, Plan, from_json
from opspec.spec.registry import Registry


def load(
    path: object,
    registry: Registry,
    backend: Callable[[], Backend],
    device: torch.types.Device,
    edit: Callable[[Network], object] | None,
) -> Network:
    source, target = tensor_file.as_path(path), capacity.device_of(device)
    views, metadata = tensor_file.read(source)
    state = read_state(source, metadata)
    if state is None:
        message = f"{source} holds weights but no plan, so `opspec.save` did not write it"
        raise error("E_WEIGHTS", message, None, "build the model, then use `opspec.load_weights`")
    plan = from_json(metadata.get(PLAN, ""), registry, backend)
    stored, state = _upgraded(source, plan, with_ties(source, views, state), state)
    views = {name: tensor for name, tensor in stored.items() if name not in state.ties}
    if state.changed and edit is None:
        raise needs_edit(source, state.changed)
    # The sizes in a file are not trusted until its tensors, which do exist, are seen to have them.
    _check_plan(source, plan, stored, state)
    capacity.require(sum(view.nbytes for view in views.values()), target)
    if state.changed:
        capacity.require(planned_bytes(plan), CPU)
    model = skeleton(plan)
    if edit:
        edit(model)
        check_edit(source, model, state)
    slots = model.state_dict(keep_vars=True)
    Differences.between(slots, stored).raise_if_any(source)
    _restore(model, slots, tensors.copies(views, target), state)
    _cast_unstored(model, slots, target)
    return model


def _upgraded(
    source: Path, plan: Plan, stored: dict[str, Tensor], state: State
) -> tuple[dict[str, Tensor], State]:
    """The tensors and the state, for the present versions of the ops."""
    upgrader = Upgrader(plan, state.changed)
    if not upgrader.layers:
        return stored, state
    weights, name = upgrader.weights(stored), upgrader.name
    ties = {name(key): name(owner) for key, owner in state.ties.items()}
    for tied, owner in ties.items():
        if not ({tied, owner} <= weights.keys() and torch.equal(weights[tied], weights[owner])):
            message = f"in {source}, `{tied}` is tied to `{owner}`, and an upgrade parts them"
            raise error("E_WEIGHTS", message, None, "load it with the specs that wrote it")
    frozen, evaluating = set(map(name, state.frozen)), set(map(name, state.evaluating))
    kept = set(map(name, stored))
    for node, _ in upgrader.layers:  # what an upgrade adds follows the layer that it is in
        own = [key for key in node.weight_keys if not plan.weights[key].buffer]
        before = [key for key in kept if key.startswith(f"{node.path}.")]
        if before and frozen.issuperset(kept.intersection(own) or before):
            frozen.update(own)
    return weights, attrs.evolve(
        state,
        ties=ties,
        frozen=tuple(frozen),
        evaluating=tuple(evaluating),
        compute={name(path): dtype for path, dtype in state.compute.items()},
        upgraded=tuple(node.path for node, ups in upgrader.layers if any(u.weights for u in ups)),
    )


def _check_plan(source: Path, plan: Plan, stored: Mapping[str, Tensor], state: State) -> None:
    replaced = tuple(f"{path}." if path else "" for path in state.changed)
    planned = {k: w for k, w in plan.weights.items() if not k.startswith(replaced)}
    kept = {k: tensor for k, tensor in stored.items() if not k.startswith(replaced)}
    # A spec need not declare that a weight is complex, and the built model is compared too.
    for name in planned.keys() & {k for k, tensor in kept.items() if tensor.is_complex()}:
        planned[name] = attrs.evolve(planned[name], dtype="complex64")
    Differences.between(planned, kept).raise_if_any(source)


def _restore(
    model: Network, slots: Mapping[str, Tensor], values: Mapping[str, Tensor], state: State
) -> None:
    frozen, evaluating = set(state.frozen), set(state.evaluating)
    upgraded = tuple(f"{path}." for path in state.upgraded)
    made = {
        name: nn.Parameter(value, False) if isinstance(slots[name], nn.Parameter) else value
        for name, value in values.items()
    }
    tensors.assign_all(model, made | {name: made[owner] for name, owner in state.ties.items()})
    for name, value in made.items():
        if isinstance(value, nn.Parameter):
            value.requires_grad_(
                (value.is_floating_point() or value.is_complex()) and name not in frozen
            )
    for path, layer in model.named_modules(remove_duplicate=False):
        if path.startswith(upgraded) and path.rpartition(".")[0] in evaluating:
            evaluating.add(path)  # it may be a part that the stored version lacked
        layer.training = path not in evaluating
        if isinstance(layer, FollowsDtype):
            layer.compute = getattr(torch, state.compute.get(path, model.plan.dtype))


def _cast_unstored(model: Network, stored: Mapping[str, Tensor], device: torch.device) -> None:
    """Buffers that are computed and not stored follow the rest of the model."""
    for name, buffer in list(model.named_buffers()):
        if name not in stored:
            tensors.assign(model, name, tensors.caster(device, model.compute)(buffer))
