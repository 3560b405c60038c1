"""What the generated cases leave out: dropout, empty rows, the module's layout, and oracles that
only one combination of many arguments reaches."""

import hndl.torch
import pytest
import torch
from torch import nn
from torch.testing import assert_close

import opspec

PADDED = "x[B, T, 16], mask[B, T]:bool -> out\n"


def build(text):
    return opspec.resolve(text).build(seed=0)


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.mark.parametrize(
    "call",
    [
        "attention(4, mask=mask)",
        "attention(4, causal=True, window_size=2, kv_heads=2, mask=mask)",
        "attention(4, causal=True, logit_softcap=5.0, mask=mask)",
        "cross_attention(x, x, 4, mask=mask)",
        "pool_tokens('mean', mask=mask)",
        "pool_tokens('max', mask=mask)",
        "pool_tokens('last', mask=mask)",
    ],
)
def test_a_row_that_is_all_padding_has_finite_results_and_no_gradient(call):
    model = build(PADDED + call)
    x = torch.randn(2, 3, 16, requires_grad=True)
    out = model(x, torch.tensor([[False, False, False], [False, True, True]]))
    out.sum().backward()
    assert all(t.isfinite().all() for t in (out, x.grad, *(p.grad for p in model.parameters())))
    assert not x.grad[0].any()
    assert x.grad[1].any()


@pytest.mark.parametrize(
    "call",
    [
        "attention(4, dropout=0.5)",
        "attention(4, dropout=0.5, logit_softcap=5.0)",
        "cross_attention(x, x, 4, dropout=0.5)",
        "add(*joint_attention(x, x, 4, dropout=0.5))",
        "feed_forward(8, dropout=0.5)",
    ],
)
def test_dropout_is_unbiased_noise_in_training_alone(call):
    model = build(f"x[B, T, 16] -> out\n{call}")
    x = torch.randn(1, 3, 16).expand(4000, 3, 16)
    noisy, steady = model(x), model.eval()(x)
    assert noisy.std(0).min() > 0.01
    assert steady.std(0).max() < 1e-6
    assert_close(noisy.mean(0), steady[0], atol=0.04, rtol=0)


def test_a_block_holds_only_the_parts_that_are_switched_on():
    def leaves(options):
        model = build(f"x[B, T, 16] -> out\ntransformer_block(4, {options})")
        return [type(m).__name__ for m in model.modules() if not list(m.children())]

    attention, mlp = ["Linear"] * 4, ["Linear", "GELU", "Linear"]
    assert leaves("") == ["LayerNorm", *attention, "Add", "LayerNorm", *mlp, "Add"]
    assert leaves("dropout=0.1").count("Dropout") == 2


def test_projections_are_called_as_modules():
    model = build("x[B, T, 16] -> out\ntransformer_block(4, rope=True, qk_norm='rms_norm')")
    called = []
    for name, module in model[0].named_modules():
        if type(module) is nn.Linear:
            module.register_forward_hook(lambda *_, name=name: called.append(name))
    model(torch.randn(2, 3, 16))
    assert called == [*(f"attn.{p}_proj" for p in "qkvo"), "mlp.up", "mlp.down"]


def copy_into(layer, block):
    """Give one of torch's layers a block's weights."""
    pairs = {"linear1": "mlp.up", "linear2": "mlp.down"}
    pairs |= {name: name for name, _ in block.named_children() if name.startswith("norm")}
    for theirs, ours in {"self_attn": "attn", "multihead_attn": "cross_attn"}.items():
        if hasattr(layer, theirs):
            pairs[f"{theirs}.out_proj"] = f"{ours}.o_proj"
            for kind in ("weight", "bias"):
                parts = [block.get_parameter(f"{ours}.{p}_proj.{kind}") for p in "qkv"]
                layer.get_parameter(f"{theirs}.in_proj_{kind}").data = torch.cat(parts).detach()
    for theirs, ours in pairs.items():
        layer.get_submodule(theirs).load_state_dict(block[ours].state_dict())


@pytest.mark.parametrize("post_norm", [False, True])
def test_an_encoder_and_a_decoder_block_equal_torchs_layers(post_norm):
    model = build(f"""x[B, S, 16], y[B, T, 16], x_real[B, S]:bool, y_real[B, T]:bool -> out
memory = transformer_block(x, 4, post_norm={post_norm}, mask=x_real)
decoder_block(y, memory, 4, post_norm={post_norm}, mask=y_real, context_mask=x_real)""")
    for weight in model.parameters():
        nn.init.normal_(weight, std=0.4)
    options = {"batch_first": True, "norm_first": not post_norm}
    encoder = nn.TransformerEncoderLayer(16, 4, 64, 0.0, "gelu", **options)
    decoder = nn.TransformerDecoderLayer(16, 4, 64, 0.0, "gelu", **options)
    copy_into(encoder, model[0])
    copy_into(decoder, model[1])
    x, y = torch.randn(2, 7, 16), torch.randn(2, 5, 16)
    x_real, y_real = (
        torch.arange(7) < torch.tensor([[7], [3]]),
        torch.arange(5) < torch.tensor([[2], [5]]),
    )
    later = torch.ones(5, 5, dtype=torch.bool).triu(1)
    wanted = decoder(y, encoder(x, None, ~x_real), later, None, ~y_real, ~x_real)
    assert_close(model(x, y, x_real, y_real), wanted, atol=1e-4, rtol=1e-4)


def test_rotary_angles_stay_exact_at_positions_that_bfloat16_cannot_count():
    model, x = build("x[B, T, 8] -> out\nrope()"), torch.ones(1, 5000, 8)
    wanted = model(x)
    assert_close(model.bfloat16()(x.bfloat16()).float(), wanted, atol=0.02, rtol=0)


@pytest.mark.parametrize(
    "call",
    [
        "attention(4, bias=False, qkv_bias=True)",
        "attention(4, qkv_bias=False, kv_heads=0, head_dim=0, window_size=0, spatial_shape=(0, 0))",
        "attention(5, out_bias=False, kv_heads=1, head_dim=6, qk_norm='rms_norm')",
        "attention(4, qk_norm='l2_norm', rope=True, rope_scaling='ntk', rope_scale=2.0)",
        "attention(4, relative_position_bias=True, spatial_shape=(2, 4), logit_softcap=3.0)",
        "c = linear(x, 12)\ncross_attention(x, c, 4, kv_heads=2, head_dim=6, qk_norm='rms_norm')",
        "c = linear(x, 12)\n"
        "a, b = joint_attention(x, c, 4, head_dim=6, qk_norm='rms_norm', bias=False)\n"
        "d = linear(b, 32)\nadd(a, d)",
        "transformer_block(4, bias=False, hidden=10, layer_scale=True)",
        "transformer_block(4, post_norm=True, qkv_bias=False, zero_centered=True, hidden=0)",
        "transformer_block(4, ffn_kind='swiglu', activation='relu', mlp_ratio=2, out_bias=False)",
        "transformer_block(4, norm='rms_norm', qk_norm='rms_norm', kv_heads=2, head_dim=6)",
    ],
)
def test_arguments_change_the_parameter_count_as_they_do_in_hndl(call):
    shapes = {"input_shape": ("B", 8, 32), "output_shape": ("B", 8, 32)}
    theirs = hndl.torch.network(call, **shapes, device="cpu")
    assert opspec.resolve(call, **shapes).parameters == sum(p.numel() for p in theirs.parameters())
