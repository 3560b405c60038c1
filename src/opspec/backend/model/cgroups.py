"""How much more memory the control groups of a Linux process let it take."""

from __future__ import annotations

import math
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath

MEMBERSHIP = Path("/proc/self/cgroup")
MOUNT = Path("/sys/fs/cgroup")
_CACHE_V1 = ("total_active_file", "total_inactive_file")
_CACHE_V2 = ("active_file", "inactive_file", "slab_reclaimable")


def within_limits(ram: float, swap: float) -> float:
    """How much of the machine's free `ram` and `swap` this process may take, in bytes."""
    both = math.inf
    for group in _groups(MOUNT, ""):
        cache = _cache(group, _CACHE_V2)
        ram = min(ram, _room(group, "memory.max", "memory.current", cache))
        swap = min(swap, _room(group, "memory.swap.max", "memory.swap.current", 0))
    for group in _groups(MOUNT / "memory", "memory"):
        cache = _cache(group, _CACHE_V1)
        ram = min(ram, _room(group, "memory.limit_in_bytes", "memory.usage_in_bytes", cache))
        files = "memory.memsw.limit_in_bytes", "memory.memsw.usage_in_bytes"
        both = min(both, _room(group, *files, cache))
    return min(ram + swap, both)


def _groups(mount: Path, controller: str) -> Iterator[Path]:
    """The process's group and its ancestors. A container may see only the last, as its own."""
    for line in _text(MEMBERSHIP).splitlines():
        controllers, _, name = line.partition(":")[2].partition(":")
        own = PurePosixPath(name.lstrip("/"))
        # With `..`, the process is outside all the groups that it can see.
        if controller in controllers.split(",") and ".." not in own.parts:
            yield from (mount / group for group in (own, *own.parents))


def _room(group: Path, limit: str, usage: str, cache: float) -> float:
    """The limit, less what is in use and cannot be given back."""
    held = max(_number(_text(group / usage), 0) - cache, 0)
    return max(_number(_text(group / limit), math.inf) - held, 0)


def _cache(group: Path, keys: tuple[str, ...]) -> float:
    """The bytes that the kernel gives back on demand. Where it does not say, all may be."""
    entries = [line.partition(" ") for line in _text(group / "memory.stat").splitlines()]
    sizes = [_number(size, math.inf) for key, _, size in entries if key in keys]
    return sum(sizes) if sizes else math.inf


def _number(text: str, otherwise: float) -> float:
    return int(text) if text.strip().isdecimal() else otherwise


def _text(path: Path) -> str:
    with suppress(OSError):
        return os.fsdecode(path.read_bytes())
    return ""
