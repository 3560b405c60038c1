"""What to do about weights that do not fit. No advice gives up one that the model could use."""

from __future__ import annotations

import json
from collections.abc import Collection, Iterator

from opspec.backend.weights.differences import Differences

_MOST_PARTS = 3  # more than this are not a new head, but another network


def advice(found: Differences, keys: Collection[str], has_keymap: bool) -> Iterator[str]:
    """`keys` are the model's."""
    if prefix := _extra_prefix(found):
        yield f'the stored keys have a prefix, which a key map drops: {{"prefixes": ["{prefix}"]}}'
        return
    if found.missing and found.left_over and not has_keymap:
        yield "if the checkpoint names its weights differently, pass `keymap=`"
    if found.reordered:
        yield "a key map's rule can `transpose` or `rearrange` a stored tensor"
    # While anything is left over, a missing weight may be stored under another name.
    absent = set() if found.left_over else set(found.missing)
    parts = _parts(absent | found.resized, keys)
    if 0 < len(parts) <= _MOST_PARTS:
        yield f"to leave a part out on purpose, name it: skip={json.dumps(parts)}"
    elif parts or (found.left_over and not found.missing):
        yield "check the network's sizes and options; parts that are meant to differ go in `skip=`"


def _parts(lost: Collection[str], keys: Collection[str]) -> list[str]:
    """Names for the lost weights that cover no others: a layer, if all of its weights are lost."""
    kept = {key[:end] for key in keys if key not in lost for end in range(len(key))}
    layers = {key: key.rpartition(".")[0] for key in keys if key in lost}
    names = [layer if layer and f"{layer}." not in kept else key for key, layer in layers.items()]
    return list(dict.fromkeys(names))


def _extra_prefix(found: Differences) -> str | None:
    """The one start of the left-over keys without which they are all the missing ones."""
    sought = [found.sought.get(key, key) for key in found.missing]
    ends = [key for key in found.left_over if sought and key.endswith(f".{sought[0]}")]
    prefixes = [key.removesuffix(sought[0]) for key in ends]
    fitting = [p for p in prefixes if all(p + key in found.left_over for key in sought)]
    return fitting[0] if len(fitting) == 1 and len(sought) > 1 else None
