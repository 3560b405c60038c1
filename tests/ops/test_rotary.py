"""The rotary settings of published models, against transformers."""

import pytest
import torch
from torch.testing import assert_close

import opspec

DEEPSEEK_NAMES = {
    "q_down": "q_a_proj",
    "q_norm": "q_a_layernorm",
    "q_proj": "q_b_proj",
    "kv_down": "kv_a_proj_with_mqa",
    "kv_norm": "kv_a_layernorm",
    "kv_up": "kv_b_proj",
    "o_proj": "o_proj",
}


@pytest.mark.parametrize("interleave", [False, True])
@pytest.mark.parametrize(
    "yarn",
    [
        {},
        {"mscale": 1.0, "mscale_all_dim": 1.0},
        {"mscale": 0.707, "mscale_all_dim": 0.707},
        {"mscale": 1.3, "mscale_all_dim": 0.6, "beta_fast": 1.0, "beta_slow": 1.0},
    ],
    ids=str,
)
def test_latent_attention_with_yarn_equals_deepseek_v3(yarn, interleave):
    from transformers.models.deepseek_v3 import modeling_deepseek_v3 as deepseek

    sizes = {"kv_lora_rank": 8, "q_lora_rank": 12, "qk_nope_head_dim": 8, "qk_rope_head_dim": 64}
    sizes |= {"v_head_dim": 6, "rope_interleave": interleave}
    stretch = {"rope_type": "yarn", "factor": 40.0, "original_max_position_embeddings": 4096}
    config = deepseek.DeepseekV3Config(
        **sizes,
        hidden_size=24,
        num_attention_heads=2,
        num_key_value_heads=2,
        max_position_embeddings=163840,
        attn_implementation="sdpa",
        rope_parameters={"rope_theta": 10000.0, **stretch, **yarn},
    )
    options = sizes | yarn | {"rope_scaling": "yarn", "rope_scale": 40, "rope_trained_length": 4096}
    call = ", ".join(f"{name}={value!r}" for name, value in options.items())
    ours = opspec.network(f"x[B, T, 24] -> out\nlatent_attention(2, {call})", seed=0)
    theirs = deepseek.DeepseekV3Attention(config, 0).eval()
    theirs.load_state_dict(
        {f"{new}.weight": getattr(ours[0], old).weight for old, new in DEEPSEEK_NAMES.items()}
    )
    x = torch.randn(1, 600, 24)
    turns = deepseek.DeepseekV3RotaryEmbedding(config)(x, torch.arange(600)[None])
    assert_close(ours(x), theirs(x, turns, None)[0], rtol=1e-4, atol=1e-4)


def test_rope_on_part_of_each_head_equals_gpt_j():
    from transformers.models.gptj import modeling_gptj as gptj

    x = torch.randn(2, 30, 3, 16)
    sin, cos = gptj.create_sinusoidal_positions(30, 8)[None].chunk(2, -1)
    expected = torch.cat((gptj.apply_rotary_pos_emb(x[..., :8], sin, cos), x[..., 8:]), -1)
    ours = opspec.network("x[B, T, 48] -> out\nrope(3, rotary_dim=8, interleaved=True)")
    assert_close(ours(x.flatten(2)), expected.flatten(2))


def test_a_zero_centred_block_attends_as_gemma_3():
    from transformers.models.gemma3 import modeling_gemma3 as gemma

    config = gemma.Gemma3TextConfig(
        hidden_size=12,
        intermediate_size=4,
        num_attention_heads=2,
        num_key_value_heads=1,
        head_dim=8,
        query_pre_attn_scalar=8,
        attn_implementation="sdpa",
    )
    theirs = gemma.Gemma3DecoderLayer(config, 0).eval()
    for parameter in theirs.parameters():
        torch.nn.init.normal_(parameter, std=0.3)
    ours = opspec.network("""
        x[B, T, 12] -> out
        transformer_block(
            2, norm="rms_norm", zero_centered=True, qk_norm="rms_norm", kv_heads=1, head_dim=8,
            eps=1e-6, bias=False, causal=True, rope=True, init={"mlp": 0},
        )
    """)
    ours[0].norm1.load_state_dict(theirs.input_layernorm.state_dict())
    ours[0].attn.load_state_dict(theirs.self_attn.state_dict())
    x = torch.randn(2, 7, 12)
    turns = gemma.Gemma3RotaryEmbedding(config)(x, torch.arange(7)[None], config.layer_types[0])
    assert_close(ours(x), x + theirs.self_attn(theirs.input_layernorm(x), turns, None)[0])
