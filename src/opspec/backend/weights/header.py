"""The header of a saved model's safetensors file: the format's version, the plan and the state."""

from __future__ import annotations

import json
from collections.abc import Mapping
from pathlib import Path

import attrs
import torch
from torch import Tensor

from opspec.base.diagnostics import Error, error
from opspec.base.dtypes import PLAN_DTYPES
from opspec.plan.plan import Plan
from opspec.spec.format.forms import ListOf, Record, Scalar, TableError, TableOf, key, keys_of
from opspec.spec.format.model.values import EMPTY, TEXT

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


def header_of(plan: Plan, state: State) -> dict[str, str]:
    return {
        "format": "pt",
        _VERSION: str(FORMAT),
        PLAN: plan.to_json(),
        _STATE: json.dumps({name: getattr(state, name) for name in keys_of(State)}),
    }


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


def _damaged(source: Path, reason: str) -> Error:
    return error("E_WEIGHTS", f"{source} is damaged: {reason}")
