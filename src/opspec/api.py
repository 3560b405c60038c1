"""The functions that users call. Torch is imported only by those that need a model."""

from __future__ import annotations

import os
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from opspec import resources
from opspec.diagnostics import did_you_mean, error, listing
from opspec.plan.plan import Plan, Runtime
from opspec.plan.request import make_request, read_source
from opspec.spec.registry import Registry, builtin_registry

if TYPE_CHECKING:
    import torch


def torch_runtime() -> Runtime:
    from opspec.runtime import build

    return build


def resolve(
    source: str | os.PathLike[str],
    *,
    input_shape: Any = None,
    output_shape: Any = None,
    shape: str | None = None,
    input_dtype: Any = None,
    dtype: Any = "float32",
    constants: Mapping[str, Any] | None = None,
    registry: Registry | None = None,
) -> Plan:
    """Work out every size of a network, given as text or as a `Path`.

    `input_shape` and `output_shape` are tuples, or dicts of them by name, in which a string is a
    run-time size and `None` a size to infer. They override the contract line, as does `shape`,
    which is a contract or its left side as text. `constants` override the network's own.
    Raises `opspec.Error` with every mistake found.
    """
    text = read_source(source)
    request = make_request(text, shape, input_shape, output_shape, input_dtype, dtype, constants)
    return Plan(request, builtin_registry() if registry is None else registry, torch_runtime, text)


def network(
    source: str | os.PathLike[str], *, device: Any = None, seed: int | None = None, **options: Any
) -> torch.nn.Module:
    """Resolve a network and build it. `options` are those of `resolve`."""
    return resolve(source, **options).build(device=device, seed=seed)


def zoo_names() -> list[str]:
    return sorted(path.stem for path in resources.NETWORKS.glob("*.opnet"))


def zoo(name: str) -> Path:
    """The path of a network that ships with opspec."""
    names = zoo_names()
    if name not in names:
        helps = did_you_mean(str(name), names) or (f"it has {listing(names)}",)
        raise error("E_NAME", f"the zoo has no network `{name}`", None, *helps)
    return resources.NETWORKS / f"{name}.opnet"
