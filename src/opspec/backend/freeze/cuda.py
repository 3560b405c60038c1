"""Replays a model's GPU work as one CUDA graph, for inputs of the example's shapes."""

from __future__ import annotations

import threading
import warnings
from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_flatten, tree_unflatten

_WARM_UPS = 3  # libraries allocate and tune in their first calls, which a capture must not hold


def has_hooks(model: nn.Module) -> bool:
    """A replay runs no Python, so it would pass over them."""
    return any(layer._forward_hooks or layer._forward_pre_hooks for layer in model.modules())


def replayed(
    run: Callable[..., object], examples: Sequence[Tensor]
) -> Callable[..., object] | None:
    """`run`, recorded, if it can be. Inputs of other shapes go to `run` itself."""
    slots = [tensor.clone() for tensor in examples]
    shapes, device = [slot.shape for slot in slots], slots[0].device
    with torch.cuda.device(device):
        side = torch.cuda.Stream()  # type: ignore[no-untyped-call]
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):
            for _ in range(_WARM_UPS):
                run(*slots)
            needs_host = _needs_host(run, slots)
        torch.cuda.current_stream().wait_stream(side)
        if needs_host:
            return None
        graph = torch.cuda.CUDAGraph()
        capture = torch.cuda.graph(graph, stream=side, capture_error_mode="thread_local")
        with warnings.catch_warnings(action="ignore"), capture:  # views alone make an empty graph
            results = run(*slots)
    outputs, layout = tree_flatten(results)
    lone, turn = results if isinstance(results, Tensor) else None, threading.Lock()
    last_stream = torch.accelerator.current_stream(device.index)

    def replay(*inputs: Tensor) -> object:
        nonlocal last_stream
        if [tensor.shape for tensor in inputs] != shapes:
            return run(*inputs)
        # Every replay uses the same memory, so callers take turns, and each gets a copy.
        with turn, torch.accelerator.device_index(device.index):
            if (stream := torch.accelerator.current_stream(device.index)) != last_stream:
                stream.wait_stream(last_stream)
                last_stream = stream
            for slot, tensor in zip(slots, inputs, strict=True):
                slot.copy_(tensor)
            graph.replay()
            if lone is not None:
                return lone.clone()
            copies = [item.clone() if isinstance(item, Tensor) else item for item in outputs]
        return tree_unflatten(copies, layout)

    return replay


def _needs_host(run: Callable[..., object], inputs: Sequence[Tensor]) -> bool:
    """Whether `run` waits for the GPU or draws on the CPU.

    This is asked first, because a capture that fails leaves torch unable to draw on the GPU.
    """
    generator, mode = torch.get_rng_state(), torch.cuda.get_sync_debug_mode()
    with warnings.catch_warnings(record=True, action="always") as seen:
        torch.cuda.set_sync_debug_mode("warn")
        try:
            run(*inputs)
        finally:
            torch.cuda.set_sync_debug_mode(mode)
    waits = any("called a synchronizing" in str(warning.message) for warning in seen or ())
    return waits or not generator.equal(torch.get_rng_state())
