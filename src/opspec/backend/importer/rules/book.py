"""The rules of a registry's specs, by the torch call or class that they stand for."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from functools import cached_property, lru_cache, partial

from attrs import frozen
from torch import nn

from opspec.backend.importer.rules.proposal import propose
from opspec.backend.snippets import Snippet, function
from opspec.base.diagnostics import read_text
from opspec.spec.format import python
from opspec.spec.format.model.importing import Rule
from opspec.spec.op import Op
from opspec.spec.registry import Registry

_TABLE = "stands_for"


@frozen
class Claim:
    op: Op
    code: str

    def run(self, scope: Mapping[str, object]) -> object:
        """The code's value. `op` makes a `Proposal`, unless `scope` has another."""
        scope = {"op": partial(propose, self.op), **scope}
        read = tuple(sorted(python.names(self.code)[0] & scope.keys()))
        return function("rule", read, *_snippets(self))(*[scope[name] for name in read])


@lru_cache(maxsize=1024)
def _snippets(claim: Claim) -> tuple[Snippet, tuple[Snippet, ...]]:
    return Snippet.of(claim.op.spec, claim.code), Snippet.helpers(claim.op.spec, "stands_for")


class RuleBook:
    """Only the specs whose text has the name that is asked for are loaded."""

    def __init__(self, registry: Registry) -> None:
        self.registry = registry
        self._calls: dict[tuple[str, ...], list[Claim]] = {}
        self._classes: dict[type, list[Claim]] = {}

    def for_call(self, *names: str) -> list[Claim]:
        """`names` are those of one call, the shortest first: `aten.max`, `aten.max.dim`."""
        if names not in self._calls:
            tables = [(op, op.spec.stands_for.calls) for op in self._ops_with(names[0])]
            self._calls[names] = _claims(tables, names)
        return self._calls[names]

    def claims(self, module: nn.Module) -> list[Claim]:
        """The rules for its class, and for those above it as far as the one with its `forward`."""
        kinds = type(module).__mro__
        last = next(index for index, kind in enumerate(kinds) if "forward" in vars(kind))
        found = [claim for kind in kinds[: last + 1] for claim in self._for_class(kind)]
        return [] if "forward" in vars(module) else found

    def _for_class(self, kind: type) -> list[Claim]:
        """A class is named by its own module, or by any package around that."""
        if kind not in self._classes:
            parts = kind.__module__.split(".")
            homes = [parts[:count] for count in range(len(parts) + 1)]
            names = tuple([".".join([*home, kind.__name__]) for home in homes])
            tables = [(op, op.spec.stands_for.modules) for op in self._ops_with(kind.__name__)]
            self._classes[kind] = _claims(tables, names)
        return self._classes[kind]

    @cached_property
    def guessers(self) -> list[Claim]:
        ops = self._ops_with("guesses")
        return [Claim(op, code) for op in ops if (code := op.spec.stands_for.guesses)]

    def _ops_with(self, word: str) -> list[Op]:
        whole = re.compile(rf"{re.escape(word)}\b")
        found = [name for name, text in self._texts.items() if word in text and whole.search(text)]
        return sorted([self.registry[name] for name in found], key=lambda op: op.is_builtin)

    @cached_property
    def _texts(self) -> dict[str, str]:
        texts = {name: read_text(self.registry.path(name), "E_SPEC") for name in self.registry}
        return {name: text[text.index(_TABLE) :] for name, text in texts.items() if _TABLE in text}


def _claims(tables: list[tuple[Op, Mapping[str, Rule]]], names: tuple[str, ...]) -> list[Claim]:
    def matching() -> Iterator[tuple[int, Claim]]:
        for op, rules in tables:
            for key, rule in rules.items():
                if set(re.split(r"[\s,]+", key)).intersection(names):
                    yield rule.last - rule.first, Claim(op, rule.code)

    return [claim for _, claim in sorted(matching(), key=lambda pair: pair[0])]
