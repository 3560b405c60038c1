"""Checks that a call leaves its inputs and its module alone, and gives the same twice."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor

from opspec.verify.checks.reference import difference
from opspec.verify.checks.watched_model import WatchedModel, identical
from opspec.verify.failure import Failure, body_key, declaring


def check_state(watched: WatchedModel) -> None:
    """Comes first: the other checks compare runs, and would blame these mistakes on others."""
    if not watched.declares("stateful"):
        _check_repeats(watched)
    for training in (False, True)[: 1 + watched.can_train()]:
        _check_inputs(watched, training)


def _check_repeats(watched: WatchedModel) -> None:
    spec, model = watched.spec, watched.model
    stateful = declaring("stateful = true")
    # A buffer that is not stored may be a cache, which the first call fills.
    stored = _copies(model.state_dict())
    first = [tensor.detach().clone() for tensor in watched.run()]
    held = stored | _copies({k: b for k, b in model.named_buffers() if k not in stored})
    with torch.no_grad():
        other_seed = [tensor.clone() for tensor in watched.run(seed=1)]
    now = dict(model.named_buffers()) | model.state_dict()
    for key, before in held.items():
        if key not in now or not identical(now[key], before):
            message = f"a call in eval mode changes `{key.partition('.')[2]}`"
            helps = ("update it only `if training`", stateful)
            raise Failure("state", spec, body_key(spec), message, helps=helps)
    if _agree(first, other_seed):
        return
    message = "two calls in eval mode give different outputs"
    if not _agree(first, watched.run()):
        message += ", even from one seed of torch's"
        helps = ("keep nothing between calls, and draw random numbers only with torch", stateful)
        raise Failure("state", spec, body_key(spec), message, helps=helps)
    if not watched.declares("random"):
        fix = "draw random numbers only `if training`; `F.dropout` needs `training=training`"
        helps = (fix, declaring("random = true"))
        raise Failure("random", spec, body_key(spec), message, helps=helps)


def _copies(state: Mapping[str, object]) -> dict[str, Tensor]:
    return {key: value.clone() for key, value in state.items() if isinstance(value, Tensor)}


def _agree(first: Sequence[Tensor], second: Sequence[Tensor]) -> bool:
    return all(
        identical(a, b) or (a.shape == b.shape and difference(a, b) is None)
        for a, b in zip(first, second, strict=True)
    )


@torch.no_grad()
def _check_inputs(watched: WatchedModel, training: bool) -> None:
    spec, (_, instance) = watched.spec, watched.nodes[0]
    given = [tensor.clone() for tensor in watched.inputs]
    watched.call(given, training)
    by_parts = any(
        watched.holds(where, part)
        for _, part in watched.nodes[1:]
        for where in part.op.spec.verify.overwrites.values()
    )
    for port, after, before in zip(instance.ports, given, watched.inputs, strict=True):
        # The count of writes also shows one that happened to leave these values as they were.
        if after._version == 0 and identical(after, before):
            continue
        if not (by_parts or watched.holds(spec.verify.overwrites.get(port), instance)):
            message = f"it overwrites its input `{port}`" + (" in training" if training else "")
            fix = f"`{port} += ...`, `{port}[...] = ...` and `{port}.mul_(...)` write in place"
            helps = (f"{fix}: compute a new tensor", declaring(f"overwrites.{port} = true"))
            raise Failure("overwrite", spec, body_key(spec), message, helps=helps)
