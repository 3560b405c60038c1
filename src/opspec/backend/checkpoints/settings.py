"""Reads from config.json the values that a key map's `[config]` names."""

from __future__ import annotations

import json
import math
from collections.abc import Mapping

from attrs import frozen

from opspec.backend.checkpoints.keymap import Setting
from opspec.base.diagnostics import listing

ABSENT = object()


@frozen
class Stated:
    """A setting's `value`, which may be `ABSENT`, and a clause that says where it comes from."""

    setting: Setting
    value: object
    origin: str

    @property
    def is_allowed(self) -> bool:
        """A list is allowed if all its items are one of the allowed values."""
        value = tuple(self.value) if isinstance(self.value, list) else self.value
        return self.setting.only is None or any(same(value, known) for known in self.setting.only)

    @property
    def allowed(self) -> str:
        return listing(map(as_json, self.setting.only or ()), "or") or "a config without it"

    @property
    def is_known(self) -> bool:
        return not self.setting.means or self._spelt in self.setting.means

    @property
    def meaning(self) -> object:
        return self.setting.means.get(self._spelt, self.value)

    @property
    def _spelt(self) -> str:
        return self.value if isinstance(self.value, str) else as_json(self.value)


def stated(settings: Mapping[str, Setting], config: Mapping[str, object]) -> list[Stated]:
    """Those of the settings that count for this config."""
    read = {name: _read(config, name, setting) for name, setting in settings.items()}
    return [
        each
        for each in read.values()
        if all(read[other].value in values for other, values in each.setting.when.items())
    ]


def _read(config: Mapping[str, object], name: str, setting: Setting) -> Stated:
    for key in setting.keys or (name,):
        value = value_at(config, key)
        if value is None and setting.null is not None:
            return Stated(setting, setting.null, f"config.json has {key} = null")
        if value is not ABSENT and value is not None:
            return Stated(setting, value, f"config.json has {key} = {as_json(value):.80}")
    origin = f"config.json has no {name}"
    if setting.default is None:
        return Stated(setting, ABSENT, origin)
    return Stated(setting, setting.default, f"{origin}, which means {as_json(setting.default)}")


def value_at(config: Mapping[str, object], key: str) -> object:
    """A dot in `key` goes into a table, or before a number into a list."""
    value: object = config
    for part in key.split("."):
        if isinstance(value, list):
            value = {str(index): item for index, item in enumerate(value)}
        value = value.get(part, ABSENT) if isinstance(value, Mapping) else ABSENT
    return value


def same(actual: object, wanted: object) -> bool:
    if isinstance(actual, tuple) and isinstance(wanted, list | tuple):
        return len(actual) == len(wanted) and all(map(same, actual, wanted))
    if isinstance(actual, tuple):
        return all(same(item, wanted) for item in actual)
    if isinstance(actual, float) and isinstance(wanted, float):
        return math.isclose(actual, wanted, rel_tol=1e-6)  # one may have been through float32
    return actual == wanted


def as_json(value: object) -> str:
    return json.dumps(value, default=str)
