"""Key maps: for each of a model's weights, the stored tensors that it is made from."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any, TypeVar

from attrs import AttrsInstance, evolve, frozen

from opspec.base import resources
from opspec.base.diagnostics import did_you_mean, error, listing, read_text
from opspec.spec.format.files import File
from opspec.spec.format.forms import (
    Form,
    Key,
    ListOf,
    Record,
    Scalar,
    TableError,
    TableOf,
    key,
    keys_of,
)
from opspec.spec.format.loader import located, parse_toml
from opspec.spec.format.model.values import EMPTY, FLAG, TEXT, WHOLE

_PLACEHOLDER = re.compile(r"\{([A-Za-z_]\w*)\}", re.ASCII)
# Where a placeholder is used, a number may be added to it or taken from it.
_USE = re.compile(r"\{([A-Za-z_]\w*)([+-]\d{1,9})?\}", re.ASCII)
_MAX_PLACEHOLDERS = 4
_VALUE = Scalar(str, int, float, bool)
_Entry = TypeVar("_Entry")
_Record = TypeVar("_Record", bound=AttrsInstance)


@frozen
class Rule:
    """An entry of `[weights]`: a stored name alone, or a table. Its steps apply in this order."""

    source: tuple[str, ...] = key(ListOf(TEXT), "It is the stored name, or several to join.")
    transpose: bool = key(FLAG, "Swap the two axes of a matrix.", False)
    rearrange: str = key(TEXT, "An einops pattern that reorders each stored tensor.", "")
    sizes: Mapping[str, int] = key(TableOf(WHOLE), "The sizes of the pattern's axes.", EMPTY)
    flip: tuple[int, ...] = key(ListOf(WHOLE), "The axes to reverse.", ())
    axis: int = key(WHOLE, "The axis to join or split along.", 0)
    split: tuple[int, ...] = key(ListOf(WHOLE), "How many equal parts, or their proportions.", ())
    part: tuple[int, ...] = key(ListOf(WHOLE), "The part to take, from 0, or several.", ())
    reshape: bool = key(FLAG, "Give the values the shape of the model's weight.", False)

    @property
    def proportions(self) -> tuple[int, ...]:
        return (1,) * self.split[0] if len(self.split) == 1 else self.split


@frozen
class Setting:
    """An entry of `[config]`: a value of config.json that changes the result but not a shape."""

    sets: tuple[str, ...] = key(ListOf(TEXT), "Each `layer.argument` that must equal it.", ())
    keys: tuple[str, ...] = key(ListOf(TEXT), "Its spellings, if not the entry's name.", ())
    default: object = key(Form(), "Its value in a config that leaves it out.", None)
    null: object = key(Form(), "Its value where it is null, if not the default.", None)
    means: Mapping[str, object] = key(TableOf(Form()), "The argument for each value.", EMPTY)
    only: tuple[object, ...] | None = key(ListOf(_VALUE), "The values that are allowed.", None)
    when: Mapping[str, tuple[object, ...]] = key(
        TableOf(ListOf(_VALUE)), "The values of other entries under which it counts.", EMPTY
    )
    constant: str = key(TEXT, "The network's constant for it, if not named as the argument.", "")


@frozen
class KeyMap:
    """A key map file. A name in it also covers every key below that name."""

    checkpoint: str = key(TEXT, "The checkpoint that it was written for.", "")
    extends: str = key(TEXT, "A shipped key map that this one adds to and overrides.", "")
    prefixes: tuple[str, ...] = key(ListOf(TEXT), "Dropped from the start of stored keys.", ())
    suffixes: Mapping[str, str] = key(TableOf(TEXT), "Replaced at the end of stored keys.", EMPTY)
    renames: Mapping[str, str] = key(TableOf(TEXT), "Other spellings of stored names.", EMPTY)
    ignore: tuple[str, ...] = key(ListOf(TEXT), "Stored names that the model has no use for.", ())
    constants: str = key(
        TEXT, "A safetensors file beside this one, with tensors that checkpoints do not store.", ""
    )
    weights: Mapping[str, Rule] = key(
        TableOf(Record(Rule, "source")), "The rules, by the model's names.", EMPTY
    )
    config: Mapping[str, Setting] = key(
        TableOf(Record(Setting, "sets")), "The values of config.json that it relies on.", EMPTY
    )

    def normal(self, stored: str) -> str:
        """A stored key as the rules spell it."""
        prefix = next((p for p in self.prefixes if stored.startswith(p)), "")
        name = stored.removeprefix(prefix)
        old = next((suffix for suffix in self.suffixes if name.endswith(suffix)), None)
        if old is not None:
            name = name.removesuffix(old) + self.suffixes[old]
        for pattern, usual in self.renames.items():
            if match := matcher(pattern).fullmatch(name):
                return f"{_filled(usual, match)}{match.groups()[-1]}"
        return name

    def ignores(self, stored: str) -> bool:
        return any(matcher(pattern).fullmatch(stored) for pattern in self.ignore)

    def rule_for(self, name: str) -> tuple[Rule, list[str]]:
        """The first rule that covers a key of the model, and the stored keys that it reads."""
        for pattern, rule in self.weights.items():
            if match := matcher(pattern).fullmatch(name):
                below = match.groups()[-1]
                return rule, [_filled(source, match) + below for source in rule.source]
        return Rule(source=(name,)), [name]


def _filled(template: str, match: re.Match[str]) -> str:
    def value(use: re.Match[str]) -> str:
        text, shift = match[use[1]], use[2]
        if not shift:
            return text
        # Text that is no number keeps the sum, so that the missing key shows it.
        return str(int(text) + int(shift)) if text.isdecimal() else text + shift

    return _USE.sub(value, template)


@lru_cache(maxsize=4096)
def matcher(pattern: str) -> re.Pattern[str]:
    """`{name}` stands for any text without a dot. The last group is what lies below the name."""
    parts = _PLACEHOLDER.split(pattern)
    regex = "".join(
        f"(?P<{part}>[^.]{{1,100}}?)" if index % 2 else re.escape(part)
        for index, part in enumerate(parts)
    )
    return re.compile(rf"{regex}((?:\..*)?)")


def shipped() -> dict[str, Path]:
    return {path.stem: path for path in sorted(resources.KEYMAPS.glob("*.toml"))}


def is_shipped(given: object) -> bool:
    return isinstance(given, str) and given in shipped()


def read_keymap(given: object) -> KeyMap:
    """From a shipped key map's name, a TOML file, or a dict: the whole file, or its `weights`."""
    if isinstance(given, Mapping):
        whole = isinstance(given.get("weights"), Mapping) or given.keys() <= keys_of(KeyMap).keys()
        try:
            return _checked(_as_toml(given if whole else {"weights": given}, ()))
        except TableError as caught:
            message = f"in the key map, `{'.'.join(map(str, caught.key))}` {caught}"
            raise error("E_WEIGHTS", message, None, *caught.helps) from None
    path = _path_of(given)
    file = File(path, read_text(path, "E_WEIGHTS"))
    try:
        keymap = _checked(parse_toml(file, "E_WEIGHTS"))
        if Path(keymap.constants).name != keymap.constants:
            raise TableError(("constants",), "must be the name of a file in the key map's folder")
    except TableError as caught:
        caught.code = "E_WEIGHTS"
        raise located(caught, [file]) from None
    return evolve(keymap, constants=keymap.constants and str(path.parent / keymap.constants))


def _path_of(given: object) -> Path:
    if not isinstance(given, str | os.PathLike):
        message = f"a key map is a name, a file or a dict, not {type(given).__name__}"
        raise error("E_ARGUMENT", message)
    if not (isinstance(given, str) and given.isidentifier()):
        return Path(given)
    if given not in shipped():
        helps = did_you_mean(given, shipped()) or (f"there are {listing(shipped())}",)
        raise error("E_NAME", f"opspec ships no key map named `{given}`", None, *helps)
    return shipped()[given]


def _as_toml(value: object, where: Key) -> Any:
    if len(where) > 4:
        raise TableError(where, "is nested too deeply")
    if isinstance(value, Mapping):
        return {str(name): _as_toml(item, (*where, str(name))) for name, item in value.items()}
    return list(value) if isinstance(value, tuple) else value


def _checked(table: dict[str, object]) -> KeyMap:
    keymap: KeyMap = Record(KeyMap).read(table, ())
    if "extends" in table:
        keymap = _extended(keymap, table.keys())
    for pattern in keymap.ignore:
        _check_pattern(pattern, ("ignore",))
    for pattern, usual in keymap.renames.items():
        _check_placeholders(pattern, (usual,), ("renames", pattern))
    for pattern, rule in keymap.weights.items():
        _check_placeholders(pattern, rule.source, ("weights", pattern))
        _check_rule(rule, ("weights", pattern))
    for name, setting in keymap.config.items():
        _check_setting(setting, keymap, ("config", name))
    return keymap


def _extended(own: KeyMap, given: Iterable[str]) -> KeyMap:
    if not is_shipped(own.extends):
        helps = did_you_mean(own.extends, shipped()) or (f"there are {listing(shipped())}",)
        raise TableError(("extends",), "is not a key map that opspec ships", *helps)
    return overriding(read_keymap(own.extends), own, given)


def overriding(parent: _Record, own: _Record, given: Iterable[str]) -> _Record:
    """`parent`, with the `given` keys from `own`. In a table, its own entries come first."""
    changes = {name: getattr(own, name) for name in given}
    for name, value in changes.items():
        if isinstance(value, Mapping):
            changes[name] = before(value, getattr(parent, name))
    return evolve(parent, **changes)  # type: ignore[misc]  # mypy wants one attrs class


def before(own: Mapping[str, _Entry], inherited: Mapping[str, _Entry]) -> dict[str, _Entry]:
    """Both tables' entries, with `own` first and in place of any of the same name."""
    return {**own, **{name: entry for name, entry in inherited.items() if name not in own}}


def _check_rule(rule: Rule, where: Key) -> None:
    if not rule.source:
        raise TableError(where, "names no stored tensor")
    if any(abs(axis) > 64 for axis in (rule.axis, *rule.flip)):
        raise TableError(where, "has an `axis` that no tensor has")
    if bool(rule.split) != bool(rule.part):
        raise TableError(where, "needs both `split` and `part`, or neither")
    if not all(0 < share <= 2**20 for share in rule.split):
        raise TableError(where, f"has a `split` that is not between 1 and {2**20}")
    if not all(0 <= part < len(rule.proportions) for part in rule.part):
        raise TableError(where, f"needs a `part` from 0 to {len(rule.proportions) - 1}")
    if (rule.rearrange or rule.sizes) and rule.rearrange.count("->") != 1:
        raise TableError(where, 'needs a pattern such as rearrange = "h w i o -> o i h w"')
    if not all(0 < size <= 2**31 for size in rule.sizes.values()):
        raise TableError(where, f"has `sizes` that are not between 1 and {2**31}")


def _check_setting(setting: Setting, keymap: KeyMap, where: Key) -> None:
    for target in setting.sets:
        _check_pattern(target, where)
    if unknown := sorted(setting.when.keys() - keymap.config.keys()):
        helps = did_you_mean(unknown[0], keymap.config)
        raise TableError(where, f"depends on `{unknown[0]}`, which `[config]` lacks", *helps)
    is_condition = any(where[-1] in other.when for other in keymap.config.values())
    if not (setting.sets or setting.only is not None or is_condition):
        raise TableError(where, "compares nothing", "give it `sets` or `only`")


def _check_placeholders(pattern: str, templates: tuple[str, ...], where: Key) -> None:
    known = _check_pattern(pattern, where)
    used = [name for text in templates for name, _ in _USE.findall(text)]
    if unset := [name for name in used if name not in known]:
        raise TableError(where, f"uses `{{{unset[0]}}}`, which the name on its left does not set")


def _check_pattern(pattern: str, where: Key) -> list[str]:
    names = _PLACEHOLDER.findall(pattern)
    if len(_USE.findall(pattern)) > len(names):
        fix = 'shift it on the right, as in `"stage{i}" = "layer{i+1}"`'
        raise TableError(where, "cannot add to a placeholder where it is set", fix)
    if len(set(names)) < len(names) or len(names) > _MAX_PLACEHOLDERS:
        raise TableError(where, f"may hold up to {_MAX_PLACEHOLDERS} placeholders, each once")
    return names
