"""Small random models of transformers for each family, and their outputs beside ours."""

import copy
import json

import torch
import transformers

NO_TOKENS = dict.fromkeys(["pad_token_id", "bos_token_id", "eos_token_id"], 0)
# No two widths are equal, and none is the usual multiple of another.
LAYERS = {"hidden_size": 8, "intermediate_size": 12, "num_hidden_layers": 2}
ENCODER = {**LAYERS, "num_attention_heads": 2}
TEXT = {**ENCODER, "vocab_size": 50, "max_position_embeddings": 40}
LLAMA = {**TEXT, **NO_TOKENS, "num_key_value_heads": 1}
IMAGE = {**ENCODER, "image_size": 12, "patch_size": 3}
SIDES = {"d_model": 8, "encoder_layers": 1, "decoder_layers": 2}
SIDES |= {"encoder_attention_heads": 2, "decoder_attention_heads": 1}
SIDES |= {"encoder_ffn_dim": 12, "decoder_ffn_dim": 10}
RESNET = {"embedding_size": 4, "hidden_sizes": [16, 32], "depths": [2, 1]}
SIZES = {
    "albert": {**TEXT, "embedding_size": 6},
    "bert": TEXT,
    "camembert": TEXT,
    "clip": {
        "text_config": {**TEXT, **NO_TOKENS, "eos_token_id": 7},
        "vision_config": {**IMAGE, "hidden_size": 12, "num_attention_heads": 3},
        "projection_dim": 5,
    },
    "detr": {
        **SIDES,
        "num_queries": 5,
        "backbone_config": {**RESNET, "model_type": "resnet", "out_features": ["stage2"]},
    },
    "dinov2": {**IMAGE, "mlp_ratio": 3},
    "distilbert": {"dim": 8, "hidden_dim": 12, "n_layers": 2, "n_heads": 2, "vocab_size": 50},
    "gpt2": {**NO_TOKENS, "n_embd": 8, "n_layer": 2, "n_head": 2, "vocab_size": 50},
    "llama": LLAMA,
    "mistral": {**LLAMA, "sliding_window": 3},
    "qwen2": LLAMA,
    "qwen3": {**LLAMA, "head_dim": 6},
    "resnet": {**RESNET, "hidden_sizes": [12, 20]},
    "roberta": TEXT,
    "t5": {"vocab_size": 50, "d_model": 8, "d_ff": 12, "d_kv": 3, "num_heads": 2, "num_layers": 2},
    "vit": IMAGE,
    "wav2vec2": {
        **ENCODER,
        "conv_dim": [6, 4],
        "conv_kernel": [4, 3],
        "conv_stride": [3, 2],
        "num_conv_pos_embeddings": 4,
        "num_conv_pos_embedding_groups": 2,
    },
    "whisper": {**SIDES, **NO_TOKENS, "vocab_size": 50, "max_source_positions": 10},
    "xlm-roberta": TEXT,
}


def config_of(family, **changes):
    sizes = copy.deepcopy(SIZES[family] | {"num_labels": 3} | changes)
    return transformers.CONFIG_MAPPING[family](**sizes)


def saved(architecture, config, folder, **options):
    torch.manual_seed(0)
    model = getattr(transformers, architecture)(config, **options).eval()
    with torch.no_grad():
        for name, weight in [*model.named_parameters(), *model.named_buffers()]:
            # As they start, norms are equal, biases zero and attention nearly even.
            if weight.is_floating_point() and "inv_freq" not in name:
                weight.add_(0.6 * torch.rand_like(weight) - 0.3)
    model.save_pretrained(folder)
    return model


def edit_config(folder, **changes):
    path = folder / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def _keep(length, real, left=False):
    mask = torch.arange(length) < torch.tensor([[length], [real]])
    return mask.flip(1) if left else mask


def _image(config):
    size = config.image_size
    return torch.randn(2, config.num_channels, *(size if isinstance(size, list) else [size] * 2))


def calls(theirs):
    """Our positional inputs and their keywords, for a call without a mask and calls with one."""
    config, kind = theirs.config, theirs.config.model_type
    ids, mask = torch.randint(1, 50, (2, 23)), _keep(23, 14, left=True)
    places = (mask.cumsum(1) - 1).clamp(min=0)
    if "bert" in kind:
        ids[1, 14:] = ids[0, 4] = config.pad_token_id  # which take no position in RoBERTa
        main, more = {"input_ids": ids}, {"attention_mask": _keep(23, 14)}
        if kind != "distilbert":
            more["token_type_ids"] = torch.randint(config.type_vocab_size, (2, 23))
    elif kind == "t5":
        main, more = {"input_ids": ids}, {"attention_mask": _keep(23, 14)}
        if hasattr(theirs, "decoder"):
            main["decoder_input_ids"] = ids[:, :19].flip(0)
    elif kind == "whisper":
        mel = torch.randn(2, config.num_mel_bins, 2 * config.max_source_positions)
        main = {"input_features": mel, "decoder_input_ids": ids}
        more = {"decoder_attention_mask": mask, "decoder_position_ids": places}
    elif kind == "clip":
        ids[:, 9] = config.text_config.eos_token_id
        main = {"pixel_values": _image(config.vision_config), "input_ids": ids}
        more = {"attention_mask": _keep(23, 5)}
    elif kind == "detr":
        main = {"pixel_values": torch.randn(2, config.backbone_config.num_channels, 40, 52)}
        more = {"pixel_mask": _keep(52, 30)[:, None].expand(2, 40, 52)}
    elif kind == "wav2vec2":
        samples = 40 * config.inputs_to_logits_ratio
        main = {"input_values": torch.randn(2, samples)}
        more = {"attention_mask": _keep(samples, samples // 2 + 1)}
    elif kind == "vit":
        main, more = {"pixel_values": _image(config)}, {}
    elif kind in ("dinov2", "resnet"):
        main, more = {"pixel_values": torch.randn(2, config.num_channels, 45, 62)}, {}
    else:
        ids[0, -3:] = config.pad_token_id or 0
        main, more = {"input_ids": ids}, {"attention_mask": mask, "position_ids": places}
    return [main, main | more] if more else [main]


def expected(theirs):
    """For each call, our inputs, their outputs, and the positions that are not left padding."""
    found = []
    for named in calls(theirs):
        with torch.no_grad():
            result = theirs(**named)
        outputs = [value for value in result.values() if torch.is_tensor(value)]
        if theirs.config.model_type == "clip":
            outputs = [result.logits_per_image, result.image_embeds, result.text_embeds]
        inputs = [value for name, value in named.items() if "position_ids" not in name]
        found.append((inputs, outputs, inputs[-1] if len(inputs) < len(named) else None))
    return found


def assert_same(ours, cases, note=""):
    for inputs, outputs, real in cases:
        with torch.no_grad():
            result = ours(*inputs)
        results = result if isinstance(result, tuple) else (result,)
        # They also give what lies between the layers, such as the encoder's output.
        for got, wanted in zip(results, outputs[: len(results)], strict=True):
            if wanted.ndim == 4 and got.ndim == 2:  # their ResNet keeps the axes that it pools
                wanted = wanted.flatten(1)
            if real is not None and got.shape[:2] == real.shape:
                got, wanted = got[real], wanted[real]
            assert got.shape == wanted.shape, note
            assert (got - wanted).abs().max() <= 1e-4 * wanted.abs().max(), note
