"""A checkpoint's network from its config.json alone, for the commands that need no weights."""

from __future__ import annotations

from opspec.backend.pretrained.location import locate
from opspec.backend.pretrained.text import recipe_for
from opspec.frontend.source import Source


def network_of(name: str) -> Source:
    place = locate(name)
    if recipe := recipe_for(place):
        return recipe.source()
    from opspec.backend.pretrained.foreign import imported_config

    return Source(imported_config(place).model.plan.source, f"<{place.label}>")
