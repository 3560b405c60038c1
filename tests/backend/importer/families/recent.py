"""Further families of transformers and diffusers."""

import torch

from .cases import (
    causal,
    diffusion,
    own,
    seq2seq,
    steps,
    text,
    tokens,
    transformer,
    vision,
    words,
)
from .libraries import STAGES, UNET
from .tasks import PICTURES, WORDS, coder, latents, task, towers

task("roberta", "QuestionAnswering", pad_token_id=1)
task("deberta-v2", "SequenceClassification", lambda ids: ids[:, 0] % 2)
task("modernbert", "MaskedLM", lambda ids: ids)
task("opt", "SequenceClassification")
task("electra", "PreTraining")
task("bloom", "TokenClassification")
for family in words(
    "cohere2_moe exaone_moe ministral3 hyperclovax mellum hy_v3 granite_swa laguna hrm_text"
):
    causal(family)
causal("hunyuan_v1_moe", head_dim=8)
causal("lfm2_moe", layer_types=["conv", "full_attention"], num_dense_layers=1)
causal("dots1", n_shared_experts=1)
for family in words("youtu minicpm3 glm4_moe_lite"):
    causal(
        family,
        num_key_value_heads=4,
        q_lora_rank=8,
        kv_lora_rank=8,
        qk_rope_head_dim=8,
        qk_nope_head_dim=4,
        v_head_dim=8,
    )
causal(
    "granitemoehybrid",
    mamba_n_heads=4,
    mamba_d_state=4,
    mamba_chunk_size=4,
    layer_types=["mamba", "attention"],
    shared_intermediate_size=16,
)
text("esmc", num_key_value_heads=4)
text("imagegpt")
text("visual_bert", visual_embedding_dim=8)
text("reformer", attn_layers=["local", "local"], axial_pos_embds=False, attention_head_size=8)
seq2seq(
    "t5gemma",
    encoder=WORDS | {"num_key_value_heads": 2, "head_dim": 8},
    decoder=WORDS | {"num_key_value_heads": 2, "head_dim": 8},
)
own(
    "bros",
    lambda: transformer("bros", hidden_size=64),
    lambda b, n: tokens(n) | {"bbox": torch.rand(b, [7, 12, 5][n], 4)},
    "input_ids[B, T], attention_mask[B, T], bbox[B, T, 4]",
)
own(
    "lxmert",
    lambda: transformer("lxmert", l_layers=1, x_layers=1, r_layers=1, visual_feat_dim=8),
    lambda b, n: (
        tokens(n) | {"visual_feats": torch.randn(b, 3, 8), "visual_pos": torch.rand(b, 3, 4)}
    ),
    "input_ids[B, T], attention_mask[B, T], visual_feats[B, 3, 8], visual_pos[B, 3, 4]",
)
towers("owlv2")
towers("aimv2")
towers(
    "align",
    vision_config={"width_coefficient": 0.25, "depth_coefficient": 0.3, "hidden_dim": 80},
    projection_dim=80,
)
vision("pp_lcnet", size=64, small=False, scale=0.25)
vision("rt_detr_resnet", "AutoBackbone", 64, small=False, embedding_size=8, **STAGES)
vision(
    "maskformer-swin",
    "AutoModel",
    small=False,
    image_size=32,
    patch_size=2,
    embed_dim=8,
    depths=[2, 2],
    num_heads=[2, 2],
    window_size=3,
)
vision("sam_hq_vision_model", "AutoModel", window_size=3, global_attn_indexes=[1], mlp_dim=48)
vision("internvl_vision", "AutoModel")
vision("idefics3_vision", "AutoModel")
vision(
    "zoedepth",
    "AutoModelForDepthEstimation",
    small=False,
    neck_hidden_sizes=[8, 8, 16, 16],
    fusion_hidden_size=8,
    bottleneck_features=8,
    num_relative_features=8,
    backbone_config=PICTURES
    | {
        "model_type": "beit",
        "patch_size": 16,
        "num_hidden_layers": 4,
        "out_indices": [1, 2, 3, 4],
        "reshape_hidden_states": False,
        "use_relative_position_bias": True,
    },
)
own(
    "qwen2_audio_encoder",
    lambda: transformer("qwen2_audio_encoder", num_mel_bins=8, max_source_positions=10),
    lambda b, n: {"input_features": torch.randn(b, 8, 20)},
)
own(
    "lasr_encoder",
    lambda: transformer(
        "lasr_encoder", num_key_value_heads=4, subsampling_conv_channels=4, num_mel_bins=8
    ),
    lambda b, n: {"input_features": torch.randn(b, 40 + 9 * n, 8)},
    "input_features[B, T, 8]",
)
own(
    "timesfm",
    lambda: transformer("timesfm", patch_length=4),
    lambda b, n: {
        "past_values": torch.randn(b, 16),
        "past_values_padding": torch.zeros(b, 16),
        "freq": torch.zeros(b, 1).long(),
    },
)
latents(
    "cogview3",
    "CogView3PlusTransformer2DModel",
    (4, 8, 8),
    lambda b: {name: torch.rand(b, 2) for name in ["original_size", "target_size", "crop_coords"]},
    in_channels=4,
    out_channels=4,
    num_layers=1,
    text_embed_dim=12,
    time_embed_dim=8,
    condition_dim=2,
    pos_embed_max_size=8,
    sample_size=8,
)
latents(
    "hunyuan_video",
    "HunyuanVideoTransformer3DModel",
    (4, 1, 4, 4),
    lambda b: {
        "encoder_attention_mask": torch.ones(b, 5),
        "pooled_projections": torch.randn(b, 6),
        "guidance": torch.rand(b),
    },
    in_channels=4,
    out_channels=4,
    num_layers=1,
    num_single_layers=1,
    num_refiner_layers=1,
    text_embed_dim=12,
    pooled_projection_dim=6,
    rope_axes_dim=(2, 2, 4),
)
latents(
    "chroma",
    "ChromaTransformer2DModel",
    (6, 4),
    lambda b: {"img_ids": torch.rand(6, 3), "txt_ids": torch.rand(5, 3)},
    in_channels=4,
    num_layers=1,
    num_single_layers=1,
    joint_attention_dim=12,
    axes_dims_rope=(2, 2, 4),
    approximator_num_channels=8,
    approximator_hidden_dim=8,
    approximator_layers=1,
)
latents(
    "cosmos",
    "CosmosTransformer3DModel",
    (4, 1, 4, 4),
    in_channels=4,
    out_channels=4,
    attention_head_dim=12,
    num_layers=1,
    text_embed_dim=12,
    adaln_lora_dim=4,
    max_size=(4, 8, 8),
    concat_padding_mask=False,
)
coder(
    "ltx_vae",
    "AutoencoderKLLTXVideo",
    (3, 9, 8, 8),
    latent_channels=8,
    block_out_channels=(8,) * 4,
    decoder_block_out_channels=(8,) * 4,
    layers_per_block=(1,) * 5,
    decoder_layers_per_block=(1,) * 5,
    patch_size=1,
)
coder(
    "asymmetric_vae",
    "AsymmetricAutoencoderKL",
    (3, 8, 8),
    down_block_out_channels=(32,),
    up_block_out_channels=(32,),
)
coder(
    "hunyuan_vae",
    "AutoencoderKLHunyuanVideo",
    (3, 5, 8, 8),
    latent_channels=4,
    block_out_channels=(8,) * 4,
    layers_per_block=1,
    norm_num_groups=4,
)
diffusion(
    "unet_motion",
    "UNetMotionModel",
    lambda b, n: {
        "sample": torch.randn(b, 4, 2, 8, 8),
        "timestep": steps(b),
        "encoder_hidden_states": torch.randn(2 * b, 5, 12),
    },
    down_block_types=("CrossAttnDownBlockMotion", "DownBlockMotion"),
    up_block_types=("UpBlockMotion", "CrossAttnUpBlockMotion"),
    cross_attention_dim=12,
    num_attention_heads=2,
    **UNET,
)
diffusion(
    "t2i_adapter",
    "T2IAdapter",
    lambda b, n: {"x": torch.randn(b, 3, 16, 16)},
    channels=[8, 8],
    downscale_factor=2,
)
