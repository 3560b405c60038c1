"""Finds the ops that a name means, whether it is ours or another library's."""

from __future__ import annotations

import re
from collections.abc import Iterator

from opspec.spec.op import Catalog

# The ways to write a module, each with the one that `known_as` uses.
PREFIXES = (
    (r"(torch\.)?(nn\.)?functional\.", "F."),
    (r"torch\.nn\.(modules\.\w+\.)?", "nn."),
    (r"torch\.Tensor\.", "Tensor."),
    (r"((tf|tensorflow)\.)?(keras\.)?(layers|activations|losses|ops)\.", "keras."),
)
MODULES = ("torch", "nn", "F", "Tensor")


def ops_known_as(written: str, ops: Catalog) -> list[str]:
    """Those that it fits best, the likeliest first. No op is loaded.

    `written` is as in code: `patch_embed()`, `torch.nn.Conv2d`, `x.view` or `Conv2D`.
    """
    name = _canonical(written)
    word = folded(name.rpartition(".")[2])
    if name in ops:
        return [name]
    fits = dict(sorted(_fits(name, word, ops), key=lambda pair: -pair[1])) if word else {}
    best = [op for op, fit in fits.items() if fit == min(fits.values())]
    return sorted(best, key=lambda op: (folded(op) != word, len(op), op))


def _fits(name: str, word: str, ops: Catalog) -> Iterator[tuple[str, int]]:
    """Ops, each with how far one of its names is from `name`."""
    module, _, last = name.rpartition(".")
    for op, libraries in ops.listed_names(word).items():
        for library, names in libraries.items():
            for other in map(_canonical, names):
                whole = [other, f"{library}.{other}"]
                if name in whole or name.lower() in map(str.lower, whole):
                    yield op, 0 if name in whole else 2
                elif module not in MODULES and module and other == f"Tensor.{last}":
                    yield op, 1
                elif folded(own := other.rpartition(".")[2]) == word:
                    yield op, 3 if own == last else 5
    # An op that lists no names is still found by `ReLU` or `MaxPool2d`.
    for op in ops:
        if folded(op) in (word, re.sub(r"[123]d$", "", word)):
            yield op, 2 if op.lower() == name.lower() else 4 if folded(op) == word else 6


def _canonical(written: str) -> str:
    name = written.partition("(")[0].strip()
    for pattern, prefix in PREFIXES:
        if found := re.match(pattern, name, re.IGNORECASE):
            return prefix + name[found.end() :]
    return name


def folded(word: str) -> str:
    return word.lower().replace("_", "")
