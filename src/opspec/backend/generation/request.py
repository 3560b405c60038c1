"""Checks what `generate` is given, and finds the input of the model that each part goes to."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any, cast

import torch
from attrs import frozen
from torch import Tensor

from opspec.backend.generation.sampling import is_whole, wrong
from opspec.backend.model.block import Network, network_in, unwrapped
from opspec.backend.stream.steps import Steps, steps_of
from opspec.base.diagnostics import Error, did_you_mean, error, listing
from opspec.base.dtypes import PLAN_DTYPES
from opspec.plan.plan import Plan
from opspec.symbolic.show import show
from opspec.symbolic.size import Shape


@frozen
class Roles:
    """What the model's ports mean to generation. `mask` is the input that marks real tokens.

    In place of `steps` it may have the error that says why there are none.
    """

    model: Any
    plan: Plan
    steps: Steps | Error
    ids: str
    mask: str | None
    output: int
    vocabulary: int


def roles_of(model: object) -> Roles:
    plan = getattr(unwrapped(model), "plan", None)
    if not (isinstance(plan, Plan) and hasattr(type(unwrapped(model)), "steps")):  # unless frozen
        plan = network_in(model, "generate").plan
    output, shape = _scores(plan)
    types = plan.input_types
    sequences = [name for name, (own, _) in types.items() if own == shape[:2]]
    masks = [n for n in sequences if types[n][1] == "bool" or n.rpartition("_")[2] == "mask"]
    ids = [n for n in sequences if types[n][1] in ("int64", "int32") and n not in masks]
    if not ids:
        message = f"generate needs an input of token ids, as in ids{show(shape[:2])}:int64"
        raise error("E_ARGUMENT", message, None, "opspec.stream runs any other causal model")
    steps: Steps | Error
    try:
        steps = steps_of(model, show(shape[1]))
    except Error as caught:
        if caught.code != "E_CONSTRAINT":
            raise
        steps = caught
    model = unwrapped(model)
    if isinstance(model, Network) and any(weight.is_meta for weight in model.parameters()):
        raise error("E_ARGUMENT", "generate needs real weights, not the meta device's")
    mask = masks[0] if masks else None
    return Roles(model, plan, steps, ids[0], mask, output, cast("int", shape[2]))


def _scores(plan: Plan) -> tuple[int, Shape]:
    """Which output they are, and its shape."""
    found = {
        name: (index, shape)
        for index, (name, (shape, dtype)) in enumerate(plan.output_types.items())
        if dtype in PLAN_DTYPES and len(shape) == 3
        if show(shape[1]) in plan.sizes and isinstance(shape[2], int)
    }
    if not found:
        shapes = listing(show(shape) for shape, _ in plan.output_types.values())
        message = f"generate needs a score for each next token, as [B, T, vocabulary], not {shapes}"
        raise error("E_ARGUMENT", message, None, "the contract must name the length: ids[B, T]")
    if len(found) > 1 and "logits" not in found:
        message = "several outputs could be the scores of the next token"
        raise error("E_ARGUMENT", message, None, "name that one `logits`")
    return found.get("logits", next(iter(found.values())))


def checked_ids(ids: object) -> Tensor:
    if not isinstance(ids, Tensor):
        helps = "as in torch.tensor([[5, 9, 2]]); a tokenizer turns text into ids"
        raise error("E_ARGUMENT", f"`ids` must be a tensor, not {type(ids).__name__}", None, helps)
    if ids.dtype not in (torch.int64, torch.int32):
        raise error("E_ARGUMENT", f"`ids` must hold int64 or int32, not {ids.dtype}")
    if ids.ndim != 2 or not ids.numel():
        message = f"`ids` must be [batch, length], with at least one token, not {list(ids.shape)}"
        raise error("E_ARGUMENT", message, None, *(["pass ids[None]"] if ids.ndim == 1 else []))
    return ids


def checked_inputs(
    roles: Roles, ids: Tensor, mask: object, named: Mapping[str, Any]
) -> tuple[Tensor | None, dict[str, Tensor]]:
    """The prompt's mask unless every token is real, and the inputs that have no time axis.

    `mask` is the prompt's, unless the model gives that name to an input of its context.
    """
    plan = roles.plan
    along = plan.ports[roles.ids].axis_names[1]
    chunks = [name for name in plan.input_types if along in plan.ports[name].axis_names]
    context = {name: value for name, value in named.items() if value is not None}
    if mask is not None and "mask" in plan.input_types and "mask" not in chunks:
        is_flags = plan.input_dtypes["mask"] == "bool"
        context["mask"], mask = _flags(mask) if is_flags else mask, None
    if mask is None and roles.mask in context:
        mask = context.pop(roles.mask)
    for name in context:
        if name not in plan.input_types:
            known = f"it has {listing(f'`{n}`' for n in plan.input_types)}"
            helps = did_you_mean(name, [*plan.input_types, *_OPTIONS], known)
            helps = (f"here that is `{_THEIRS[name]}`",) if name in _THEIRS else helps
            message = f"`{name}` is neither an option of generate nor an input of the model"
            raise error("E_ARGUMENT", message, None, *helps)
    needed = [name for name in plan.input_types if name not in plan.optional_inputs]
    for name in [*context, *needed]:
        if name in chunks and (name in context or name not in (roles.ids, roles.mask)):
            message = f"generate goes on with `{roles.ids}`, and cannot make up more of `{name}`"
            if name in (roles.ids, roles.mask):
                message = f"`{name}` is given twice"
            raise error("E_ARGUMENT", message, None, "opspec.stream takes each input in chunks")
        if name not in chunks and name not in context:
            message = f"the model also needs `{name}`: pass it by name"
            raise error("E_ARGUMENT", message, None, f"`ids` are the start of `{roles.ids}`")
    return None if mask is None else _padding(_flags(mask), ids), context


def checked_tokens(name: str, tokens: object, vocabulary: int) -> list[int]:
    """An option that is one id or several."""
    given: Any = tokens.tolist() if hasattr(tokens, "tolist") else tokens
    is_several = isinstance(given, Iterable) and not isinstance(given, str | bytes)
    listed = [] if given is None else list(given) if is_several else [given]
    if not all(is_whole(token) and 0 <= token < vocabulary for token in listed):
        raise wrong(name, f"token ids from 0 to {vocabulary - 1}", tokens)
    return list(map(int, listed))


_OPTIONS = "max_new_tokens", "temperature", "top_k", "top_p", "seed", "stop", "suppress", "mask"
_THEIRS = {  # transformers' names
    "attention_mask": "mask",
    "do_sample": "temperature",
    "eos_token_id": "stop",
    "max_length": "max_new_tokens",
    "suppress_tokens": "suppress",
}


def _flags(mask: object) -> Tensor:
    """Tokenizers give a mask as zeros and ones."""
    if not isinstance(mask, Tensor):
        raise error("E_ARGUMENT", f"`mask` must be a tensor, not {type(mask).__name__}")
    if mask.is_floating_point() or not ((mask == 0) | (mask == 1)).all():
        raise error(
            "E_ARGUMENT", "`mask` must be true, or the integer 1, at each real token, and else 0"
        )
    return mask.bool()


def _padding(mask: Tensor, ids: Tensor) -> Tensor | None:
    if mask.shape != ids.shape:
        message = f"`mask` is {list(mask.shape)}, but `ids` are {list(ids.shape)}"
        raise error("E_ARGUMENT", message)
    if not mask[:, -1].all():
        row = mask[:, -1].tolist().index(False)
        message = f"row {row} ends in padding, which new tokens would follow"
        raise error("E_ARGUMENT", message, None, "pad on the left")
    return None if mask.all() else mask.to(ids.device)
