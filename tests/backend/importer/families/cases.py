"""Ways to add a family: a small random model, an example, and the sizes to leave open."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import nn


class Case(NamedTuple):
    """`inputs(n)` gives keyword inputs: the example for 0, and others at other sizes."""

    module: nn.Module
    inputs: Callable[[int], dict]
    shape: str | None = None


FAMILIES = {}
# Whichever of these a config has, it gets.
SMALL = {
    **dict.fromkeys(["hidden_size", "d_model", "n_embd", "dim", "emb_dim", "embed_dim"], 32),
    **dict.fromkeys(["pooler_hidden_size", "word_embed_proj_dim", "true_hidden_size"], 32),
    **dict.fromkeys(["intermediate_size", "d_ff", "ffn_dim", "hidden_dim", "d_inner", "dff"], 48),
    **dict.fromkeys(["encoder_ffn_dim", "decoder_ffn_dim", "moe_intermediate_size"], 48),
    **dict.fromkeys(["num_hidden_layers", "n_layer", "n_layers", "num_layers"], 2),
    **dict.fromkeys(["encoder_layers", "decoder_layers", "num_decoder_layers"], 2),
    **dict.fromkeys(["num_attention_heads", "n_head", "n_heads", "num_heads"], 4),
    **dict.fromkeys(["encoder_attention_heads", "decoder_attention_heads"], 4),
    **dict.fromkeys(["num_experts", "num_local_experts", "n_routed_experts"], 4),
    **dict.fromkeys(["head_dim", "d_kv", "d_head"], 8),
    **dict.fromkeys(["max_position_embeddings", "n_positions"], 64),
    **{"vocab_size": 99, "embedding_size": 16, "num_key_value_heads": 2, "pad_token_id": 1},
    **{"num_experts_per_tok": 2, "image_size": 32, "patch_size": 8, "projection_dim": 16},
}


def transformer(name, head="AutoModel", small=True, **settings):
    import transformers

    kind = transformers.CONFIG_MAPPING[name]
    known = vars(kind())
    own = {key: value for key, value in SMALL.items() if small and key in known}
    if not known.get("pad_token_id"):
        own.pop("pad_token_id", None)
    return getattr(transformers, head).from_config(kind(**own | settings))


def tokens(n, mask=True):
    batch, length = [(2, 7), (3, 12), (1, 5)][n]
    keep = torch.ones(batch, length, dtype=torch.int64)
    keep[0, length - n :] = 0
    ids = {"input_ids": torch.randint(3, 90, (batch, length))}
    return ids | {"attention_mask": keep} if mask else ids


def text(name, head="AutoModel", mask=True, **settings):
    shape = "input_ids[B, T], attention_mask[B, T]" if mask else "input_ids[B, T]"
    FAMILIES[name] = lambda: Case(
        transformer(name, head, **settings), lambda n: tokens(n, mask), shape
    )


def causal(name, **settings):
    text(name, "AutoModelForCausalLM", **settings)


def seq2seq(name, **settings):
    def inputs(n):
        prompt = tokens(n)
        return prompt | {
            "decoder_input_ids": torch.randint(3, 90, (len(prompt["input_ids"]), 4 + 2 * n))
        }

    shape = "input_ids[B, S], attention_mask[B, S], decoder_input_ids[B, T]"
    FAMILIES[name] = lambda: Case(
        transformer(name, "AutoModelForSeq2SeqLM", **settings), inputs, shape
    )


def vision(name, head="AutoModelForImageClassification", size=32, free=False, **settings):
    """With `free`, the height and the width are run-time sizes too."""

    def inputs(n):
        height, width = (size + 32 * n, size + 32 * (n == 0)) if free else (size, size)
        return {"pixel_values": torch.randn([2, 3, 1][n], 3, height, width)}

    shape = "pixel_values[B, 3, H, W]" if free else None
    FAMILIES[name] = lambda: Case(transformer(name, head, **settings), inputs, shape)


def speech(name, **settings):
    settings |= {"conv_dim": (16, 16), "conv_stride": (5, 2), "conv_kernel": (10, 3)}
    settings |= {"num_conv_pos_embedding_groups": 4}

    def inputs(n):
        return {"input_values": torch.randn([2, 3, 1][n], 400 + 57 * n)}

    FAMILIES[name] = lambda: Case(transformer(name, **settings), inputs, "input_values[B, T]")


def diffusion(name, kind, inputs, shape=None, **settings):
    def case():
        import diffusers

        return Case(getattr(diffusers, kind)(**settings), lambda n: inputs([2, 3, 1][n], n), shape)

    FAMILIES[name] = case


def own(name, module, inputs, shape=None):
    FAMILIES[name] = lambda: Case(module(), lambda n: inputs([2, 3, 1][n], n), shape)


def words(names):
    return names.split()


def steps(batch):
    return torch.randint(1, 1000, (batch,))
