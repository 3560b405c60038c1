from row_parts import IMAGE, TOKENS
from torch import nn

STEP = "x[64, 512], h[64, 256]"

LAYERS = [
    ("x[64, 512]", "gru_cell(256)", lambda: nn.GRUCell(512, 256)),
    (STEP, "rnn_cell(x, h)", lambda: nn.RNNCell(512, 256)),
    ("x[64, 512] -> h, c", "lstm_cell(256)", lambda: nn.LSTMCell(512, 256)),
    ("x[256, 64], y[256, 48]", "bilinear(x, y, 32)", lambda: nn.Bilinear(64, 48, 32)),
    (
        TOKENS,
        "linear(512, weight_norm=True)",
        lambda: nn.utils.parametrizations.weight_norm(nn.Linear(512, 512)),
    ),
    (
        IMAGE,
        'conv(64, 3, padding=1, padding_mode="reflect")',
        lambda: nn.Conv2d(64, 64, 3, padding=1, padding_mode="reflect"),
    ),
]
