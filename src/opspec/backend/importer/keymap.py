"""The key map from an imported network's weights back to the original's names."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

import tomlkit

from opspec.backend.checkpoints.keymap import KeyMap, Rule
from opspec.backend.importer.program import Weight
from opspec.base.diagnostics import error

_PLACEHOLDERS = "ijkl"


class _Steps(NamedTuple):
    """What a rule does to the stored tensor. `part` is which to take, of how many."""

    is_turned: bool
    part: tuple[int, ...]

    def rule(self, source: str) -> Rule:
        return Rule(
            source=(source,), transpose=self.is_turned, split=self.part[1:], part=self.part[:1]
        )


_Rule = tuple[str, str, _Steps]  # with the network's name and the original's


def keymap_text(weights: Mapping[str, Weight], stored_keys: Iterable[str] = ()) -> str:
    """As a TOML file. Of the original's `stored_keys`, those that no weight is from are ignored."""
    stored = {key: weight for key, weight in weights.items() if weight.stored}
    unused = dict.fromkeys(stored_keys).keys() - {weight.source for weight in stored.values()}
    if odd := [weight.source for weight in stored.values() if re.search("[{}]", weight.source)]:
        message = f"a key map cannot name `{odd[0]}`, since braces mark its placeholders"
        raise error("E_WEIGHTS", message, None, "rename that module, or save the model itself")
    document = tomlkit.document()
    if unused:
        document["ignore"] = tomlkit.item(sorted(unused)).multiline(len(unused) > 1)
    table = tomlkit.table()
    for name, source, steps in _rules(stored):
        rule = tomlkit.inline_table()
        rule.update(source=source)
        if steps.is_turned:
            rule.update(transpose=True)
        if steps.part:
            rule.update(split=steps.part[1], part=steps.part[0])
        table[name] = rule if any(steps) else source
    document["weights"] = table
    return tomlkit.dumps(document)


def _rules(weights: Mapping[str, Weight]) -> list[_Rule]:
    """A rule for each layer, with placeholders for numbers, wherever that reads the right keys."""
    layers: defaultdict[str, dict[str, Weight]] = defaultdict(dict)
    for key, weight in weights.items():
        layers[key.rpartition(".")[0]][key] = weight
    families: defaultdict[str, list[_Rule]] = defaultdict(list)
    for layer, own in layers.items():
        for rule in _layer_rules(layer, own):
            families[re.sub(r"\d+", "#", rule[0])].append(rule)
    rules = [rule for family in families.values() for rule in _general(family)]
    # A pattern may also cover a name that it was not made for, and the first rule that fits wins.
    keymap = KeyMap(weights={n: steps.rule(s) for n, s, steps in rules})
    exact = [(k, w.source, _steps(w)) for k, w in weights.items() if not _reads(keymap, k, w)]
    named = {name for name, _, _ in exact}
    rules = [rule for rule in rules if rule[0] not in named]
    is_plain = all(name == source and not any(steps) for name, source, steps in rules)
    return [] if is_plain and not exact else exact + rules


def _reads(keymap: KeyMap, key: str, weight: Weight) -> bool:
    rule, sources = keymap.rule_for(key)
    # A layer's `transpose` leaves its bias alone.
    is_vector = key.endswith(".bias") and not weight.transposed
    is_same_part = (*rule.part, *rule.split) == (weight.part or ())
    is_same_way = rule.transpose == weight.transposed or is_vector
    return sources == [weight.source] and is_same_part and is_same_way


def _steps(weight: Weight) -> _Steps:
    return _Steps(weight.transposed, weight.part or ())


def _layer_rules(layer: str, weights: Mapping[str, Weight]) -> Iterator[_Rule]:
    sources = {w.source.removesuffix(key[len(layer) :]) for key, w in weights.items()}
    is_whole = all(w.source.endswith(key[len(layer) :]) for key, w in weights.items())
    if is_whole and len(sources) == 1:
        yield layer, sources.pop(), max(map(_steps, weights.values()))
    else:
        yield from ((key, weight.source, _steps(weight)) for key, weight in weights.items())


def _general(family: list[_Rule]) -> list[_Rule]:
    """One rule for names that differ only by their numbers, if their sources follow those."""
    if len(family) == 1 or len({(re.sub(r"\d+", "#", s), steps) for _, s, steps in family}) > 1:
        return family
    names = [re.split(r"(\d+)", name) for name, _, _ in family]
    sources = [re.split(r"(\d+)", source) for _, source, _ in family]
    name, source = list(names[0]), list(sources[0])
    varying = [at for at in range(len(name)) if len({parts[at] for parts in names}) > 1]
    if len(varying) > len(_PLACEHOLDERS):
        return family
    for at, letter in zip(varying, _PLACEHOLDERS, strict=False):
        name[at] = f"{{{letter}}}"
    for at in [at for at in range(len(source)) if len({parts[at] for parts in sources}) > 1]:
        for other, letter in zip(varying, _PLACEHOLDERS, strict=False):
            shifts = {int(a[at]) - int(b[other]) for a, b in zip(sources, names, strict=True)}
            if len(shifts) == 1:
                shift = shifts.pop()
                source[at] = f"{{{letter}{shift:+}}}" if shift else f"{{{letter}}}"
                break
        else:
            return _split(family, names, varying[-1]) if len(varying) > 1 else family
    return [("".join(name), "".join(source), family[0][2])]


def _split(family: list[_Rule], names: list[list[str]], at: int) -> list[_Rule]:
    groups: defaultdict[str, list[_Rule]] = defaultdict(list)
    for rule, parts in zip(family, names, strict=True):
        groups[parts[at]].append(rule)
    return [rule for group in groups.values() for rule in _general(group)]
