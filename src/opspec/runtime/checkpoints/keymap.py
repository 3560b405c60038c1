"""Key maps: for each of a model's weights, the stored tensors that it is made from."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any

import torch
from attrs import frozen
from torch import Tensor

from opspec import resources
from opspec.diagnostics import did_you_mean, error, listing, read_text
from opspec.spec.forms import BadKey, Key, ListOf, Record, TableOf, key, keys_of
from opspec.spec.loader import located, parse_toml
from opspec.spec.model import EMPTY, FLAG, TEXT, WHOLE, File

_PLACEHOLDER = re.compile(r"\{([A-Za-z_]\w*)\}", re.ASCII)
_MAX_PLACEHOLDERS = 4


@frozen
class Rule:
    """An entry of `[weights]`: a stored name alone, or a table. Its steps apply in this order."""

    source: tuple[str, ...] = key(ListOf(TEXT), "It is the stored name, or several to join.")
    transpose: bool = key(FLAG, "Swap the two axes of a matrix.", False)
    axis: int = key(WHOLE, "The axis to join or split along.", 0)
    split: tuple[int, ...] = key(ListOf(WHOLE), "How many equal parts, or their proportions.", ())
    part: int | None = key(WHOLE, "The part to take, from 0.", None)
    reshape: bool = key(FLAG, "Give the values the shape of the model's weight.", False)

    @property
    def proportions(self) -> tuple[int, ...]:
        return (1,) * self.split[0] if len(self.split) == 1 else self.split

    def apply(self, stored: list[Tensor], shape: tuple[int, ...]) -> Tensor:
        """Raises `ValueError` if the tensors do not allow a step."""
        pieces = [t.T if self.transpose and t.ndim == 2 else t for t in stored]
        shapes = listing(list(tensor.shape) for tensor in pieces)
        try:
            tensor = torch.cat(pieces, self.axis) if len(pieces) > 1 else pieces[0]
            if self.part is not None:
                unit, rest = divmod(tensor.shape[self.axis], sum(self.proportions))
                if rest:
                    raise IndexError
                start = sum(self.proportions[: self.part])
                tensor = tensor.narrow(self.axis, unit * start, unit * self.proportions[self.part])
        except (IndexError, RuntimeError):
            step = "be split" if len(pieces) == 1 else "be joined"
            raise ValueError(f"{shapes} cannot {step} that way on axis {self.axis}") from None
        fits = self.reshape and tensor.numel() == torch.Size(shape).numel()
        return tensor.reshape(shape) if fits else tensor


@frozen
class KeyMap:
    """A key map file. A name in it also covers every key below that name."""

    checkpoint: str = key(TEXT, "The checkpoint that it was written for.", "")
    prefixes: tuple[str, ...] = key(ListOf(TEXT), "Dropped from the start of stored keys.", ())
    suffixes: Mapping[str, str] = key(TableOf(TEXT), "Replaced at the end of stored keys.", EMPTY)
    ignore: tuple[str, ...] = key(ListOf(TEXT), "Stored names that the model has no use for.", ())
    weights: Mapping[str, Rule] = key(
        TableOf(Record(Rule, "source")), "The rules, by the model's names.", EMPTY
    )

    def normal(self, stored: str) -> str:
        """A stored key as the rules spell it."""
        prefix = next((p for p in self.prefixes if stored.startswith(p)), "")
        name = stored.removeprefix(prefix)
        old = next((suffix for suffix in self.suffixes if name.endswith(suffix)), None)
        return name if old is None else name.removesuffix(old) + self.suffixes[old]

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
    return _PLACEHOLDER.sub(lambda found: match[found[1]], template)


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


def read_keymap(given: Any) -> KeyMap:
    """From a shipped key map's name, a TOML file, or a dict: the whole file, or its `weights`."""
    if isinstance(given, Mapping):
        whole = isinstance(given.get("weights"), Mapping) or given.keys() <= keys_of(KeyMap).keys()
        try:
            return _checked(_as_toml(given if whole else {"weights": given}, ()))
        except BadKey as problem:
            message = f"in the key map, `{'.'.join(map(str, problem.key))}` {problem}"
            raise error("E_WEIGHTS", message, None, *problem.helps) from None
    path = _path_of(given)
    file = File(path, read_text(path, "E_WEIGHTS"))
    try:
        return _checked(parse_toml(file, "E_WEIGHTS"))
    except BadKey as problem:
        problem.code = "E_WEIGHTS"
        raise located(problem, [file]) from None


def _path_of(given: Any) -> Path:
    if not isinstance(given, str | os.PathLike):
        message = f"a key map is a name, a file or a dict, not {type(given).__name__}"
        raise error("E_ARGUMENT", message)
    if not (isinstance(given, str) and given.isidentifier()):
        return Path(given)
    if given not in shipped():
        helps = did_you_mean(given, shipped()) or (f"there are {listing(shipped())}",)
        raise error("E_NAME", f"opspec ships no key map named `{given}`", None, *helps)
    return shipped()[given]


def _as_toml(value: Any, where: Key) -> Any:
    if len(where) > 4:
        raise BadKey(where, "is nested too deeply")
    if isinstance(value, Mapping):
        return {str(name): _as_toml(item, (*where, str(name))) for name, item in value.items()}
    return list(value) if isinstance(value, tuple) else value


def _checked(table: dict[str, Any]) -> KeyMap:
    keymap: KeyMap = Record(KeyMap).read(table, ())
    for pattern in keymap.ignore:
        _check_pattern(pattern, ("ignore",))
    for pattern, rule in keymap.weights.items():
        where = "weights", pattern
        known = _check_pattern(pattern, where)
        if not rule.source:
            raise BadKey(where, "names no stored tensor")
        for name in [name for text in rule.source for name in _PLACEHOLDER.findall(text)]:
            if name not in known:
                raise BadKey(where, f"uses `{{{name}}}`, which the model's name does not set")
        if abs(rule.axis) > 64:
            raise BadKey(where, "has an `axis` that no tensor has")
        if bool(rule.split) != (rule.part is not None):
            raise BadKey(where, "needs both `split` and `part`, or neither")
        if not all(0 < share <= 2**20 for share in rule.split):
            raise BadKey(where, f"has a `split` that is not between 1 and {2**20}")
        if rule.part is not None and not 0 <= rule.part < len(rule.proportions):
            raise BadKey(where, f"needs a `part` from 0 to {len(rule.proportions) - 1}")
    return keymap


def _check_pattern(pattern: str, where: Key) -> list[str]:
    names = _PLACEHOLDER.findall(pattern)
    if len(set(names)) < len(names) or len(names) > _MAX_PLACEHOLDERS:
        raise BadKey(where, f"may hold up to {_MAX_PLACEHOLDERS} placeholders, each once")
    return names
