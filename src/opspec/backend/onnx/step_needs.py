"""What an exported step needs of its inputs: each need's text, and its Python on `port0`, ..."""

from __future__ import annotations

from collections.abc import Sequence

from opspec.backend.model.refusal import is_known
from opspec.ir.nodes import PlainShape
from opspec.ir.stream.schedule import Role, Schedule
from opspec.symbolic.show import as_python, show

Port = tuple[str, PlainShape]


def size_needs(schedule: Schedule, ports: Sequence[Port]) -> dict[str, str]:
    """Those that leave time alone, and that two axes of one name are equal."""
    sizes, needs = _sizes(schedule, ports), {}
    for index, (name, shape) in enumerate(ports):
        for axis, size in enumerate(shape if name in schedule.flat.inputs else ()):
            if size in sizes and (own := f"port{index}[{axis}]") != sizes[str(size)]:
                needs[f"{name}.shape[{axis}] == {size}"] = f"{own} == {sizes[str(size)]}"
    del sizes[schedule.along]
    return needs | _conditions(schedule, sizes)


def step_needs(schedule: Schedule, ports: Sequence[Port]) -> dict[str, str]:
    """With the network's conditions on the length so far, which a session would hold to."""
    sizes, along, needs = _sizes(schedule, ports), schedule.along, size_needs(schedule, ports)
    if (key := (Role.POSITION, schedule.length)) not in schedule.slots:
        return needs
    done = f"port{len(schedule.chunks) + list(schedule.slots).index(key)}"
    before, after = sizes | {along: done}, sizes | {along: f"({done} + {sizes[along]})"}
    for length in sorted(schedule.may_be_empty, key=show):
        earlier = f"(max({as_python(length, before)}, 0) if {done} >= 1 else 0)"
        needs[f"a chunk that adds to {show(length)}"] = (
            f"{as_python(length, after)} >= {earlier} + 1"
        )
    return needs | _conditions(schedule, after)


def _sizes(schedule: Schedule, ports: Sequence[Port]) -> dict[str, str]:
    sizes: dict[str, str] = {}
    for index, (_, shape) in enumerate(ports):
        for axis, size in enumerate(shape):
            if size in schedule.network.sizes:
                sizes.setdefault(str(size), f"port{index}[{axis}]")
    return sizes


def _conditions(schedule: Schedule, sizes: dict[str, str]) -> dict[str, str]:
    entries, names = schedule.network.requirements, dict.fromkeys(sizes, 1)
    return {str(e): as_python(e.condition, sizes) for e in entries if is_known(e.condition, names)}
