"""The loop: scores for the last position, a choice, and a step with that token."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from typing import Any, TypeAlias

import torch
from torch import Tensor

from opspec.backend.generation.request import (
    Roles,
    checked_ids,
    checked_inputs,
    checked_tokens,
    roles_of,
)
from opspec.backend.generation.sampling import Sampler, is_whole, wrong
from opspec.backend.stream.session import Session
from opspec.base.diagnostics import error

# From the next ids of each row, or `None` for the prompts, to the scores of the token after them.
Scorer: TypeAlias = Callable[[Tensor | None], Tensor]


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
    if mask is None or roles.mask:
        score = _together(roles, ids, mask, context)
    else:
        score = _by_length(roles, ids, mask, context)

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
    roles: Roles, ids: Tensor, mask: Tensor | None, context: Mapping[str, Tensor]
) -> Scorer:
    session, plan = Session(roles.steps, context), roles.steps.plan
    dtype = getattr(torch, plan.input_dtypes[roles.ids])
    first, later = {}, {}
    if roles.mask and (mask is not None or roles.mask not in plan.optional_inputs):
        mask = torch.ones_like(ids, dtype=torch.bool) if mask is None else mask
        first, later = {roles.mask: mask}, {roles.mask: mask.new_ones(len(ids), 1)}
        # Padding may be any number, even one that no table has.
        ids = ids.where(mask, ids[:, -1:])

    def score(new: Tensor | None) -> Tensor:
        chunk, masks = (ids, first) if new is None else (new[:, None], later)
        outputs = session(**{roles.ids: chunk.to(dtype)}, **masks, last=True)
        scores: Tensor = outputs[roles.output] if isinstance(outputs, tuple) else outputs
        if scores.shape[1] != 1:
            raise error("E_RUNTIME", "the model gave no scores for the last token")
        return scores[:, 0]

    return score


def _by_length(roles: Roles, ids: Tensor, mask: Tensor, context: Mapping[str, Tensor]) -> Scorer:
    """For a model that takes no mask: rows of each length go without padding, on their own."""
    plan, lengths = roles.steps.plan, mask.sum(1)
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
