"""The ops behind the network language's operators, and their relatives."""

import torch
from row_parts import PAIR, ROW, TOKENS

SAME_CALL = [
    *[(PAIR, f"{name}(x, y)") for name in ("eq", "ne", "lt", "le", "gt", "ge")],
    (PAIR, "floor_divide(x, y)"),
    (PAIR, "remainder(x, y)"),
    (TOKENS, "pow(x, 3)"),
    (TOKENS, "rsub(x, 1)"),
    (f"{TOKENS}, y[4, 256, 512]:bool", "masked_fill(x, y, 0)"),
]

FUNCTIONS = [
    (ROW, "broadcast_sub(x, y)", torch.sub),
    (ROW, "broadcast_div(x, y)", torch.div),
    (f"{ROW} -> a, b", "broadcast_tensors(x, y)", torch.broadcast_tensors),
    (TOKENS, "rdiv(2)", lambda x: 2 / x),
    (TOKENS, "shift(1)", lambda x: x + 1),
    (TOKENS, "strided_slice(1, 0, None, step=2)", lambda x: x[:, ::2]),
]
