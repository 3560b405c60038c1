"""Gathers all that a module does and no spec stands for, so that one error lists it."""

from __future__ import annotations

import re
from typing import Any

from torch import Tensor
from torch.utils._pytree import tree_leaves

from opspec.backend.importer.convert.converter import NoRuleError
from opspec.backend.importer.places import CODE, reason
from opspec.base.diagnostics import Diagnostic, Error, Span

_TYPES = {"int": "int", "SymInt": "int", "float": "float", "number": "float", "bool": "bool"}
_TYPES |= {"str": "str", "List[int]": "ints", "List[float]": "floats"}
_MOST_REASONS = 3


class NoSpecError(Error):
    """No spec even names some call, so other sizes would not help."""


class Missing:
    """`fallback` is the place to show for a call whose own is not known."""

    def __init__(self, fallback: Span | None) -> None:
        self._fallback, self._has_no_spec = fallback, False
        self._found: dict[str, Diagnostic] = {}

    def add(self, call: Any, args: Any, result: Any, span: Span | None, why: Exception) -> None:
        name = str(getattr(call, "overloadpacket", call))
        reasons = why.reasons if isinstance(why, NoRuleError) else [reason(why)]
        self._has_no_spec |= not reasons
        message = f"no op stands for {'this call of ' if reasons else ''}`{name}`"
        helps = (_start_of_spec(call, args, result),) if isinstance(why, NoRuleError) else ()
        notes = tuple(dict.fromkeys(reasons))[:_MOST_REASONS]
        found = Diagnostic(CODE, message, span or self._fallback, notes=notes, helps=helps)
        self._found.setdefault(name, found)

    def add_change(self, key: str, span: Span | None) -> None:
        message = f"the module changes `{key}` as it runs, and only an op can keep state"
        helps = (
            "if only its first run does that, run it once before the import",
            "write a spec for the module, with its class under [stands_for.modules]",
        )
        self._found[key] = Diagnostic(CODE, message, span or self._fallback, helps=helps)

    def forget(self) -> None:
        self._found, self._has_no_spec = {}, False

    def raise_if_any(self) -> None:
        if self._found:
            raise (NoSpecError if self._has_no_spec else Error)(*self._found.values())


def _start_of_spec(call: Any, args: Any, result: Any) -> str:
    packet = call.overloadpacket
    name = packet.__name__.strip("_")
    parameters = [p for p in call._schema.arguments if not p.kwarg_only]
    given = dict(zip([p.name for p in parameters], args, strict=False))
    tensors = {own: value for own, value in given.items() if isinstance(value, Tensor)}
    kinds = {p.name: re.sub(r"Optional\[(.*)\]", r"\1", str(p.type)) for p in parameters}
    others = {own: _TYPES[kind] for own, kind in kinds.items() if own in given and kind in _TYPES}
    results = [leaf for leaf in tree_leaves(result) if isinstance(leaf, Tensor)]
    packs: dict[str, str] = {}

    def port(own: str, tensor: Tensor) -> str:
        pack = packs.setdefault(str(tensor.shape), f"*S{len(packs) or ''}")
        dtype = "" if tensor.is_floating_point() else f":{str(tensor.dtype)[6:]}"
        return f"{own}[{pack}]{dtype}"

    ports = ["x" if own == "self" else own for own in tensors]
    inputs = ", ".join(map(port, ports, tensors.values()))
    outputs = ", ".join(port(f"out{index or ''}", tensor) for index, tensor in enumerate(results))
    keywords = [f"{own}={own}" for own in others]
    in_order = ["x" if own == "self" else own for own in given if own in tensors or own in others]
    lines = [
        "version = 1",
        'category = "mine"',
        'summary = "What it computes."',
        f'shape = "{inputs} -> {outputs}"',
        *[f'args.{own} = {{ type = "{kind}" }}' for own, kind in others.items()],
        f'torch.forward = "torch.ops.{packet}({", ".join(in_order)})"',
        f'stands_for.calls."{packet}" = "op({", ".join([*tensors, *keywords])})"',
    ]
    return "\n    ".join([f"write {name}.toml in a folder of your specs, starting from:", *lines])
