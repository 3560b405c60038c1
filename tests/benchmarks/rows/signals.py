"""Signals and research layers."""

# ruff: noqa: E501  # one row a line

import torch
from row_parts import IMAGE, TOKENS
from torch import nn

AUDIO, SPECTRUM = "x[4, 48000]", f"{TOKENS}:complex"
HANN = torch.hann_window(400)

# fmt: off
SAME_CALL = [(SPECTRUM, "real(x)"), (SPECTRUM, "imag(x)")]

FUNCTIONS = [
    (AUDIO, "stft(400, 160, window_fn='hann')", lambda x: torch.stft(x, 400, 160, window=HANN, return_complex=True)),
]

LAYERS = [("x[512, 64]:int64", "embedding_bag(10000, 128)", lambda: nn.EmbeddingBag(10000, 128))]

WITHOUT_PEER = [
    (AUDIO, "mel_spectrogram()"), (f"{IMAGE}, y[4, 128]", "film(x, y)"), (TOKENS, "grad_reverse()"),
    (f"{TOKENS} -> a, b, c", "vector_quantize(512)"),
    ("x[2708, 256], y[2, 10556]:int64", "graph_conv(x, y, 64)"),
    (f"{IMAGE}, y[128, 5]", "roi_align(x, y, 7, sampling_ratio=2)"),
]
