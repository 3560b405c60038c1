"""Pools, losses and the other layers of torch.nn that need arguments or inputs of their own."""

from functools import partial

from row_parts import IMAGE, TOKENS
from torch import nn
from torch.nn import functional as F

SCORES, ROWS = "x[1024, 1000]", "[1024, 512]"
LABELLED = f"{SCORES}, y[1024]:int64"
LAYERS = [
    (IMAGE, "dropout2d(0.1)", lambda: nn.Dropout2d(0.1)),
    (TOKENS, "dropout1d(0.1)", lambda: nn.Dropout1d(0.1)),
    (TOKENS, "alpha_dropout(0.1)", lambda: nn.AlphaDropout(0.1)),
    (IMAGE, "feature_alpha_dropout(0.1)", lambda: nn.FeatureAlphaDropout(0.1)),
    (TOKENS, "rrelu()", nn.RReLU),
    (IMAGE, "local_response_norm(5)", lambda: nn.LocalResponseNorm(5)),
    (IMAGE, "unfold(3)", lambda: nn.Unfold(3)),
    ("x[4, 144, 900]", "fold(32, 3)", lambda: nn.Fold(32, 3)),
    (IMAGE, "lp_pool(2, 2)", lambda: nn.LPPool2d(2, 2)),
    (TOKENS, "threshold(0.5, 0)", lambda: nn.Threshold(0.5, 0)),
    (TOKENS, "softmin()", lambda: nn.Softmin(-1)),
    (IMAGE, "fractional_max_pool(2, 20)", lambda: nn.FractionalMaxPool2d(2, 20)),
    (
        "x[1024, 512], y[1024]:int64",
        "linear_cross_entropy(x, y, 1000)",
        lambda: nn.LinearCrossEntropyLoss(512, 1000),
    ),
    (
        "x[1024, 512], y[1024]:int64 -> a, b",
        "adaptive_log_softmax_with_loss(x, y, 5000, (100, 1000))",
        lambda: nn.AdaptiveLogSoftmaxWithLoss(512, 5000, [100, 1000]),
    ),
]
FUNCTIONS = [
    (
        "x[4, 16, 32, 32], i[4, 16, 32, 32]:int64",
        "max_unpool(x, i, 2)",
        partial(F.max_unpool2d, kernel_size=2),
    ),
]
SAME_CALL = [
    (LABELLED, "cross_entropy(x, y)"),
    (LABELLED, "nll_loss(x, y)"),
    (LABELLED, "multi_margin_loss(x, y)"),
    ("x[256, 100], y[256, 100]:int64", "multilabel_margin_loss(x, y)"),
    (f"a{ROWS}, b{ROWS}, y[1024]", "cosine_embedding_loss(a, b, y)"),
    ("x[100, 16, 30], y[16, 20]:int64, t[16]:int64, n[16]:int64", "ctc_loss(x, y, t, n)"),
]
WITHOUT_PEER = [("x[1024, 512]", "adaptive_log_softmax(5000, (100, 1000))")]
