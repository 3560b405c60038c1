"""Attention that is assembled from parts."""

import transformers as hf
from row_parts import TOKENS, Called
from transformers.models.t5.modeling_t5 import T5Attention

HEADS = "q[4, 8, 256, 64], k[4, 8, 256, 64], v[4, 8, 256, 64]"


def t5_offsets():
    layer = T5Attention(hf.T5Config(), has_relative_attention_bias=True)
    del layer.q, layer.k, layer.v, layer.o
    return Called(lambda attention, x: attention.compute_bias(x.shape[1], x.shape[1]), layer)


SAME_CALL = [
    (f"{HEADS}, m[256, 256]", "scaled_dot_product_attention(q, k, v, attn_mask=m)"),
]
LAYERS = [(TOKENS, "relative_position_bias(8)", t5_offsets)]
WITHOUT_PEER = [(TOKENS, "alibi(8)")]
