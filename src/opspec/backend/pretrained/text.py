"""Writes a checkpoint's network: the zoo's text, with its constants set and its head added."""

from __future__ import annotations

import ast
from collections.abc import Mapping

from attrs import frozen

from opspec.backend.checkpoints.keymap import KeyMap
from opspec.backend.checkpoints.settings import Stated
from opspec.backend.pretrained.constants import constants_for, value_of
from opspec.backend.pretrained.family import Family, Head, family_of
from opspec.backend.pretrained.location import Location
from opspec.base import resources
from opspec.base.diagnostics import error
from opspec.frontend.source import Source


@frozen
class Recipe:
    """All that config.json says of a model whose family is in the zoo."""

    label: str
    family: Family
    head: Head
    keymap: KeyMap
    constants: Mapping[str, Stated]

    def source(self, **overrides: object) -> Source:
        """A text that stands alone."""
        family, head = self.family, self.head
        zoo_text = (resources.NETWORKS / f"{family.network}.opnet").read_text(encoding="utf-8")
        body = zoo_text.partition("\n\n")[2]  # after its description and its contract
        code = "\n".join(part for part in (family.start, body, head.text) if part)
        values = {name: value_of(given) for name, given in self.constants.items()} | overrides
        spelt = {name: _literal(value) for name, value in values.items()}
        code = _with_constants(code, {**spelt, **family.constants, **head.constants})
        title = f"# {self.label}, from the zoo's {family.network}."
        contract = f"{head.inputs or family.inputs} -> {head.outputs}"
        source = Source(f"{title}\n{contract}\n\n{code}", f"<{self.label}>")
        source.zoo = family.network
        return source


def recipe_for(place: Location, architecture: str | None = None) -> Recipe | None:
    """`None` for a family or a head that the zoo lacks."""
    if (family := family_of(place.config)) is None:
        return None
    if (head := family.head_of(architecture or architecture_of(place))) is None:
        return None
    keymap = family.keymap(place.config)
    constants = constants_for(keymap.config, place.config, place.name)
    return Recipe(place.label, family, head, keymap, constants)


def architecture_of(place: Location) -> str | None:
    """The class that saved it."""
    match place.config.get("architectures"):
        case [str() as name, *_]:
            return name
        case None | []:
            return None
    raise error("E_WEIGHTS", f"in the config.json of {place.name}, `architectures` is not of names")


def _literal(value: object) -> str:
    is_word = isinstance(value, str) and value.isidentifier()
    return f'"{value}"' if is_word else repr(value)


def _with_constants(code: str, spelt: Mapping[str, str]) -> str:
    """The first value that it assigns to each name is replaced. Other heads have the rest."""
    lines, left = code.split("\n"), dict(spelt)
    for statement in ast.parse(code).body:
        match statement:
            case ast.Assign([ast.Name(name)], old) if name in left:
                line = lines[old.lineno - 1]
                new = line[: old.col_offset] + left.pop(name) + line[old.end_col_offset :]
                lines[old.lineno - 1] = new
    return "\n".join(lines)
