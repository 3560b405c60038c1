"""The numbers that the original calls by a name, for the text to use."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from torch import nn

Setting = int | float | tuple[int, ...]


def settings_of(module: nn.Module) -> dict[str, Setting]:
    """Those of its config and the configs in that or, with none, of its own modules."""
    holders = (
        [module.config]
        if hasattr(module, "config")
        else [
            inner
            for inner in module.modules()
            if inner is module or not type(inner).__module__.startswith("torch.")
        ]
    )
    settings: dict[str, Setting] = {}
    for holder in holders:
        for name, value in _numbers(holder, "", 0):
            settings.setdefault(name, value)
    return settings


def _numbers(holder: object, prefix: str, depth: int) -> Iterator[tuple[str, Setting]]:
    items = holder if isinstance(holder, Mapping) else getattr(holder, "__dict__", {})
    for name, value in items.items():
        if not (isinstance(name, str) and name.isidentifier()) or name.startswith("_"):
            continue
        if type(value) in (int, float):
            yield prefix + name, value
        elif isinstance(value, list | tuple) and value and all(type(n) is int for n in value):
            yield prefix + name, tuple(value)
        elif name.endswith("_config") and depth < 2:
            yield from _numbers(value, name.removesuffix("config"), depth + 1)
