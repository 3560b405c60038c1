"""The loop: scores for the last position, a choice, and a step with that token."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from typing import Any, TypeAlias

import torch
from attrs import evolve
from torch import Tensor

from opspec.backend.generation.replaying import RECORDERS, ReplayingSession, can_replay
from opspec.backend.generation.request import (
    Roles,
    checked_ids,
    checked_inputs,
    checked_tokens,
    roles_of,
)
from opspec.backend.generation.sampling import Sampler, is_whole, wrong
from opspec.backend.generation.whole_passes import WholePasses, are_alike, random_ids
from opspec.backend.model.block import Network
from opspec.backend.stream.layers import in_eval_mode
from opspec.backend.stream.session import PAST_THE_END, Session
from opspec.backend.stream.steps import Steps
from opspec.base.diagnostics import Error, error

# From the next ids of each row, or `None` for the prompts, to the scores of the token after them.
Scorer: TypeAlias = Callable[[Tensor | None], Tensor]
_WORTH_RECORDING = 16  # new tokens; a recording and its trials take about seven steps


def generate(model: object, ids: Tensor, max_new_tokens: int, /, **options: Any) -> Tensor:
    columns = [new[:, None] for new in new_tokens(model, ids, max_new_tokens, **options)]
    return torch.cat([ids, *columns], 1)


def new_tokens(
    model: object,
    ids: Tensor,
    max_new_tokens: int,
    /,
    *,
    temperature: float | None = None,
    top_k: int | None = None,
    top_p: float | None = None,
    seed: int | None = None,
    stop: object = None,
    suppress: object = None,
    mask: Tensor | None = None,
    **inputs: Tensor | None,
) -> Iterator[Tensor]:
    """Checks its arguments now, and runs the model as each token is asked for."""
    roles = roles_of(model)
    ids = checked_ids(ids)
    if not (is_whole(max_new_tokens) and max_new_tokens >= 0):
        raise wrong("max_new_tokens", "a whole number that is 0 or more", max_new_tokens)
    sample = Sampler(temperature, top_k, top_p, seed)
    stops = set(checked_tokens("stop", stop, roles.vocabulary))
    barred = torch.tensor(checked_tokens("suppress", suppress, roles.vocabulary), device=ids.device)
    mask, context = checked_inputs(roles, ids, mask, inputs)
    if mask is None or _ignores_padding(roles, ids, context):
        score = _together(roles, ids, mask, context, max_new_tokens)
    else:
        score = _by_length(roles, ids, mask, context)
    if isinstance(roles.steps, Error):
        why = roles.steps.diagnostics[0].message
        warnings.warn(f"each token takes a whole pass: {why}", stacklevel=4)

    def tokens() -> Iterator[Tensor]:
        new, ended = None, dict[int, int]()
        for _ in range(max_new_tokens):
            scores = score(new)
            new = sample(scores.index_fill(1, barred, -torch.inf) if len(barred) else scores)
            if stops:
                chosen = [ended.get(row, token) for row, token in enumerate(new.tolist())]
                ended = {row: token for row, token in enumerate(chosen) if token in stops}
                new = new.new_tensor(chosen)
            yield new.to(ids.dtype, copy=True)
            if len(ended) == len(ids):
                return

    return tokens()


def _together(
    roles: Roles, ids: Tensor, mask: Tensor | None, context: Mapping[str, Tensor], count: int = 1
) -> Scorer:
    """`count` is the most tokens that it will be asked for."""
    if isinstance(roles.steps, Error):
        run = partial(_whole_pass, roles, context)
        return WholePasses(run, roles.steps, ids, roles.vocabulary)
    is_frozen = not isinstance(roles.model, Network)
    is_worth = is_frozen and ids.device.type in RECORDERS and count >= _WORTH_RECORDING
    if is_worth and can_replay(roles.steps, context, roles.ids, roles.mask):
        session: Session = ReplayingSession(roles.steps, context, roles.output)
        if mask is None:
            mask = torch.ones_like(ids, dtype=torch.bool)
    else:
        session = Session(roles.steps, context)
    if mask is not None:  # padding may be any number, even one that no table has
        ids = ids.where(mask, ids[:, -1:])
    later = None if mask is None else mask.new_ones(len(ids), 1)

    def score(new: Tensor | None) -> Tensor:
        chunk = _named(roles, ids, mask) if new is None else _named(roles, new[:, None], later)
        scores = _scores_in(roles, session(**chunk, last=True))
        if scores.shape[1] != 1:
            raise error("E_RUNTIME", "the model gave no scores for the last token")
        return scores[:, 0]

    return score


def _named(roles: Roles, ids: Tensor, mask: Tensor | None) -> dict[str, Tensor]:
    """As the model's inputs, in its dtypes."""
    plan, given = roles.plan, {roles.ids: ids}
    if roles.mask and (mask is not None or roles.mask not in plan.optional_inputs):
        given[roles.mask] = torch.ones_like(ids) if mask is None else mask
    return {name: x.to(getattr(torch, plan.input_dtypes[name])) for name, x in given.items()}


def _scores_in(roles: Roles, outputs: Any) -> Tensor:
    scores: Tensor = outputs[roles.output] if isinstance(outputs, tuple) else outputs
    return scores


@torch.no_grad()
def _whole_pass(roles: Roles, context: Mapping[str, Tensor], ids: Tensor) -> Tensor:
    model = in_eval_mode(roles.model) if isinstance(roles.model, Network) else roles.model
    try:
        return _scores_in(roles, model(**_named(roles, ids, None), **context))
    except IndexError as caught:
        raise error("E_RUNTIME", f"{PAST_THE_END}: {caught}") from caught


def _ignores_padding(roles: Roles, ids: Tensor, context: Mapping[str, Tensor]) -> bool:
    """Whether its mask keeps padding out of positions too, as most of transformers' do not."""
    if isinstance(roles.steps, Error) or not roles.mask:
        return False
    # A frozen model would tune steps for these chunks alone.
    plain = evolve(roles, steps=Steps(roles.steps.network, roles.steps.along))
    probe = random_ids(ids[:, -1:], length := min(ids.shape[1], 8), roles.vocabulary)
    real = torch.arange(length, device=ids.device).expand_as(probe) >= length // 2
    with suppress(Error):  # the model need not take these lengths
        alone = _together(plain, probe[:, length // 2 :], None, context)(None)
        return are_alike(_together(plain, probe, real, context)(None), alone)
    return False


def _by_length(roles: Roles, ids: Tensor, mask: Tensor, context: Mapping[str, Tensor]) -> Scorer:
    """Rows of each length go without padding, on their own."""
    plan, lengths = roles.plan, mask.sum(1)
    batch = plan.input_types[roles.ids][0][0]
    groups = []
    for length in sorted(set(lengths.tolist())):
        (rows,) = (lengths == length).nonzero(as_tuple=True)
        own = {}
        for name, tensor in context.items():
            axes = [n for n, size in enumerate(plan.input_types[name][0]) if size == batch]
            is_batched = axes and isinstance(tensor, Tensor) and tensor.ndim > axes[0]
            if is_batched and tensor.shape[axes[0]] != len(ids):
                message = f"`{name}` is {list(tensor.shape)}, but `ids` have {len(ids)} rows"
                raise error("E_ARGUMENT", message)
            own[name] = tensor.index_select(axes[0], rows) if is_batched else tensor
        prompts = ids[rows][mask[rows]].view(len(rows), -1)
        groups.append((rows, _together(roles, prompts, None, own)))
    places = torch.cat([rows for rows, _ in groups]).argsort()

    def score(new: Tensor | None) -> Tensor:
        return torch.cat([each(None if new is None else new[rows]) for rows, each in groups])[
            places
        ]

    return score
