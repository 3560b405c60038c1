"""The steps of `from_pretrained`."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from typing import cast

import torch
from attrs import evolve
from torch import Tensor

from opspec.backend.checkpoints.keymap import KeyMap
from opspec.backend.checkpoints.loading import load_checkpoint
from opspec.backend.checkpoints.sources.reading import read_checkpoint
from opspec.backend.model import capacity, tensors
from opspec.backend.model.block import Network
from opspec.backend.model.build import skeleton
from opspec.backend.pretrained.constants import refusal
from opspec.backend.pretrained.location import Location, with_latest
from opspec.backend.pretrained.text import Recipe, recipe_for
from opspec.base.diagnostics import Error, error
from opspec.frontend.source import Source
from opspec.plan.plan import Backend, Plan, resolved
from opspec.plan.request import make_request, plan_dtype
from opspec.spec.registry import builtin_registry

_ANOTHER_HEAD = 'if config.json names the wrong head, pass another, as in architecture="{}Model"'


def from_pretrained(
    name: object,
    dtype: object,
    device: torch.types.Device,
    revision: str | None,
    architecture: str | None,
    backend: Callable[[], Backend],
) -> Network:
    if not isinstance(architecture, str | None):
        raise error("E_ARGUMENT", '`architecture` names a class, as in architecture="BertModel"')
    compute, target = plan_dtype(dtype), capacity.device_of(device)

    def in_zoo(place: Location) -> Network | None:
        recipe = recipe_for(place, architecture)
        return _in_zoo(recipe, place, compute, target, backend) if recipe else None

    place, model = with_latest(name, revision, in_zoo)
    if model is None:
        from opspec.backend.pretrained.foreign import imported_checkpoint

        model = imported_checkpoint(place, architecture, getattr(torch, compute)).model
    return model.to(target).eval()


def _in_zoo(
    recipe: Recipe,
    place: Location,
    dtype: str,
    target: torch.device,
    backend: Callable[[], Backend],
) -> Network:
    def plan_of(source: Source) -> Plan:
        try:
            return resolved(make_request(source, dtype=dtype), builtin_registry(), backend, source)
        except Error as caught:
            raise _blaming_the_config(caught, recipe) from caught

    plan = plan_of(recipe.source())  # a config that cannot be met is refused before any download
    if target.type == "meta":
        return cast(Network, plan.build(device="meta"))
    checkpoint = read_checkpoint(place.weights(), None, place.config, None)
    checkpoint.label = place.name
    content = checkpoint.content if isinstance(checkpoint.content, Mapping) else {}
    stored = {recipe.keymap.normal(str(key)): value for key, value in content.items()}
    if recipe.head.needs and recipe.head.needs not in stored:
        recipe = evolve(recipe, head=recipe.family.head(recipe.head.otherwise))
        plan = plan_of(recipe.source())
    if _parts_a_tie(plan, recipe.keymap, stored):
        plan = plan_of(recipe.source(tied=False))
    model = _built(plan)
    try:
        load_checkpoint(model, checkpoint, recipe.keymap, lasting=place.is_lasting)
    except Error as caught:  # its advice is for the arguments of `load_weights`
        first = caught.diagnostics[0]
        helps = (_ANOTHER_HEAD.format(recipe.family.prefix),) if first.notes else first.helps
        raise Error(evolve(first, helps=helps)) from None
    return model


def _built(plan: Plan) -> Network:
    """On the meta device, but without drawing there, which would import torch's compiler."""
    model = skeleton(plan, hollow=True)
    tensors.cast(model, torch.device("meta"), getattr(torch, plan.dtype))
    tensors.tie(model, {key: w.tied_to for key, w in plan.weights.items() if w.tied_to})
    return model


def _parts_a_tie(plan: Plan, keymap: KeyMap, stored: Mapping[str, object]) -> bool:
    """Whether it stores a head of its own though its config says otherwise, as Flan-T5 may."""
    for key, weight in plan.weights.items():
        if weight.tied_to:
            one, other = (stored.get(keymap.rule_for(k)[1][0]) for k in (key, weight.tied_to))
            if isinstance(one, Tensor) and isinstance(other, Tensor):
                return not torch.equal(one, other)
    return False


def _blaming_the_config(caught: Error, recipe: Recipe) -> Error:
    """The user wrote no network, so its mistakes are told with the settings on their lines."""
    first = caught.diagnostics[0]
    told = first.render()
    words = set(re.findall(r"\w+", told))
    origins = [given.origin for name, given in recipe.constants.items() if name in words]
    return refusal(recipe.label, [first.message, *origins])
