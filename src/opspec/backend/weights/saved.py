"""A model as one safetensors file: its weights, and in the header its plan and its state."""

from __future__ import annotations

import json
import warnings
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import attrs
import torch
from safetensors.torch import save_file
from torch import Tensor, nn

from opspec.backend.emit.generated import FollowsDtype
from opspec.backend.model import capacity, tensors
from opspec.backend.model.block import Network, network_in
from opspec.backend.model.build import planned_bytes, skeleton
from opspec.backend.model.first_values import CPU
from opspec.backend.weights import tensor_file
from opspec.backend.weights.changes import changed_layers, settings
from opspec.backend.weights.differences import Differences
from opspec.backend.weights.upgrading import Upgrader
from opspec.base.diagnostics import Diagnostic, Error, error, listing
from opspec.base.dtypes import PLAN_DTYPES, dtype_name
from opspec.plan.plan import Backend, Plan, from_json
from opspec.spec.format.forms import ListOf, Record, Scalar, TableError, TableOf, key, keys_of
from opspec.spec.format.model import EMPTY, TEXT
from opspec.spec.registry import Registry

FORMAT = 2
_COMPLEX_PARTS = (torch.float16, torch.float32, torch.float64)
_VERSION, PLAN, _STATE = "opspec.format", "opspec.plan", "opspec.state"


@attrs.frozen
class State:
    """What a model holds beside its plan and its tensors. A layer is named by its path."""

    ties: Mapping[str, str] = key(TableOf(TEXT), "It gives the stored key that each tie shares.")
    frozen: tuple[str, ...] = key(ListOf(TEXT), "It lists the parameters that are not trained.")
    evaluating: tuple[str, ...] = key(ListOf(TEXT), "It lists the layers in eval mode.")
    compute: Mapping[str, str] = key(
        TableOf(Scalar(str, choices=PLAN_DTYPES)), "It gives the dtype of each layer that was cast."
    )
    changed: Mapping[str, str] = key(TableOf(TEXT), "It gives the class of each replaced layer.")
    settings: Mapping[str, Mapping[str, str]] = key(
        TableOf(TableOf(TEXT)), "It describes those layers and their parts.", EMPTY
    )
    complex: tuple[str, ...] = key(ListOf(TEXT), "It lists the tensors stored as pairs.", ())
    upgraded: tuple[str, ...] = ()  # the layers whose weights an upgrade has changed, on loading


def save(wrapped: nn.Module, path: Any) -> None:
    model, target = network_in(wrapped, "save"), tensor_file.as_path(path)
    weights = model.state_dict(keep_vars=True)
    for name, tensor in weights.items():
        if not isinstance(tensor, Tensor) or tensor.layout != torch.strided or tensor.is_quantized:
            message = f"`{name}` is not a plain tensor, so safetensors cannot hold it"
            raise error("E_WEIGHTS", message, None, "use torch.save for this model")
        if tensor.is_meta:
            raise error("E_WEIGHTS", f"`{name}` is on the meta device, and has no values to save")
    state = _state_of(model, weights)
    metadata = {
        "format": "pt",
        _VERSION: str(FORMAT),
        PLAN: model.plan.to_json(),
        _STATE: json.dumps({name: getattr(state, name) for name in keys_of(State)}),
    }
    plain = _storable({k: tensor for k, tensor in weights.items() if k not in state.ties})
    if any(map(tensors.is_sharded, weights.values())) and torch.distributed.get_rank():
        return
    with tensor_file.writing(target) as scratch:
        save_file(plain, scratch, metadata)
    if state.changed:
        message = f"every weight is saved, but the plan does not describe {_named(state.changed)}"
        warnings.warn(f"{message}: `opspec.load` will need `edit=`", stacklevel=3)


def _state_of(model: Network, weights: Mapping[str, Tensor]) -> State:
    layers = dict(model.named_modules(remove_duplicate=False))
    cast = {p: dtype_name(m.compute) for p, m in layers.items() if isinstance(m, FollowsDtype)}
    parameters = {k: tensor for k, tensor in weights.items() if isinstance(tensor, nn.Parameter)}
    changed, ties = changed_layers(model), tensors.ties_in(weights)
    return State(
        ties=ties,
        frozen=tuple(name for name, tensor in parameters.items() if not tensor.requires_grad),
        evaluating=tuple(path for path, layer in layers.items() if not layer.training),
        compute={p: d for p, d in cast.items() if d != model.plan.dtype and d in PLAN_DTYPES},
        changed=changed,
        settings=settings(model, changed),
        complex=tuple(k for k, tensor in weights.items() if tensor.is_complex() and k not in ties),
    )


def _storable(weights: Mapping[str, Any]) -> dict[str, Tensor]:
    """Whole, contiguous tensors that share no memory, which is all that safetensors takes."""
    plain, storages = {}, set()
    for name, weight in weights.items():
        whole = weight.detach().full_tensor().cpu() if tensors.is_sharded(weight) else weight
        real = torch.view_as_real(whole.resolve_conj()) if whole.is_complex() else whole
        tensor = real.detach().contiguous()
        storage = tensor.device, tensor.untyped_storage().data_ptr()
        plain[name] = tensor.clone() if storage in storages else tensor
        storages.add(storage)
    return plain


def load(
    path: Any,
    registry: Registry,
    backend: Callable[[], Backend],
    device: Any,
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
        raise _needs_edit(source, state.changed)
    # The sizes in a file are not trusted until its tensors, which do exist, are seen to have them.
    _check_plan(source, plan, stored, state)
    capacity.require(sum(view.nbytes for view in views.values()), target)
    capacity.require(planned_bytes(plan) * bool(state.changed), CPU)
    model = skeleton(plan)
    if edit:
        edit(model)
        _check_edit(source, model, state)
    slots = model.state_dict(keep_vars=True)
    Differences.between(slots, stored).raise_if_any(source)
    _restore(model, slots, tensors.copies(views, target), state)
    _cast_unstored(model, slots, target)
    return model


def read_state(source: Path, metadata: Mapping[str, str]) -> State | None:
    """`None` for a safetensors file that is not a saved model."""
    version = metadata.get(_VERSION)
    if version is None:
        return None
    if version not in map(str, range(1, FORMAT + 1)):
        message = f"{source} has format {version[:20]}, and this opspec reads up to {FORMAT}"
        raise error("E_WEIGHTS", message, None, "if that is newer, upgrade opspec")
    try:
        state: State = Record(State).read(json.loads(metadata.get(_STATE, "")), ())
    except (TableError, RecursionError, ValueError) as caught:
        raise _damaged(source, f"its `{_STATE}` is unreadable ({str(caught)[:100]})") from None
    return state


def with_ties(source: Path, views: Mapping[str, Tensor], state: State) -> dict[str, Tensor]:
    """The tensors under every key that the model had."""
    for name in state.complex:
        pairs = views.get(name)
        if pairs is None or pairs.shape[-1:] != (2,) or pairs.dtype not in _COMPLEX_PARTS:
            raise _damaged(source, f"`{name[:80]}` does not hold complex numbers")
        views = {**views, name: torch.view_as_complex(pairs.clone())}
    for name, owner in state.ties.items():
        if name in views or owner not in views:
            raise _damaged(source, f"`{name[:80]}` cannot be tied to `{owner[:80]}`")
    return {**views, **{name: views[owner] for name, owner in state.ties.items()}}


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


def _check_edit(source: Path, model: Network, state: State) -> None:
    """`edit` must make the changes that the file records, and no others."""
    changed = changed_layers(model)
    if unchanged := state.changed.keys() - changed.keys():
        raise _needs_edit(source, {name: state.changed[name] for name in sorted(unchanged)})
    now = settings(model, changed)
    classes = {path: {"class": kind.removeprefix("FSDP")} for path, kind in state.changed.items()}
    differences = [
        f"`{path[:80]}` was as its plan has it, and is now {kind}"
        for path, kind in changed.items()
        if path not in state.changed
    ]
    for path, then in (state.settings or classes).items():
        differences += [
            f"the {name[:80]} of `{path[:80]}` was {value[:80]}, and is now {found}"
            for name, value in then.items()
            if (found := now.get(path, {"class": "missing"}).get(name, value)) != value
        ][:1]
    if state.settings:
        added = now.keys() - state.settings.keys() - changed.keys()
        differences += [f"`{path}` was not there" for path in sorted(added)]
    if differences:
        message = f"`edit` does not make the changes that {source} records: {differences[0]}"
        fix = "make the same changes as before saving, and any others after loading"
        raise Error(Diagnostic("E_WEIGHTS", message, notes=tuple(differences[1:6]), helps=(fix,)))


def _check_plan(source: Path, plan: Plan, stored: Mapping[str, Tensor], state: State) -> None:
    replaced = tuple(f"{path}." if path else "" for path in state.changed)
    planned = {k: w for k, w in plan.weights.items() if not k.startswith(replaced)}
    kept = {k: tensor for k, tensor in stored.items() if not k.startswith(replaced)}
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


def _named(changed: Mapping[str, str]) -> str:
    shown = [f"`{path[:80] or 'the model'}` ({kind[:80]})" for path, kind in changed.items()]
    return listing(shown if len(shown) <= 4 else [*shown[:3], f"{len(shown) - 3} more"])


def _needs_edit(source: Path, changed: Mapping[str, str]) -> Error:
    message = f"{source} was saved after changes that its plan cannot rebuild: {_named(changed)}"
    fix = "pass a function that makes the same changes to a model: opspec.load(path, edit=function)"
    return error("E_WEIGHTS", message, None, fix)


def _damaged(source: Path, reason: str) -> Error:
    return error("E_WEIGHTS", f"{source} is damaged: {reason}")
