"""Models of transformers, diffusers and torch."""

import torch
from torch import nn

from .cases import (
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

STAGES = {"hidden_sizes": [8, 16, 24, 32], "depths": [1, 2, 2, 1]}
UNET = {"block_out_channels": (16, 32), "norm_num_groups": 8, "layers_per_block": 1}

text("bert")
text("roberta", "AutoModelForMaskedLM")
text("albert")
text("deberta", relative_attention=True, pos_att_type=["c2p", "p2c"])
text("deberta-v2", relative_attention=True, pos_att_type=["c2p", "p2c"], position_buckets=8)
for family in ["gpt2", "llama", "qwen3", "falcon"]:
    causal(family)
causal("gemma2", sliding_window=8, query_pre_attn_scalar=8)
seq2seq("t5")
seq2seq("bart")
vision("vit")
vision(
    "swin",
    small=False,
    image_size=32,
    patch_size=2,
    embed_dim=8,
    depths=[2, 2],
    num_heads=[2, 2],
    window_size=4,
)
vision("convnext", small=False, size=64, free=True, drop_path_rate=0.1, **STAGES)
vision("resnet", small=False, size=64, free=True, embedding_size=8, **STAGES)
vision("mobilenet_v2", small=False, size=64, depth_multiplier=0.25)
vision(
    "segformer",
    "AutoModelForSemanticSegmentation",
    64,
    True,
    small=False,
    num_attention_heads=[1, 2, 2, 4],
    decoder_hidden_size=16,
    **STAGES,
)
speech("wav2vec2", num_conv_pos_embeddings=8)
diffusion(
    "unet_2d",
    "UNet2DModel",
    lambda b, n: {"sample": torch.randn(b, 3, 8 + 4 * n, 12), "timestep": steps(b)},
    "sample[B, 3, H, W], timestep[B]",
    down_block_types=("DownBlock2D", "AttnDownBlock2D"),
    up_block_types=("AttnUpBlock2D", "UpBlock2D"),
    **UNET,
)
diffusion(
    "unet_2d_condition",
    "UNet2DConditionModel",
    lambda b, n: {
        "sample": torch.randn(b, 4, 8, 8),
        "timestep": steps(b),
        "encoder_hidden_states": torch.randn(b, 5 + n, 12),
    },
    "sample[B, 4, 8, 8], timestep[B], encoder_hidden_states[B, S, 12]",
    down_block_types=("CrossAttnDownBlock2D", "DownBlock2D"),
    up_block_types=("UpBlock2D", "CrossAttnUpBlock2D"),
    cross_attention_dim=12,
    attention_head_dim=4,
    **UNET,
)
diffusion(
    "vae",
    "AutoencoderKL",
    lambda b, n: {"sample": torch.randn(b, 3, 8 + 4 * n, 12)},
    "sample[B, 3, H, W]",
    down_block_types=("DownEncoderBlock2D",) * 2,
    up_block_types=("UpDecoderBlock2D",) * 2,
    **UNET,
)
diffusion(
    "dit",
    "DiTTransformer2DModel",
    lambda b, n: {
        "hidden_states": torch.randn(b, 4, 8, 8),
        "timestep": steps(b),
        "class_labels": steps(b) % 10,
    },
    num_attention_heads=2,
    attention_head_dim=8,
    num_layers=2,
    sample_size=8,
    num_embeds_ada_norm=10,
)
own(
    "nn.Transformer",
    lambda: nn.Transformer(16, 2, 2, 2, 24, batch_first=True),
    lambda b, n: {"src": torch.randn(b, 5 + n, 16), "tgt": torch.randn(b, 4 + 3 * n, 16)},
    "src[B, S, 16], tgt[B, T, 16]",
)

for family in words(
    """
    distilbert electra xlm-roberta camembert mpnet ernie roformer convbert nystromformer
    megatron-bert rembert data2vec-text layoutlm xlm flaubert splinter modernbert
    """
):
    text(family, pad_token_id=1)
text("squeezebert", embedding_size=32)
text("fnet", mask=False)
text("xlnet")
text("mobilebert", intra_bottleneck_size=32)
text("esm", position_embedding_type="rotary", pad_token_id=1)
text("funnel", "AutoModelForMaskedLM", block_sizes=[1, 1])
text("longformer", attention_window=4)
text("big_bird", attention_type="original_full")
for family in [
    "mistral",
    "qwen2",
    "gemma",
    "phi",
    "phi3",
    "gpt_neox",
    "opt",
    "bloom",
    "mpt",
    "stablelm",
    "starcoder2",
    "olmo",
    "olmo2",
    "cohere",
    "granite",
    "gpt_bigcode",
    "biogpt",
    "xglm",
    "persimmon",
    "nemotron",
    "glm",
    "helium",
    "smollm3",
    "openai-gpt",
    "ctrl",
    "mixtral",
    "qwen2_moe",
    "qwen3_moe",
    "olmoe",
]:
    causal(family)
causal("gemma3_text", sliding_window=4)
causal("gptj", rotary_dim=4)
causal("codegen", rotary_dim=4)
causal("gpt_neo", attention_types=[[["global", "local"], 1]], window_size=4)
causal("mamba", state_size=4)
for family in [
    "mt5",
    "umt5",
    "mbart",
    "pegasus",
    "blenderbot",
    "m2m_100",
    "plbart",
    "mvp",
    "longt5",
]:
    seq2seq(family)
seq2seq("marian", decoder_vocab_size=99, decoder_start_token_id=1)
for family in ["beit", "dinov2", "data2vec-vision", "vit_msn", "ijepa"]:
    vision(family)
for family in ["deit", "clip_vision_model", "siglip_vision_model", "yolos", "dinov3_vit"]:
    vision(family, "AutoModel", **({"image_size": [32, 32]} if family == "yolos" else {}))
vision(
    "swinv2",
    small=False,
    image_size=32,
    patch_size=2,
    embed_dim=8,
    depths=[2, 2],
    num_heads=[2, 2],
    window_size=4,
)
vision("convnextv2", small=False, size=64, free=True, **STAGES)
vision("regnet", small=False, size=64, free=True, embedding_size=8, groups_width=4, **STAGES)
vision("poolformer", small=False, size=64, free=True, **STAGES)
vision("bit", small=False, size=64, embedding_size=8, num_groups=2, **STAGES)
vision("mobilenet_v1", small=False, size=64, depth_multiplier=0.25)
vision(
    "mobilevit",
    small=False,
    size=64,
    hidden_sizes=[16, 16, 16],
    neck_hidden_sizes=[8, 8, 8, 8, 8, 8, 16],
)
vision("mobilevitv2", small=False, size=64, width_multiplier=0.25)
vision(
    "efficientnet",
    small=False,
    size=64,
    width_coefficient=0.25,
    depth_coefficient=0.3,
    hidden_dim=320,
)
vision(
    "levit",
    "AutoModel",
    small=False,
    size=64,
    image_size=64,
    hidden_sizes=[16, 32, 48],
    depths=[1, 1, 1],
    num_attention_heads=[2, 2, 2],
    key_dim=[8, 8, 8],
)
vision("cvt", small=False, size=64, embed_dim=[8, 16, 24], num_heads=[1, 2, 2], depth=[1, 2, 3])
vision("pvt", small=False, size=64, image_size=64, num_attention_heads=[1, 2, 2, 4], **STAGES)
vision("pvt_v2", small=False, size=64, num_attention_heads=[1, 2, 2, 4], **STAGES)
vision(
    "focalnet", small=False, size=64, embed_dim=8, hidden_sizes=[8, 16, 32, 64], depths=[1, 1, 1, 1]
)
vision("swiftformer", small=False, size=64, embed_dims=[8, 16, 24, 32], depths=[1, 1, 2, 1])
vision("hiera", small=False, size=64, image_size=[64, 64], embed_dim=8, depths=[1, 1, 2, 1])
vision(
    "glpn",
    "AutoModelForDepthEstimation",
    64,
    small=False,
    num_attention_heads=[1, 2, 2, 4],
    decoder_hidden_size=16,
    **STAGES,
)
vision(
    "dpt",
    "AutoModelForDepthEstimation",
    num_hidden_layers=4,
    backbone_out_indices=[0, 1, 2, 3],
    neck_hidden_sizes=[8, 8, 16, 16],
    fusion_hidden_size=8,
)
vision(
    "swin2sr",
    "AutoModelForImageToImage",
    16,
    small=False,
    image_size=16,
    embed_dim=8,
    depths=[2],
    num_heads=[2],
    window_size=4,
)
for family in ["hubert", "wavlm", "unispeech", "sew", "wav2vec2-conformer"]:
    speech(family, num_conv_pos_embeddings=8)
speech("data2vec-audio", num_conv_pos_embeddings=2)
own(
    "whisper",
    lambda: transformer(
        "whisper", "AutoModelForSpeechSeq2Seq", num_mel_bins=8, max_source_positions=10
    ),
    lambda b, n: {
        "input_features": torch.randn(b, 8, 20),
        "decoder_input_ids": torch.randint(3, 90, (b, 4 + n)),
    },
    "input_features[B, 8, 20], decoder_input_ids[B, T]",
)
own(
    "ast",
    lambda: transformer("audio-spectrogram-transformer", num_mel_bins=16, max_length=24),
    lambda b, n: {"input_values": torch.randn(b, 24, 16)},
)
own(
    "videomae",
    lambda: transformer("videomae", num_frames=4),
    lambda b, n: {"pixel_values": torch.randn(b, 4, 3, 32, 32)},
)
TOWER = {
    "hidden_size": 32,
    "intermediate_size": 48,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
}
own(
    "clip",
    lambda: transformer(
        "clip",
        text_config=TOWER | {"vocab_size": 99},
        vision_config=TOWER | {"image_size": 32, "patch_size": 8},
    ),
    lambda b, n: tokens(n) | {"pixel_values": torch.randn(b + 2, 3, 32, 32)},
    "input_ids[B, T], attention_mask[B, T], pixel_values[N, 3, 32, 32]",
)
own(
    "detr",
    lambda: transformer(
        "detr",
        "AutoModelForObjectDetection",
        num_queries=5,
        backbone_config={
            "model_type": "resnet",
            "embedding_size": 8,
            "out_features": ["stage4"],
            **STAGES,
        },
    ),
    lambda b, n: {"pixel_values": torch.randn(b, 3, 64 + 32 * n, 96)},
    "pixel_values[B, 3, H, W]",
)
diffusion(
    "vq",
    "VQModel",
    lambda b, n: {"sample": torch.randn(b, 3, 8, 8)},
    block_out_channels=(16,),
    norm_num_groups=8,
)
diffusion(
    "tiny_vae",
    "AutoencoderTiny",
    lambda b, n: {"sample": torch.randn(b, 3, 16, 16)},
    encoder_block_out_channels=(8,) * 4,
    decoder_block_out_channels=(8,) * 4,
)
diffusion(
    "unet_1d",
    "UNet1DModel",
    lambda b, n: {"sample": torch.randn(b, 2, 128), "timestep": steps(b)},
    block_out_channels=(32, 32, 32),
    extra_in_channels=64,
)
diffusion(
    "sd3",
    "SD3Transformer2DModel",
    lambda b, n: {
        "hidden_states": torch.randn(b, 4, 8, 8),
        "encoder_hidden_states": torch.randn(b, 5, 12),
        "pooled_projections": torch.randn(b, 6),
        "timestep": steps(b),
    },
    sample_size=8,
    in_channels=4,
    out_channels=4,
    num_layers=2,
    attention_head_dim=8,
    num_attention_heads=2,
    joint_attention_dim=12,
    caption_projection_dim=16,
    pooled_projection_dim=6,
    pos_embed_max_size=8,
)
diffusion(
    "flux",
    "FluxTransformer2DModel",
    lambda b, n: {
        "hidden_states": torch.randn(b, 6, 4),
        "encoder_hidden_states": torch.randn(b, 5, 12),
        "pooled_projections": torch.randn(b, 6),
        "timestep": torch.rand(b),
        "img_ids": torch.rand(6, 3),
        "txt_ids": torch.rand(5, 3),
    },
    in_channels=4,
    num_layers=1,
    num_single_layers=1,
    attention_head_dim=8,
    num_attention_heads=2,
    joint_attention_dim=12,
    pooled_projection_dim=6,
    axes_dims_rope=(2, 2, 4),
)
diffusion(
    "pixart",
    "PixArtTransformer2DModel",
    lambda b, n: {
        "hidden_states": torch.randn(b, 4, 8, 8),
        "encoder_hidden_states": torch.randn(b, 5, 12),
        "timestep": steps(b),
    },
    sample_size=8,
    num_layers=2,
    attention_head_dim=8,
    num_attention_heads=2,
    cross_attention_dim=16,
    caption_channels=12,
)

for family in words(
    """
    bert-generation roberta-prelayernorm xlm-roberta-xl markuplm mra yoso ibert roc_bert
    """
):
    text(family, pad_token_id=1)
text("canine", num_hash_buckets=64)
text("luke", entity_vocab_size=10, entity_emb_size=8)
text("tapas")
text("lilt", hidden_size=48, channel_shrink_ratio=4)
for family in words(
    """
    arcee apertus cohere2 diffllama ernie4_5 exaone4 glm4 olmo3 seed_oss vaultgemma granitemoe
    phimoe glm4_moe gpt_oss jetmoe gpt_neox_japanese rwkv lfm2 falcon_mamba doge
    """
):
    causal(family)
causal(
    "deepseek_v3",
    num_key_value_heads=4,
    q_lora_rank=8,
    kv_lora_rank=8,
    qk_rope_head_dim=8,
    qk_nope_head_dim=4,
    v_head_dim=8,
    n_group=2,
    topk_group=1,
    first_k_dense_replace=1,
)
causal(
    "deepseek_v2",
    num_key_value_heads=4,
    q_lora_rank=8,
    kv_lora_rank=8,
    qk_rope_head_dim=8,
    qk_nope_head_dim=4,
    v_head_dim=8,
    first_k_dense_replace=1,
)
causal("llama4_text", intermediate_size_mlp=48)
causal("mamba2", num_heads=8, n_groups=1, state_size=4, chunk_size=4)
causal("recurrent_gemma", lru_width=32, num_hidden_layers=3)
for family in ["blenderbot-small", "pegasus_x", "bigbird_pegasus"]:
    seq2seq(family)
seq2seq("switch_transformers", num_sparse_encoder_layers=1, num_sparse_decoder_layers=1)
vision("vit_mae", "AutoModel", mask_ratio=0.0)
vision("dinov2_with_registers")
vision("vitdet", "AutoModel", pretrain_image_size=32, use_relative_position_embeddings=True)
vision(
    "donut-swin",
    "AutoModel",
    small=False,
    image_size=32,
    patch_size=2,
    embed_dim=8,
    depths=[2, 2],
    num_heads=[2, 2],
    window_size=3,
)
vision("textnet", "AutoModel", 64, small=False)
vision(
    "upernet",
    "AutoModelForSemanticSegmentation",
    64,
    small=False,
    hidden_size=8,
    use_auxiliary_head=False,
    backbone_config={
        "model_type": "convnext",
        "out_features": ["stage1", "stage2", "stage3", "stage4"],
        **STAGES,
    },
)
RESNET = {
    "model_type": "resnet",
    "embedding_size": 8,
    "out_features": ["stage3", "stage4"],
    **STAGES,
}
vision("conditional_detr", "AutoModelForObjectDetection", 64, num_queries=5, backbone_config=RESNET)
vision(
    "deformable_detr",
    "AutoModelForObjectDetection",
    64,
    num_queries=5,
    backbone_config=RESNET,
    num_feature_levels=2,
)
vision(
    "depth_anything",
    "AutoModelForDepthEstimation",
    28,
    small=False,
    reassemble_hidden_size=32,
    neck_hidden_sizes=[8, 8, 16, 16],
    fusion_hidden_size=8,
    backbone_config={
        "model_type": "dinov2",
        **TOWER,
        "num_hidden_layers": 4,
        "out_indices": [1, 2, 3, 4],
        "reshape_hidden_states": False,
    },
)
own(
    "timesformer",
    lambda: transformer("timesformer", num_frames=2),
    lambda b, n: {"pixel_values": torch.randn(b, 2, 3, 32, 32)},
)
own(
    "vivit",
    lambda: transformer("vivit", num_frames=4),
    lambda b, n: {"pixel_values": torch.randn(b, 4, 3, 32, 32)},
)
own(
    "wav2vec2-bert",
    lambda: transformer("wav2vec2-bert", feature_projection_input_dim=8),
    lambda b, n: {"input_features": torch.randn(b, 9 + n, 8)},
    "input_features[B, T, 8]",
)
own(
    "encodec",
    lambda: transformer(
        "encodec",
        small=False,
        hidden_size=8,
        num_filters=2,
        codebook_size=16,
        upsampling_ratios=[2, 2],
        target_bandwidths=[48.0],
    ),
    lambda b, n: {"input_values": torch.randn(b, 1, 40)},
)
own(
    "patchtst",
    lambda: transformer(
        "patchtst", num_input_channels=2, context_length=16, patch_length=4, patch_stride=2
    ),
    lambda b, n: {"past_values": torch.randn(b, 16, 2)},
)
own(
    "patchtsmixer",
    lambda: transformer(
        "patchtsmixer", num_input_channels=2, context_length=16, patch_length=4, patch_stride=2
    ),
    lambda b, n: {"past_values": torch.randn(b, 16, 2)},
)
own(
    "speech_to_text",
    lambda: transformer("speech_to_text", conv_channels=8, input_feat_per_channel=8),
    lambda b, n: {
        "input_features": torch.randn(b, 20 + 3 * n, 8),
        "decoder_input_ids": torch.randint(3, 90, (b, 4 + n)),
    },
    "input_features[B, S, 8], decoder_input_ids[B, T]",
)
for name in ("siglip", "blip"):
    own(
        name,
        lambda name=name: transformer(
            name,
            text_config=TOWER | {"vocab_size": 99},
            vision_config=TOWER | {"image_size": 32, "patch_size": 8},
        ),
        lambda b, n: tokens(n, False) | {"pixel_values": torch.randn(b, 3, 32, 32)},
        "input_ids[B, T], pixel_values[B, 3, 32, 32]",
    )
diffusion(
    "unet_3d",
    "UNet3DConditionModel",
    lambda b, n: {
        "sample": torch.randn(b, 4, 2, 8, 8),
        "timestep": steps(b),
        "encoder_hidden_states": torch.randn(b, 5, 12),
    },
    down_block_types=("CrossAttnDownBlock3D", "DownBlock3D"),
    up_block_types=("UpBlock3D", "CrossAttnUpBlock3D"),
    cross_attention_dim=12,
    attention_head_dim=4,
    **UNET,
)
diffusion(
    "unet_2d_skip",
    "UNet2DModel",
    lambda b, n: {"sample": torch.randn(b, 3, 8, 8), "timestep": steps(b)},
    down_block_types=("SkipDownBlock2D", "AttnSkipDownBlock2D"),
    up_block_types=("AttnSkipUpBlock2D", "SkipUpBlock2D"),
    time_embedding_type="fourier",
    block_out_channels=(32, 32),
    layers_per_block=1,
    norm_num_groups=None,
)
diffusion(
    "sana",
    "SanaTransformer2DModel",
    lambda b, n: {
        "hidden_states": torch.randn(b, 4, 4, 4),
        "encoder_hidden_states": torch.randn(b, 5, 12),
        "timestep": steps(b),
    },
    in_channels=4,
    out_channels=4,
    num_attention_heads=2,
    attention_head_dim=4,
    num_layers=2,
    num_cross_attention_heads=2,
    cross_attention_head_dim=4,
    cross_attention_dim=8,
    caption_channels=12,
    sample_size=4,
)
diffusion(
    "wan",
    "WanTransformer3DModel",
    lambda b, n: {
        "hidden_states": torch.randn(b, 4, 2, 4, 4),
        "timestep": steps(b),
        "encoder_hidden_states": torch.randn(b, 5, 12),
    },
    num_attention_heads=2,
    attention_head_dim=12,
    in_channels=4,
    out_channels=4,
    text_dim=12,
    freq_dim=8,
    ffn_dim=16,
    num_layers=2,
    rope_max_seq_len=32,
)
