"""The keywords that every call takes: `name=`, `init=`, `trainable=` and `tie=`."""

from __future__ import annotations

import ast
import keyword
from typing import Any

from opspec.base.diagnostics import did_you_mean, listing
from opspec.frontend.graph import Initializer, Options
from opspec.frontend.values import TextError
from opspec.spec.format.arguments import brief

_KAIMING = {"a": 0.0, "mode": "fan_in", "nonlinearity": "leaky_relu"}
_TRUNCATED = ("trunc_normal_", {"mean": 0.0, "std": 1.0, "a": -2.0, "b": 2.0})
# Each initialiser's function in torch.nn.init, and its arguments in order with their defaults.
INITIALIZERS: dict[str, tuple[str, dict[str, Any]]] = {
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


def initializer(node: ast.AST, name: str, values: list[Any], named: dict[str, Any]) -> Initializer:
    function, defaults = INITIALIZERS[name]
    if len(values) > len(defaults):
        raise TextError("E_ARGUMENT", node, f"{name} takes {listing(defaults) or 'no arguments'}")
    given = defaults | dict(zip(defaults, values, strict=False)) | named
    for key, value in given.items():
        if key not in defaults:
            helps = did_you_mean(key, defaults) or (f"it takes {listing(defaults) or 'none'}",)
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
    if "b" in given and given["a"] >= given["b"]:
        raise TextError("E_ARGUMENT", node, f"{name}: `a` must be less than `b`")
    return Initializer(function, tuple(given.items()))


def node_name(node: ast.AST, value: Any) -> str:
    if not isinstance(value, str) or not value.isidentifier() or len(value) > 100:
        message = f"`name` must be a word of letters, digits and `_`, not {brief(value)}"
        raise TextError("E_ARGUMENT", node, message)
    if value in TAKEN_NAMES or value.startswith(("_", "register_")) or keyword.iskeyword(value):
        raise TextError(
            "E_NAME", node, f"`{value}` is reserved in a torch module", "pick another name"
        )
    return value


def weight_options(node: ast.AST, given: dict[str, Any]) -> Options | None:
    def table(option: str, wanted: str, accepts: Any) -> dict[str, Any]:
        value = given.get(option, {})
        entries = value if isinstance(value, dict) else {"*": value}
        if (option == "tie" and entries is not value) or not all(map(accepts, entries.values())):
            raise TextError("E_ARGUMENT", node, f"`{option}` must be {wanted}")
        return entries

    init = table(
        "init",
        'a number, an initialiser or a dict of them, as in {"weight": normal(std=0.02), "bias": 0}',
        lambda value: isinstance(value, Initializer) or _is_number(value),
    )
    trainable = table(
        "trainable",
        'True, False or a dict of them, as in {"bias": False}',
        lambda value: isinstance(value, bool),
    )
    tie = table("tie", 'a dict such as {"weight": "table.weight"}', lambda v: isinstance(v, str))
    init = {
        key: Initializer("constant_", (("val", value),)) if _is_number(value) else value
        for key, value in init.items()
    }
    return Options(init, trainable, tie) if init or trainable or tie else None


def _is_number(value: Any) -> bool:
    return type(value) in (int, float) and abs(value) < 1e38
