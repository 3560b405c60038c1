"""Watches and puts back the random generators that a model on some device can draw from."""

from __future__ import annotations

from contextlib import AbstractContextManager

import torch


def same_draws(device: torch.device) -> AbstractContextManager[None]:
    """Puts the generators back afterwards, so that every run draws the same random numbers."""
    return torch.random.fork_rng([device] if device.type == "cuda" else [])


def generators(device: torch.device) -> list[bytes]:
    """Their states, which change with every draw."""
    on_gpu = [torch.cuda.get_rng_state(device)] if device.type == "cuda" else []
    return [state.numpy().tobytes() for state in (torch.get_rng_state(), *on_gpu)]
