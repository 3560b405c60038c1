"""The memory guard, on made-up control groups."""

from types import SimpleNamespace

import psutil
import pytest
import torch

import opspec
from opspec.backend.model import capacity, cgroups

CPU = torch.device("cpu")
V2 = {"a/memory.max": 500, "a/memory.current": 400, "a/memory.stat": "anon 1\ninactive_file 0"}
V1 = {
    "memory/a/memory.limit_in_bytes": 500,
    "memory/a/memory.usage_in_bytes": 400,
    "memory/a/memory.stat": "inactive_file 1\ntotal_inactive_file 30\ntotal_active_file 20",
}
CACHE = "file 390\nshmem 90\nactive_file 100\ninactive_file 200\nslab_reclaimable 5"


@pytest.fixture
def machine(tmp_path, monkeypatch):
    def make(membership, files, ram=1000, swap=0):
        for name, text in {"own": membership, **files}.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{text}\n")
        monkeypatch.setattr(cgroups, "MEMBERSHIP", tmp_path / "own")
        monkeypatch.setattr(cgroups, "MOUNT", tmp_path)
        monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(available=ram))
        monkeypatch.setattr(psutil, "swap_memory", lambda: SimpleNamespace(free=swap))

    return make


@pytest.mark.parametrize(
    ("membership", "files", "swap", "free"),
    [
        ("0::/a", V2, 0, 100),
        ("0::/a/b", V2 | {"a/b/memory.max": "max"}, 0, 100),
        ("0::/a/b", V2 | {"a/b/memory.max": 60}, 0, 60),
        ("0::/other", V2, 0, 1000),
        ("0::/../a", {"memory.max": 5}, 0, 1000),
        ("0::/", {"memory.max": 300}, 0, 300),
        ("0::/a", V2 | {"a/memory.stat": CACHE}, 0, 405),
        ("0::/a", V2 | {"a/memory.stat": ""}, 0, 500),
        ("0::/a", V2 | {"a/memory.current": 600}, 0, 0),
        ("0::/a", V2 | {"a/memory.max": "soon"}, 0, 1000),
        ("0::/a", V2, 70, 170),
        ("0::/a", V2 | {"a/memory.swap.max": 50, "a/memory.swap.current": 20}, 70, 170 - 40),
        ("4:cpu,memory:/a/b\n0::/", V1, 0, 150),
        ("4:cpu:/a", V1, 0, 1000),
        ("4:memory:/docker/1f", {"memory/memory.limit_in_bytes": 300}, 0, 300),
        ("4:memory:/a", V1, 70, 220),
        ("4:memory:/a", V1 | {"memory/a/memory.memsw.limit_in_bytes": 160}, 70, 160),
        ("nonsense", {}, 70, 1070),
    ],
)
def test_free_memory_is_what_could_be_taken(machine, membership, files, swap, free):
    machine(membership, files, swap=swap)
    assert capacity.free_bytes(CPU) == free


@pytest.mark.parametrize(("function", "free"), [("swap_memory", 1000), ("virtual_memory", None)])
def test_a_figure_that_cannot_be_read_is_left_out(machine, monkeypatch, function, free):
    machine("", {})
    monkeypatch.setattr(psutil, function, lambda: {}["SwapFree"])
    assert capacity.free_bytes(CPU) == free


def test_a_model_past_a_containers_room_is_refused(machine, fails):
    machine("0::/a", V2 | {"a/memory.max": 10**9, "a/memory.current": 9 * 10**8}, ram=10**10)
    assert "95.4 MiB free" in fails("E_LIMIT", opspec.network, "x[B, 8192] -> out\nlinear(8192)")
