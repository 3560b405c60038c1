"""The numbers that the original calls by a name, for the text to use."""

from __future__ import annotations

import inspect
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
    if type(labels := getattr(holders[0], "num_labels", None)) is int:  # a config works it out
        settings.setdefault("num_labels", labels)
    defaults = {} if hasattr(module, "config") else _defaults_of(type(module))
    for name, value in _numbers(defaults, "", 0):
        settings.setdefault(name, value)
    return settings


def _defaults_of(kind: type[nn.Module]) -> dict[str, object]:
    """Many a module keeps no settings, and is made with the defaults of its class."""
    if kind.__module__.startswith("torch."):
        return {}
    parameters = inspect.signature(kind.__init__).parameters.values()
    return {parameter.name: parameter.default for parameter in parameters}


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
