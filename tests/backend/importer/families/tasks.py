"""More of transformers and diffusers: task heads, newer decoders, and several towers."""

import torch

from .cases import (
    FAMILIES,
    Case,
    causal,
    diffusion,
    own,
    seq2seq,
    speech,
    steps,
    text,
    tokens,
    transformer,
    vision,
    words,
)
from .libraries import RESNET, STAGES, TOWER, UNET

WORDS, PICTURES = TOWER | {"vocab_size": 99}, TOWER | {"image_size": 32, "patch_size": 8}


def task(name, head, labels=None, **settings):
    """`labels` makes them from the ids."""

    def inputs(n):
        given = tokens(n)
        return given | {"labels": labels(given["input_ids"])} if labels else given

    shape = "input_ids[B, T], attention_mask[B, T]"
    if labels:
        shape += ", labels[B, T]" if labels(torch.ones(1, 1)).ndim == 2 else ", labels[B]"
    FAMILIES[f"{name} for {head}"] = lambda: Case(
        transformer(name, f"AutoModelFor{head}", **settings), inputs, shape
    )


def towers(name, head="AutoModel", **settings):
    settings = {"text_config": WORDS, "vision_config": PICTURES} | settings
    own(
        name,
        lambda: transformer(name, head, **settings),
        lambda b, n: tokens(n) | {"pixel_values": torch.randn(b, 3, 32, 32)},
        "input_ids[B, T], attention_mask[B, T], pixel_values[B, 3, 32, 32]",
    )


def with_picture(name, places=16, head="AutoModelForImageTextToText", **settings):
    """A decoder whose prompt starts with the places of a picture."""

    def inputs(b, n):
        prompt = torch.cat([torch.full((b, places), 98), tokens(n)["input_ids"]], 1)
        return {"input_ids": prompt, "pixel_values": torch.randn(b, 3, 32, 32)}

    settings = {"vision_config": PICTURES, "image_token_index": 98} | settings
    shape = "input_ids[B, T], pixel_values[B, 3, 32, 32]"
    own(name, lambda: transformer(name, head, **settings), inputs, shape)


def latents(name, kind, size, more=lambda b: {}, **settings):
    def inputs(b, n):
        given = {"hidden_states": torch.randn(b, *size), "timestep": steps(b)}
        return given | {"encoder_hidden_states": torch.randn(b, 5, 12)} | more(b)

    diffusion(name, kind, inputs, **{"num_attention_heads": 2, "attention_head_dim": 8} | settings)


def coder(name, kind, size, **settings):
    diffusion(name, kind, lambda b, n: {"sample": torch.randn(b, *size)}, **settings)


task("bert", "SequenceClassification", lambda ids: ids[:, 0] % 2)
task("bert", "QuestionAnswering")
task("bert", "PreTraining")
task("distilbert", "TokenClassification", lambda ids: ids % 2, pad_token_id=1)
task("gpt2", "SequenceClassification", pad_token_id=5)
task("llama", "SequenceClassification", pad_token_id=5)
task("qwen2", "CausalLM", lambda ids: ids)
task("t5", "Seq2SeqLM", lambda ids: ids, decoder_start_token_id=0)
task("mbart", "Seq2SeqLM", lambda ids: ids)
task("bart", "QuestionAnswering")
task("xlnet", "SequenceClassification")
for family in words("eurobert nomic_bert gte jina_embeddings_v3 dpr"):
    text(family, pad_token_id=1)
text("xmod", default_language="en_XX")
text("cpmant", mask=False, dim_head=8, dim_ff=48)
for family in words(
    """
    bitnet cwm ernie4_5_moe flex_olmo granitemoeshared hunyuan_v1_dense jais2 minimax minimax_m2
    ministral modernbert-decoder nanochat solar_open afmoe trocr git
    """
):
    causal(
        family,
        **({"vision_config": PICTURES} if family == "git" else {}),
        **({"head_dim": 8} if family in ("ministral", "hunyuan_v1_dense") else {}),
    )
causal("jamba", attn_layer_period=2, attn_layer_offset=1, use_mamba_kernels=False)
causal("bamba", mamba_n_heads=4, mamba_d_state=4, mamba_chunk_size=4, attn_layer_indices=[1])
causal("falcon_h1", mamba_d_ssm=32, mamba_n_heads=4, mamba_d_state=4, mamba_chunk_size=4)
causal(
    "qwen3_next",
    layer_types=["linear_attention", "full_attention"],
    linear_key_head_dim=4,
    linear_value_head_dim=4,
    linear_num_key_heads=2,
    linear_num_value_heads=2,
)
causal("gemma4_text", vocab_size_per_layer_input=99, hidden_size_per_layer_input=8)
seq2seq("led", attention_window=4)
seq2seq(
    "prophetnet", num_encoder_layers=2, num_encoder_attention_heads=4, num_decoder_attention_heads=4
)
seq2seq("fsmt", src_vocab_size=99, tgt_vocab_size=99)
seq2seq("nllb-moe", encoder_sparse_step=2, decoder_sparse_step=2)
for family in words("aimv2_vision_model mlcd_vision_model pixio"):
    vision(family, "AutoModel")
vision("dinov3_convnext", "AutoModel", 64, small=False, **STAGES)
vision("hgnet_v2", size=64, small=False)
vision(
    "table-transformer", "AutoModelForObjectDetection", 64, num_queries=5, backbone_config=RESNET
)
vision("dab-detr", "AutoModelForObjectDetection", 64, num_queries=5, backbone_config=RESNET)
PYRAMID = RESNET | {"out_features": ["stage1", "stage2", "stage3", "stage4"]}
vision(
    "rt_detr",
    "AutoModelForObjectDetection",
    64,
    num_queries=5,
    encoder_hidden_dim=32,
    encoder_in_channels=[16, 24, 32],
    decoder_in_channels=[32] * 3,
    backbone_config=RESNET | {"out_features": ["stage2", "stage3", "stage4"]},
)
vision(
    "mask2former",
    "AutoModelForUniversalSegmentation",
    64,
    hidden_dim=32,
    feature_size=32,
    mask_feature_size=32,
    num_queries=5,
    dim_feedforward=48,
    backbone_config=PYRAMID,
)
vision(
    "maskformer",
    "AutoModelForUniversalSegmentation",
    64,
    small=False,
    backbone_config=PYRAMID,
    fpn_feature_size=32,
    mask_feature_size=32,
    decoder_config={
        "model_type": "detr",
        "d_model": 32,
        "decoder_layers": 1,
        "decoder_ffn_dim": 48,
        "num_queries": 5,
    },
)
vision("eomt", "AutoModelForUniversalSegmentation", num_blocks=1, num_queries=5)
vision("mgp-str", "AutoModel", image_size=[32, 32], max_token_length=4)
vision("superpoint", "AutoModelForKeypointDetection", small=False, encoder_hidden_sizes=[8] * 4)
vision("sam_vision_model", "AutoModel", window_size=3, global_attn_indexes=[1], mlp_dim=48)
towers("chinese_clip")
towers("altclip", text_config=WORDS | {"project_dim": 8})
towers("clipseg")
towers("owlvit")
towers("metaclip_2")
towers(
    "groupvit",
    vision_config=PICTURES
    | {"depths": [1, 1], "num_group_tokens": [4, 0], "num_output_groups": [2, 2]},
)
with_picture("llava", text_config=WORDS)
with_picture(
    "paligemma",
    text_config=WORDS | {"num_key_value_heads": 2, "head_dim": 8},
    vision_config=PICTURES | {"model_type": "siglip_vision_model"},
    projection_dim=32,
)
with_picture(
    "gemma3",
    4,
    text_config=WORDS | {"num_key_value_heads": 2, "head_dim": 8},
    mm_tokens_per_image=4,
)
own(
    "vilt",
    lambda: transformer("vilt"),
    lambda b, n: tokens(n) | {"pixel_values": torch.randn(b, 3, 32, 32)},
)
own(
    "layoutlmv3",
    lambda: transformer("layoutlmv3", coordinate_size=4, shape_size=8, input_size=32),
    lambda b, n: (
        tokens(n)
        | {
            "bbox": torch.randint(99, (b, [7, 12, 5][n], 4)).sort()[0],
            "pixel_values": torch.randn(b, 3, 32, 32),
        }
    ),
    "input_ids[B, T], attention_mask[B, T], bbox[B, T, 4], pixel_values[B, 3, 32, 32]",
)
own(
    "perceiver",
    lambda: transformer("perceiver", num_latents=4, d_latents=16, num_self_attends_per_block=2),
    lambda b, n: {"inputs": torch.randn(b, 5 + n, 32)},
    "inputs[B, T, 32]",
)
speech("sew-d", num_conv_pos_embeddings=8)
speech(
    "unispeech-sat", head="AutoModelForAudioXVector", num_conv_pos_embeddings=8, tdnn_dim=(8,) * 5
)
own(
    "wav2vec2 with a mask",
    lambda: transformer(
        "wav2vec2",
        "AutoModelForAudioClassification",
        conv_dim=(16, 16),
        conv_stride=(5, 2),
        conv_kernel=(10, 3),
    ),
    lambda b, n: {
        "input_values": torch.randn(b, 400 + n),
        "attention_mask": (torch.arange(400 + n) < 400 - 40 * torch.arange(b)[:, None]).long(),
    },
    "input_values[B, T], attention_mask[B, T]",
)
own(
    "moonshine",
    lambda: transformer(
        "moonshine",
        "AutoModelForSpeechSeq2Seq",
        encoder_num_hidden_layers=2,
        decoder_num_hidden_layers=2,
        encoder_num_attention_heads=2,
        decoder_num_attention_heads=2,
    ),
    lambda b, n: {
        "input_values": torch.randn(b, 2000 + 400 * n),
        "decoder_input_ids": torch.randint(3, 90, (b, 4 + n)),
    },
    "input_values[B, S], decoder_input_ids[B, T]",
)
own(
    "parakeet_encoder",
    lambda: transformer("parakeet_encoder", num_key_value_heads=4, subsampling_conv_channels=4),
    lambda b, n: {"input_features": torch.randn(b, 40 + 9 * n, 80)},
    "input_features[B, T, 80]",
)
own(
    "dac",
    lambda: transformer(
        "dac",
        small=False,
        encoder_hidden_size=4,
        decoder_hidden_size=16,
        downsampling_ratios=[2, 2],
        n_codebooks=2,
        codebook_size=16,
    ),
    lambda b, n: {"input_values": torch.randn(b, 1, 40)},
)
own(
    "mimi",
    lambda: transformer(
        "mimi",
        num_filters=2,
        codebook_size=16,
        codebook_dim=8,
        vector_quantization_hidden_dimension=8,
        num_quantizers=3,
        upsample_groups=32,
        upsampling_ratios=[2, 2],
    ),
    lambda b, n: {"input_values": torch.randn(b, 1, 40)},
)
own(
    "univnet",
    lambda: transformer(
        "univnet",
        small=False,
        model_hidden_channels=4,
        num_mel_bins=8,
        resblock_stride_sizes=[2, 2, 2],
    ),
    lambda b, n: {"input_features": torch.randn(b, 6, 8), "noise_sequence": torch.randn(b, 6, 64)},
)
own(
    "vjepa2",
    lambda: transformer(
        "vjepa2",
        crop_size=32,
        frames_per_clip=4,
        pred_hidden_size=32,
        pred_num_attention_heads=4,
        pred_num_hidden_layers=1,
    ),
    lambda b, n: {"pixel_values_videos": torch.randn(b, 4, 3, 32, 32)},
)
own(
    "decision_transformer",
    lambda: transformer("decision_transformer", state_dim=3, act_dim=2),
    lambda b, n: {
        "states": torch.randn(b, 4 + n, 3),
        "actions": torch.randn(b, 4 + n, 2),
        "returns_to_go": torch.randn(b, 4 + n, 1),
        "timesteps": torch.randint(9, (b, 4 + n)),
    },
    "states[B, T, 3], actions[B, T, 2], returns_to_go[B, T, 1], timesteps[B, T]",
)
for family in ["time_series_transformer", "informer", "autoformer"]:
    own(
        family,
        lambda family=family: transformer(
            family,
            prediction_length=4,
            context_length=8,
            lags_sequence=[1, 2],
            num_time_features=1,
            label_length=2,
            moving_average=3,
        ),
        lambda b, n: {
            "past_values": torch.randn(b, 10),
            "past_time_features": torch.randn(b, 10, 1),
            "past_observed_mask": torch.ones(b, 10),
            "future_values": torch.randn(b, 4),
            "future_time_features": torch.randn(b, 4, 1),
        },
    )

latents(
    "aura_flow",
    "AuraFlowTransformer2DModel",
    (4, 8, 8),
    sample_size=8,
    num_mmdit_layers=1,
    num_single_dit_layers=1,
    joint_attention_dim=12,
    caption_projection_dim=16,
    pos_embed_max_size=16,
)
latents(
    "cogvideox",
    "CogVideoXTransformer3DModel",
    (1, 4, 8, 8),
    in_channels=4,
    out_channels=4,
    time_embed_dim=4,
    text_embed_dim=12,
    num_layers=1,
    sample_width=8,
    sample_height=8,
    sample_frames=1,
    max_text_seq_length=5,
)
latents(
    "latte",
    "LatteTransformer3DModel",
    (4, 2, 8, 8),
    in_channels=4,
    out_channels=4,
    sample_size=8,
    patch_size=2,
    cross_attention_dim=16,
    caption_channels=12,
    norm_type="ada_norm_single",
    num_embeds_ada_norm=1000,
    video_length=2,
)
latents(
    "ltx",
    "LTXVideoTransformer3DModel",
    (8, 4),
    lambda b: {
        "encoder_attention_mask": torch.ones(b, 5),
        "num_frames": 2,
        "height": 2,
        "width": 2,
    },
    in_channels=4,
    out_channels=4,
    cross_attention_dim=16,
    num_layers=1,
    caption_channels=12,
)
latents(
    "transformer_2d",
    "Transformer2DModel",
    (16, 4, 4),
    in_channels=16,
    norm_num_groups=4,
    cross_attention_dim=12,
)
coder(
    "dc_ae",
    "AutoencoderDC",
    (3, 16, 16),
    latent_channels=4,
    attention_head_dim=2,
    encoder_block_types=("ResBlock", "EfficientViTBlock"),
    decoder_block_types=("ResBlock", "EfficientViTBlock"),
    encoder_block_out_channels=(8, 8),
    decoder_block_out_channels=(8, 8),
    encoder_layers_per_block=(1, 1),
    decoder_layers_per_block=(1, 1),
    encoder_qkv_multiscales=((), (5,)),
    decoder_qkv_multiscales=((), (5,)),
)
coder(
    "oobleck",
    "AutoencoderOobleck",
    (2, 24),
    encoder_hidden_size=12,
    downsampling_ratios=[2, 2],
    channel_multiples=[1, 2],
    decoder_channels=4,
    decoder_input_channels=6,
)
coder(
    "wan_vae",
    "AutoencoderKLWan",
    (3, 5, 8, 8),
    base_dim=4,
    z_dim=16,
    dim_mult=[1, 1, 1, 1],
    num_res_blocks=1,
)
coder(
    "cogvideox_vae",
    "AutoencoderKLCogVideoX",
    (3, 5, 16, 16),
    block_out_channels=(8,) * 4,
    latent_channels=4,
    layers_per_block=1,
    norm_num_groups=2,
)
coder("temporal_vae", "AutoencoderKLTemporalDecoder", (3, 8, 8), block_out_channels=(32,))
diffusion(
    "controlnet",
    "ControlNetModel",
    lambda b, n: {
        "sample": torch.randn(b, 4, 8, 8),
        "timestep": 10,
        "encoder_hidden_states": torch.randn(b, 5, 12),
        "controlnet_cond": torch.randn(b, 3, 16, 16),
    },
    down_block_types=("CrossAttnDownBlock2D", "DownBlock2D"),
    cross_attention_dim=12,
    conditioning_embedding_out_channels=(4, 8),
    **UNET,
)
diffusion(
    "prior",
    "PriorTransformer",
    lambda b, n: {
        "hidden_states": torch.randn(b, 8),
        "timestep": 3,
        "proj_embedding": torch.randn(b, 8),
        "encoder_hidden_states": torch.randn(b, 5, 8),
    },
    num_attention_heads=2,
    attention_head_dim=4,
    num_layers=2,
    embedding_dim=8,
    num_embeddings=5,
)
diffusion(
    "stable_cascade",
    "StableCascadeUNet",
    lambda b, n: {
        "sample": torch.randn(b, 16, 4, 4),
        "timestep_ratio": torch.rand(b),
        "clip_text_pooled": torch.randn(b, 1, 8),
    },
    conditioning_dim=8,
    block_out_channels=(8, 8),
    num_attention_heads=(2, 2),
    down_num_layers_per_block=(1, 1),
    up_num_layers_per_block=(1, 1),
    clip_text_pooled_in_channels=8,
)
