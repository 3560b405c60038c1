"""The figures that an example may state. Working them out needs no torch."""

from __future__ import annotations

from collections.abc import Callable

from opspec.ir.network import ResolvedNetwork
from opspec.symbolic.show import show
from opspec.symbolic.show.meaning import same_meaning

FIGURES: dict[str, Callable[[ResolvedNetwork], object]] = {
    "output": lambda network: show(next(iter(network.output_types.values()))[0]),
    "parameters": lambda network: network.parameters,
    "macs": lambda network: network.macs,
}


def figures(network: ResolvedNetwork) -> dict[str, object]:
    return {key: figure(network) for key, figure in FIGURES.items()}


def agree(expected: object, actual: object) -> bool:
    return same_meaning(str(expected), str(actual))
