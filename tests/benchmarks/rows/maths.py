"""Reductions, indexing and sources."""

import torch
from row_parts import IMAGE, TOKENS, Called
from torch import nn

PARTS, SQUARE = f"{TOKENS} -> a, b", "x[4, 512, 512]"
# Integer inputs are drawn below the size of the axis.
LISTED, PLACED = f"{TOKENS}, i[64]:int64", f"{TOKENS}, i[4, 64, 512]:int64"
VALUES = "y[4, 64, 512]"

SAME_CALL = [
    *[(TOKENS, f"{name}(x, 1)") for name in ("amin", "argmax", "argmin", "prod", "var", "std")],
    *[(TOKENS, f"{name}(x, 1)") for name in ("logsumexp", "cumsum", "cumprod", "logcumsumexp")],
    (f"{TOKENS} -> values, indices", "cummax(x, 1)"),
    ("x[32, 64, 64]", "inverse(x)"),
    ("x[32, 64, 64] -> sign, size", "slogdet(x)"),
    ("a[8, 256, 512]:int64, b[8, 256, 512]:int64", "bitwise_and(a, b)"),
    ("x[64, 4096]", "multinomial(x, 4)"),
    *[(f"{TOKENS}:bool", f"{name}(x, 1)") for name in ("any", "all")],
    (TOKENS, "vector_norm(x, dim=-1)"),
    (PARTS, "topk(x, 8)"),
    (PARTS, "sort(x)"),
    (PARTS, "tensor_split(x, 2, 1)"),
    ("x[4, 2, 256, 512] -> a, b", "unbind(x, 1)"),
    (TOKENS, "flip(x, (1,))"),
    (TOKENS, "roll(x, 3, 1)"),
    (TOKENS, "tile(x, (2, 1))"),
    (TOKENS, "repeat_interleave(x, 2, 1)"),
    (SQUARE, "diagonal(x, 0, 1, 2)"),
    (IMAGE, "movedim(x, 1, -1)"),
    (TOKENS, "unflatten(x, -1, (8, 64))"),
    (TOKENS, "full_like(x, 2.5)"),
    ("x[4, 256]:int64", "one_hot(x, 512)"),
]

FUNCTIONS = [
    ("x[4, 1, 512]", "expand(x, -1, 256, -1)", lambda x: x.expand(-1, 256, -1)),
    (PLACED, "gather(x, i, 1)", lambda x, i: x.gather(1, i)),
    (LISTED, "index_select(x, i, 1)", lambda x, i: x.index_select(1, i)),
    (f"{LISTED}, {VALUES}", "index_add(x, i, y, 1)", lambda x, i, y: x.index_add(1, i, y)),
    (f"{PLACED}, {VALUES}", "scatter(x, i, y, 1)", lambda x, i, y: x.scatter(1, i, y)),
    (f"{PLACED}, {VALUES}", "scatter_add(x, i, y, 1)", lambda x, i, y: x.scatter_add(1, i, y)),
    ("", "arange(4096)", lambda: torch.arange(4096)),
]


def stored(kind):
    holder = nn.Module()
    holder.weight = kind(torch.zeros(256, 512))
    return Called(lambda own: own.weight, holder)


LAYERS = [
    ("", "parameter(256, 512)", lambda: stored(nn.Parameter)),
    ("", "buffer(256, 512)", lambda: stored(nn.Buffer)),
]
