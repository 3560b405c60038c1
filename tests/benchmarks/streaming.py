"""How a session's time for each token, and its memory, change as a sequence grows."""

import torch
from results import show_memory, within
from timing import race
from torch.nn.functional import scaled_dot_product_attention as attend

import opspec

LAYERS = """
x[B, T, 256] -> out
for _ in range(8):
    transformer_block(4, causal=True, rope=True, window_size={window})
"""
SHORT, LONG = 256, 8192


def after(model, count):
    session = opspec.stream(model)
    for chunk in torch.randn(1, count, 256).split(SHORT, 1):
        session(chunk, last=True)
    return session


def held(session):
    return sum(tensor.untyped_storage().nbytes() for tensor in session.state.values())


def growth():
    token = torch.randn(1, 1, 256)
    for window in (128, None):
        model = opspec.network(LAYERS.format(window=window))
        early, late = after(model, SHORT), after(model, LONG)
        calls = {"early": lambda s=early: s(token), "late": lambda s=late: s(token)}
        if window is None:  # what a token must do with so long a cache, and nothing else
            keys, query = torch.randn(16, 1, 4, LONG, 64), torch.randn(1, 4, 1, 64)
            calls["reading"] = lambda q=query, k=keys: [attend(q, *pair) for pair in k.split(2)]
        found = race(calls, budget=0.5)
        work = f"A token after {LONG:,}, " + (f"window of {window}" if window else "no window")
        peer = f"after {SHORT}" + ("" if window else ", and reading the cache")
        within(work, found["late"], peer, found["early"] + found.get("reading", 0), 1.2)
        if window:
            within(
                f"State after {LONG:,}, the same", held(late), peer, held(early), 1.2, show_memory
            )
