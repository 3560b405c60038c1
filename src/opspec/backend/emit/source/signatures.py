"""The parameters of torch's common layers, so that their calls read as they do by hand.

A layer that is not listed is called as its spec calls it.
"""

from __future__ import annotations

import ast
import re
from functools import lru_cache

from opspec.backend.emit.source.layout import outline_of
from opspec.backend.emit.source.values import dotted

_FILTERS = "in_channels out_channels kernel_size stride=1 padding=0"
_STATISTICS = "num_features eps=1e-05 momentum=0.1"
_ATTENTION = """
    query key value attn_mask=None dropout_p=0.0 is_causal=False scale=None enable_gqa=False
"""
_BY_RANK = {
    "Conv": f"{_FILTERS} dilation=1 groups=1 bias=True",
    "ConvTranspose": f"{_FILTERS} output_padding=0 groups=1 bias=True dilation=1",
    "BatchNorm": f"{_STATISTICS} affine=True track_running_stats=True",
    "InstanceNorm": f"{_STATISTICS} affine=False track_running_stats=False",
    "MaxPool": "kernel_size stride=None padding=0 dilation=1 return_indices=False ceil_mode=False",
    "AvgPool": "kernel_size stride=None padding=0 ceil_mode=False count_include_pad=True",
}
_TEXTS = {
    **{f"{name}{rank}d": text for name, text in _BY_RANK.items() for rank in (1, 2, 3)},
    "Linear": "in_features out_features bias=True",
    "Embedding": "num_embeddings embedding_dim padding_idx=None",
    "LayerNorm": "normalized_shape eps=1e-05 elementwise_affine=True bias=True",
    "RMSNorm": "normalized_shape eps=None elementwise_affine=True",
    "GroupNorm": "num_groups num_channels eps=1e-05 affine=True",
    "GELU": 'approximate="none"',
    "Upsample": 'size=None scale_factor=None mode="nearest" align_corners=None',
}
# The first parameters of each layer. Those with a default are written `name=default`.
SIGNATURES = {f"nn.{name}": text.split() for name, text in _TEXTS.items()}
SIGNATURES["F.scaled_dot_product_attention"] = _ATTENTION.split()
_CALL = re.compile(r"(?<![\w.])((?:nn|F)\.\w+)\(")


def with_keywords(call: ast.Call) -> ast.Call:
    """A layer's call, with each argument that has a default given by its name."""
    parameters = SIGNATURES.get(dotted(call.func), [])
    is_spread = any(isinstance(argument, ast.Starred) for argument in call.args)
    if not parameters or is_spread or len(call.args) > len(parameters):
        return call
    required = sum("=" not in parameter for parameter in parameters)
    pairs = zip(parameters[required:], call.args[required:], strict=False)
    words = [ast.keyword(parameter.partition("=")[0], value) for parameter, value in pairs]
    return ast.Call(call.func, call.args[:required], [*words, *call.keywords])


def without_defaults(text: str) -> str:
    """A line of source, without the arguments of layers that say nothing."""
    if not (match := _CALL.search(text)):
        return text
    start = match.start()
    if text.startswith("self.") and text[:start].endswith(" = ") and '"' not in text[:start]:
        return text[:start] + _shortened(text[start:])  # many layers are the same call
    return _shortened(text)


@lru_cache(maxsize=1024)
def _shortened(text: str) -> str:
    for match in reversed(list(_CALL.finditer(outline_of(text, brackets=False)))):
        if parameters := SIGNATURES.get(match[1]):
            start = match.end()
            stop = start + outline_of(text[start - 1 :]).index(")") - 1
            cuts = [found.start() for found in re.finditer(", ", outline_of(text[start:stop]))]
            ends = zip([-2, *cuts], [*cuts, stop - start], strict=True)
            given = [text[start + first + 2 : start + last] for first, last in ends]
            if match[1].startswith("nn.Conv"):  # which make a tuple of one number themselves
                repeats = int(match[1][-2]) - 1
                same = rf"(\w+=)?\((\w+)(?:, \2){{{repeats}}},?\)"
                given = [m.expand(r"\1\2") if (m := re.fullmatch(same, g)) else g for g in given]
            kept = [one for one in given if "=" not in one or one not in parameters]
            text = f"{text[:start]}{', '.join(kept)}{text[stop:]}"
    return text
