"""The keywords that every call takes: `name=`, `init=`, `trainable=` and `tie=`."""

from __future__ import annotations

import ast
import keyword
from collections.abc import Callable, Mapping
from types import MappingProxyType
from typing import TypeGuard, TypeVar

from attrs import frozen

from opspec.base.diagnostics import did_you_mean, listing
from opspec.frontend.values import TextError
from opspec.spec.format.arguments import brief

_T = TypeVar("_T")
_KAIMING: dict[str, object] = {"a": 0.0, "mode": "fan_in", "nonlinearity": "leaky_relu"}
_TRUNCATED: tuple[str, dict[str, object]] = (
    "trunc_normal_",
    {"mean": 0.0, "std": 1.0, "a": -2.0, "b": 2.0},
)
# Each initialiser's function in torch.nn.init, and its arguments in order with their defaults.
INITIALIZERS: dict[str, tuple[str, dict[str, object]]] = {
    "zeros": ("zeros_", {}),
    "ones": ("ones_", {}),
    "eye": ("eye_", {}),
    "dirac": ("dirac_", {}),
    "normal": ("normal_", {"mean": 0.0, "std": 1.0}),
    "uniform": ("uniform_", {"a": 0.0, "b": 1.0}),
    "trunc_normal": _TRUNCATED,
    "truncated_normal": _TRUNCATED,
    "orthogonal": ("orthogonal_", {"gain": 1.0}),
    "xavier_normal": ("xavier_normal_", {"gain": 1.0}),
    "xavier_uniform": ("xavier_uniform_", {"gain": 1.0}),
    "kaiming_normal": ("kaiming_normal_", _KAIMING),
    "kaiming_uniform": ("kaiming_uniform_", _KAIMING),
}
NOT_RANDOM = ("constant_", "zeros_", "ones_", "eye_", "dirac_")
NEEDS_MATRIX = ("eye_", "dirac_", "orthogonal_", "xavier_", "kaiming_")
# torch.nn.init's own words for these arguments.
_NONLINEARITIES = "linear conv1d conv2d conv3d sigmoid tanh relu leaky_relu selu"
_WORDS = {"mode": ["fan_in", "fan_out"], "nonlinearity": _NONLINEARITIES.split()}
# Attributes of a built model, which a submodule of the same name would hide.
_MODULE_ATTRIBUTES = """
    T_destination add_module apply bfloat16 buffers call_super_init children compile compute cpu
    cuda double dump_patches eval extra_repr float forward get_buffer get_extra_state get_parameter
    get_submodule half ipu load_state_dict modules mtia named_buffers named_children named_modules
    named_parameters parameters plan requires_grad_ reset_parameters set_extra_state set_submodule
    share_memory state_dict to to_empty train training type xpu zero_grad
    checkpoint_blocks dynamic_shapes named_blocks
"""
TAKEN_NAMES = frozenset(_MODULE_ATTRIBUTES.split())


@frozen
class Initializer:
    """One of torch's initialisers, by its name in `torch.nn.init`."""

    function: str
    arguments: tuple[tuple[str, object], ...]

    def __repr__(self) -> str:
        return "an initialiser"


@frozen
class Options:
    """What a call says about its weights. Keys are weights' names, prefixes or globs."""

    init: MappingProxyType[str, Initializer]
    trainable: MappingProxyType[str, bool]
    tie: MappingProxyType[str, str]


def initializer(
    node: ast.AST, name: str, values: list[object], named: dict[str, object]
) -> Initializer:
    function, defaults = INITIALIZERS[name]
    if len(values) > len(defaults):
        raise TextError("E_ARGUMENT", node, f"{name} takes {listing(defaults) or 'no arguments'}")
    given = defaults | dict(zip(defaults, values, strict=False)) | named
    for key, value in given.items():
        if key not in defaults:
            helps = did_you_mean(key, defaults, f"it takes {listing(defaults) or 'none'}")
            raise TextError("E_ARGUMENT", node, f"{name} has no argument `{key}`", *helps)
        if key in _WORDS:
            wanted, fits = listing(map(repr, _WORDS[key]), "or"), value in _WORDS[key]
        elif key in ("std", "gain"):
            wanted, fits = "a positive number", _is_number(value) and value > 0
        else:
            wanted, fits = "a number", _is_number(value)
        if not fits:
            raise TextError(
                "E_ARGUMENT", node, f"{name}: `{key}` must be {wanted}, not {brief(value)}"
            )
    low, high = given.get("a"), given.get("b")
    if _is_number(low) and _is_number(high) and low >= high:
        raise TextError("E_ARGUMENT", node, f"{name}: `a` must be less than `b`")
    return Initializer(function, tuple(given.items()))


def node_name(node: ast.AST, value: object) -> str:
    if not isinstance(value, str) or not value.isidentifier() or len(value) > 100:
        message = f"`name` must be a word of letters, digits and `_`, not {brief(value)}"
        raise TextError("E_ARGUMENT", node, message)
    if value in TAKEN_NAMES or value.startswith(("_", "register_")) or keyword.iskeyword(value):
        raise TextError(
            "E_NAME", node, f"`{value}` is reserved in a torch module", "pick another name"
        )
    return value


def weight_options(node: ast.AST, given: Mapping[str, object]) -> Options | None:
    def table(option: str, wanted: str, read: Callable[[object], _T | None]) -> dict[str, _T]:
        value = given.get(option, {})
        entries = value if isinstance(value, dict) else {"*": value}
        found = {key: item for key, entry in entries.items() if (item := read(entry)) is not None}
        if len(found) < len(entries) or (option == "tie" and entries is not value):
            raise TextError("E_ARGUMENT", node, f"`{option}` must be {wanted}")
        return found

    example = '{"weight": normal(std=0.02), "bias": 0}'
    init = table("init", f"a number, an initialiser or a dict of them, as in {example}", _as_init)
    trainable = table(
        "trainable",
        'True, False or a dict of them, as in {"bias": False}',
        lambda value: value if isinstance(value, bool) else None,
    )
    tie = table(
        "tie",
        'the name of an earlier node, or a dict such as {"weight": "table.weight"}',
        lambda value: value if isinstance(value, str) else None,
    )
    if not (init or trainable or tie):
        return None
    return Options(MappingProxyType(init), MappingProxyType(trainable), MappingProxyType(tie))


def _as_init(value: object) -> Initializer | None:
    if _is_number(value):
        return Initializer("constant_", (("val", value),))
    return value if isinstance(value, Initializer) else None


def _is_number(value: object) -> TypeGuard[float]:
    return isinstance(value, int | float) and not isinstance(value, bool) and abs(value) < 1e38
