"""The values that a checkpoint's config.json gives to a network's constants."""

from __future__ import annotations

import math
from collections.abc import Mapping

from opspec.backend.checkpoints.keymap import Setting
from opspec.backend.checkpoints.settings import ABSENT, Stated, as_json, stated
from opspec.base.diagnostics import Diagnostic, Error, listing

BY_IMPORT = "to keep every setting, load it with transformers and pass it to `opspec.from_torch`"
_KINDS = {bool: "true or false", int: "a number", float: "a number", str: "text", list: "a list"}


def constants_for(
    settings: Mapping[str, Setting], config: Mapping[str, object], label: str
) -> dict[str, Stated]:
    """Raises with every setting that the network cannot honour."""
    found: dict[str, Stated] = {}
    notes = []
    for given in stated(settings, config):
        name = constant_of(given.setting)
        if objection := _objection(given):
            notes.append(f"{given.origin}, but {objection}")
        elif name and value_of(first := found.setdefault(name, given)) != value_of(given):
            notes.append(f"{first.origin} and {given.origin}, but the network has one `{name}`")
    if notes:
        raise refusal(label, notes)
    return found


def refusal(label: str, notes: list[str]) -> Error:
    message = f"{label} is set up in a way that the zoo's network cannot honour"
    return Error(Diagnostic("E_WEIGHTS", message, notes=tuple(notes), helps=(BY_IMPORT,)))


def constant_of(setting: Setting) -> str:
    """Unless it says so, an entry sets the constant that is named as its argument."""
    return setting.constant or (setting.sets[0].rpartition(".")[2] if setting.sets else "")


def value_of(given: Stated) -> object:
    """A table, such as that of the labels, stands for its length."""
    if given.value is ABSENT:
        return None
    value = given.meaning
    if isinstance(value, Mapping):
        return len(value)
    return list(value) if isinstance(value, tuple) else value


def _objection(given: Stated) -> str | None:
    setting, value = given.setting, value_of(given)
    if given.value is ABSENT:
        return None
    if not given.is_allowed:
        return f"the network is for {given.allowed}"
    if setting.means and not isinstance(given.value, list):
        known = listing(map(as_json, setting.means), "or")
        return None if given.is_known else f"the network takes only {known}"
    if not constant_of(setting):
        return None
    items = value if isinstance(value, list) else [value]
    if not all(type(item) in (bool, int, str) or _is_finite(item) for item in items):
        return "that is not a plain value"
    usual = 0 if setting.default is None else setting.default
    kind = "a list" if setting.means or isinstance(usual, tuple) else _KINDS[type(usual)]
    return None if _KINDS[type(value)] == kind else f"it must be {kind}"


def _is_finite(value: object) -> bool:
    return isinstance(value, float) and math.isfinite(value)
