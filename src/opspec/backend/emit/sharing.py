"""Decides which calls of an op share one class, and which values are its parameters."""

from __future__ import annotations

from collections.abc import Iterable
from functools import lru_cache

from opspec.backend.emit.facts import Facts, facts_of
from opspec.backend.emit.loops import Hole
from opspec.backend.emit.ops import BY_NAME, Layer, Use, Writer
from opspec.backend.emit.source.values import is_plain, literal_source
from opspec.ir.graph import Instance


def layers_for(instances: Iterable[Instance], hosted: bool) -> dict[Instance, Layer]:
    """Instances share a class if they take the same branches. What differs are its parameters."""
    facts = {instance: facts_of(instance) for instance in instances}
    kinds: dict[object, list[Facts]] = {}
    for own in dict.fromkeys(facts.values()):
        kinds.setdefault((own.op, own.ports, own.maybe, own.applying, own.formulas), []).append(own)
    layers: dict[Facts, Layer] = {}
    groups = list(kinds.values())
    while groups:
        group = groups.pop()
        pairs = {pair for own in group for pair in own.texts}
        varying = frozenset([name for name, _ in pairs.difference(group[0].texts)])
        if general := _general(group, varying, hosted):
            for own in group:
                later = general.after_init and _filled(general.after_init, own)
                layers[own] = Layer(_filled(general.constructor, own), later, general.follows_dtype)
            continue
        alike: dict[str, list[Facts]] = {}
        for own in group:
            layers[own] = layer = _layer(own, varying, hosted)
            alike.setdefault(layer.constructor.text, []).append(own)
        if len(alike) > 1:
            groups += alike.values()
    return {instance: layers[own] for instance, own in facts.items()}


def _general(group: list[Facts], varying: frozenset[str], hosted: bool) -> Layer | None:
    """One layer for all of a large group, if knowing the values that vary would prune nothing."""
    if len(group) < 4 or not all(is_plain(own.values[name]) for own in group for name in varying):
        return None
    blind, first = _layer(group[0], varying, hosted, True), _layer(group[0], varying, hosted)
    texts = [
        (one.constructor.text, one.after_init and one.after_init.text) for one in (blind, first)
    ]
    return blind if texts[0] == texts[1] else None


def _filled(use: Use, facts: Facts) -> Use:
    holes = [
        Hole(literal_source(facts.values[text[1:]]) if text[0] == BY_NAME else text, name)
        for text, name in use.holes
    ]
    return Use(use.text, tuple(holes), use.units, use.origin)


@lru_cache(maxsize=4096)
def _layer(facts: Facts, varying: frozenset[str], hosted: bool, is_blind: bool = False) -> Layer:
    return Writer(facts, varying, hosted, is_blind).layer()
