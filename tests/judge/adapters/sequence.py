import re

import torch
from calls import adapter

PARTS = {
    "self_attn.": "attn.",
    "multihead_attn.": "cross_attn.",
    "out_proj.": "o_proj.",
    "linear1.": "mlp.up.",
    "linear2.": "mlp.down.",
}


@adapter("embedding")
def table(call):
    call.rename(embedding_dim="dim")
    if call.get("scale_grad_by_freq"):
        call.drop("sparse")  # the layout of the gradient, which torch cannot compute for the two
    if not call.is_layer:
        call.as_weights("weight")
        call.need(call.weights["weight"].ndim == 2, "the table is a matrix")
        call.args["num_embeddings"], call.args["dim"] = call.weights["weight"].shape
    if call.get("max_norm") is None:
        call.drop("norm_type")


def separate_projections(weights):
    """Torch's weights under the op's keys."""
    found = {}
    for key, weight in weights.items():
        for theirs, ours in PARTS.items():
            key = key.replace(theirs, ours)
        if "in_proj_" in key:
            parts = zip("qkv", weight.chunk(3), strict=True)
            found |= {key.replace("in_proj_", f"{role}_proj."): part for role, part in parts}
        else:
            found[re.sub(r"_proj_weight", "_proj.weight", key)] = weight
    return found


def lay_out(call, *sequences):
    """Puts the batch first, and gives the op the layer's weights."""
    is_time_first = not call.take("batch_first") and call.input.ndim == 3

    def batch_first(tensor):
        return tensor.transpose(0, 1) if is_time_first else tensor

    call.args |= {name: batch_first(call.args[name]) for name in sequences if name in call.args}
    call.results = lambda result: batch_first(result[0] if isinstance(result, tuple) else result)
    call.weights = separate_projections(call.weights)


def keep_mask(call, padding, port):
    """Torch's masks are true where the op's are false."""
    mask = call.get(padding)
    if mask is not None and mask.dtype == torch.bool:
        call.args[port] = ~call.take(padding)


@adapter("attention", "cross_attention")
def multihead(call):
    query, key, value = call.get("query"), call.take("key"), call.take("value")
    if call.op.name == "attention":
        call.need(query.equal(key) and key.equal(value), "the keys are not the queries")
    else:
        call.args |= {"context": key} if key.equal(value) else {"context": key, "value": value}
    call.rename(num_heads="heads")
    call.drop("embed_dim", "kdim", "vdim", "need_weights", "average_attn_weights")
    keep_mask(call, "key_padding_mask", "mask")
    keep_mask(call, "attn_mask", "attn_mask")
    lay_out(call, "query", "context", "value")


@adapter("transformer_block", "decoder_block")
def transformer_layers(call):
    call.need(call.name.endswith("Layer"), "a stack of layers is a network, not one call")
    call.spell_out("activation", "dim_feedforward", "dropout")
    call.rename(nhead="heads", dim_feedforward="hidden", layer_norm_eps="eps", memory="context")
    call.drop("d_model")
    activation = call.get("activation")
    call.args["activation"] = getattr(activation, "__name__", activation)
    call.args |= {"post_norm": not call.take("norm_first"), "causal": False}
    keep_mask(call, "src_key_padding_mask", "mask")
    keep_mask(call, "tgt_key_padding_mask", "mask")
    keep_mask(call, "memory_key_padding_mask", "context_mask")
    keep_mask(call, "src_mask", "attn_mask")
    keep_mask(call, "tgt_mask", "attn_mask")
    keep_mask(call, "memory_mask", "cross_attn_mask")
    lay_out(call, "src", "tgt", "context")


@adapter("scaled_dot_product_attention")
def always_dropping(call):
    call.training = True  # torch's function has no eval mode
