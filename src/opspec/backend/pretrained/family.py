"""A family's file: how the config.json of one `model_type` sets up a network of the zoo."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path

from attrs import evolve, frozen

from opspec.backend.checkpoints.keymap import KeyMap, Rule, Setting, before, overriding, read_keymap
from opspec.base import resources
from opspec.base.diagnostics import read_text
from opspec.spec.format.files import File
from opspec.spec.format.forms import ListOf, Record, TableOf, key
from opspec.spec.format.loader import parse_toml
from opspec.spec.format.model.values import EMPTY, TEXT

_SETTINGS = TableOf(Record(Setting))
_BARE = "Model"  # the end of the name of the class that has no head


@frozen
class Head:
    """An entry of `[heads]`, which is named for what follows `prefix` in the class's name."""

    outputs: str = key(TEXT, "The right side of the contract.")
    extends: str = key(TEXT, "A head whose lines and constants come before its own.", "")
    inputs: str = key(TEXT, "Its left side, if not the family's.", "")
    text: str = key(TEXT, "Lines that follow the network's.", "")
    constants: Mapping[str, str] = key(TableOf(TEXT), "The text of constants that it sets.", EMPTY)
    aliases: tuple[str, ...] = key(ListOf(TEXT), "Earlier names of the class.", ())
    needs: str = key(TEXT, "A stored name that some checkpoints of the class lack.", "")
    otherwise: str = key(TEXT, "The head of those that lack it.", "")


@frozen
class Variant:
    """Rules for the checkpoints that store some weights in another way."""

    when: str = key(TEXT, "The key of config.json that is true for them.")
    weights: Mapping[str, Rule] = key(TableOf(Record(Rule, "source")), "As in a key map.")


@frozen
class Family:
    extends: str = key(TEXT, "The family whose keys it starts from.", "_common")
    network: str = key(TEXT, "The zoo network, whose key map has the same name.", "")
    prefix: str = key(TEXT, "The start of its classes' names in transformers.", "")
    inputs: str = key(TEXT, "The left side of the contract.", "")
    start: str = key(TEXT, "Lines that go before the network's.", "")
    constants: Mapping[str, str] = key(TableOf(TEXT), "The text of constants that it sets.", EMPTY)
    ignore: tuple[str, ...] = key(ListOf(TEXT), "The stored names of all its heads.", ())
    config: Mapping[str, Setting] = key(_SETTINGS, "Entries over those of the key map.", EMPTY)
    heads: Mapping[str, Head] = key(TableOf(Record(Head)), "One for each class.", EMPTY)
    variants: tuple[Variant, ...] = key(ListOf(Record(Variant)), "Other rules for weights.", ())

    def keymap(self, config: Mapping[str, object]) -> KeyMap:
        """The network's key map, with what the family adds to it."""
        own = read_keymap(self.network)
        weights = own.weights
        for variant in self.variants:
            if config.get(variant.when):
                weights = before(variant.weights, weights)
        settings, ignore = before(self.config, own.config), (*own.ignore, *self.ignore)
        return evolve(own, weights=weights, config=settings, ignore=ignore)

    @property
    def classes(self) -> dict[str, Head]:
        """Its heads by the names of their classes. The others only stand in for one."""
        return {self.prefix + end: self.head(end) for end in self.heads if end[0].isupper()}

    def head(self, name: str) -> Head:
        own = self.heads[name]
        if not own.extends:
            return own
        parent = self.head(own.extends)
        return evolve(
            own, text=parent.text + own.text, constants={**parent.constants, **own.constants}
        )

    def head_of(self, architecture: str | None) -> Head | None:
        name = architecture or self.prefix + _BARE
        named = (head for known, head in self.classes.items() if name in (known, *head.aliases))
        return next(named, None)


def family_files() -> dict[str, Path]:
    """By `model_type`. A name that starts with `_` is only for others to extend."""
    return {path.stem: path for path in sorted(resources.FAMILIES.glob("[!_]*.toml"))}


def family_of(config: Mapping[str, object]) -> Family | None:
    kind = config.get("model_type")
    return read_family(kind) if isinstance(kind, str) and kind in family_files() else None


def read_family(name: str) -> Family:
    path = resources.FAMILIES / f"{name}.toml"
    table = parse_toml(File(path, read_text(path, "E_WEIGHTS")), "E_WEIGHTS")
    own: Family = Record(Family).read(table, ())
    if own.extends == name:
        return own
    return overriding(read_family(own.extends), own, table)
