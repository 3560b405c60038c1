"""Replays a model's GPU work as one CUDA graph, for inputs of the example's shapes."""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

_WARM_UPS = 3  # libraries allocate and tune in their first calls, which a capture must not hold


def replayed(run: Callable[..., Any], examples: Sequence[Tensor]) -> Callable[..., Any]:
    """`run`, recorded. Inputs of other shapes go to `run` itself."""
    slots = [tensor.clone() for tensor in examples]
    shapes, device = [slot.shape for slot in slots], slots[0].device
    with torch.cuda.device(device):
        side = torch.cuda.Stream()  # type: ignore[no-untyped-call]
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):
            for _ in range(_WARM_UPS):
                run(*slots)
        torch.cuda.current_stream().wait_stream(side)
        graph, done = torch.cuda.CUDAGraph(), torch.cuda.Event()  # type: ignore[no-untyped-call]
        with torch.cuda.graph(graph):
            results = run(*slots)
    turn = threading.Lock()

    def replay(*inputs: Tensor) -> Any:
        if [tensor.shape for tensor in inputs] != shapes:
            return run(*inputs)
        # Every replay uses the same memory, so callers take turns, and each gets a copy.
        with turn, torch.cuda.device(device):
            done.wait()
            for slot, tensor in zip(slots, inputs, strict=True):
                slot.copy_(tensor)
            graph.replay()
            copies = tree_map_only(Tensor, Tensor.clone, results)
            done.record()
        return copies

    return replay
