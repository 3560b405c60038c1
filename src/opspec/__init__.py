"""Neural-network operations as TOML specs, with shape inference in both directions."""

from importlib import import_module

TYPE_CHECKING = False  # importing `typing` for it would double the cost of this module
if TYPE_CHECKING:
    from opspec.api import (
        analyze,
        diff,
        export_onnx,
        export_python,
        freeze,
        from_pretrained,
        from_torch,
        generate,
        generate_tokens,
        load,
        load_weights,
        network,
        plan_from_json,
        resolve,
        save,
        stream,
        zoo,
    )
    from opspec.base.diagnostics import Diagnostic, Error
    from opspec.plan.plan import Plan
    from opspec.spec.registry import Registry

__all__ = [
    "Diagnostic",
    "Error",
    "Plan",
    "Registry",
    "analyze",
    "diff",
    "export_onnx",
    "export_python",
    "freeze",
    "from_pretrained",
    "from_torch",
    "generate",
    "generate_tokens",
    "load",
    "load_weights",
    "network",
    "plan_from_json",
    "resolve",
    "save",
    "stream",
    "zoo",
]
_HOMES = {
    "Diagnostic": "base.diagnostics",
    "Error": "base.diagnostics",
    "Plan": "plan.plan",
    "Registry": "spec.registry",
}


def __getattr__(name: str) -> object:
    # Loaded on first use: pytest imports this package in every project that has it installed.
    if name not in __all__:
        raise AttributeError(f"module 'opspec' has no attribute {name!r}")
    from opspec.base.collector import collector_paused

    with collector_paused():
        home = import_module(f"opspec.{_HOMES.get(name, 'api')}")
    value = globals()[name] = getattr(home, name)
    return value


def __dir__() -> list[str]:
    return __all__
