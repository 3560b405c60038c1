"""What the generated cases leave out: dropout, empty rows, the module's layout, and oracles that
only one combination of many arguments reaches."""

import hndl.torch
import pytest
import torch
from torch import nn
from torch.testing import assert_close

import opspec
from opspec.backend.model.samples import sample_inputs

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


@pytest.mark.parametrize("bias_kv", [False, True])
@pytest.mark.parametrize("zero", [False, True])
def test_cross_attention_with_every_input_equals_torchs_layer(bias_kv, zero):
    model = build(f"""q[B, T, 8], k[B, S, 6], v[B, S, 3], real[B, S], sees[B, T, S],
        extra[1, 2, T, S] -> out
cross_attention(
    q, k, 2, value=v, mask=real, attn_mask=sees, attn_bias=extra, add_bias_kv={bias_kv},
    add_zero_attn={zero},
)""")
    layer = nn.MultiheadAttention(8, 2, 0.0, True, bias_kv, zero, 6, 3, batch_first=True)
    state = {key.replace("o_proj", "out_proj"): w for key, w in model[0].state_dict().items()}
    state["in_proj_bias"] = torch.cat([state.pop(f"{p}_proj.bias") for p in "qkv"])
    state |= {f"{p}_proj_weight": state.pop(f"{p}_proj.weight") for p in "qkv"}
    layer.load_state_dict(state)
    # As many samples as heads, so that only the meaning of a mask's first axis tells them apart.
    q, k, v, extra = map(torch.randn, [(2, 4, 8), (2, 5, 6), (2, 5, 3), (1, 2, 4, 5)])
    real, sees = torch.arange(5) < torch.tensor([[5], [3]]), torch.rand(2, 4, 5) < 0.6
    sees[..., 0] = True
    scores = extra.masked_fill(~(sees & real[:, None])[:, None], -torch.inf).flatten(0, 1)
    assert_close(model(q, k, v, real, sees, extra), layer(q, k, v, attn_mask=scores)[0])


def test_texts_packed_into_a_row_give_what_they_give_apart():
    model = build("""x[B, T, 16], same?[B, T, T], places?[B, T] -> out
pos_embed(8, position_ids=places)
transformer_block(2, causal=True, rope=True, attn_mask=same, position_ids=places)""")
    x, text = torch.randn(1, 7, 16), torch.tensor([0, 0, 0, 1, 1, 1, 1])
    packed = model(x, (text[:, None] == text)[None], torch.tensor([[0, 1, 2, 0, 1, 2, 3]]))
    assert_close(packed, torch.cat([model(x[:, :3]), model(x[:, 3:])], 1))


@pytest.mark.parametrize("cap", [0.0, 5.0])
@pytest.mark.parametrize("port", ["attn_mask", "attn_bias"])
def test_a_query_that_a_table_leaves_no_key_mixes_to_zero(port, cap):
    call = f"attention(2, {port}=table, logit_softcap={cap}, bias=False)"
    model = build(f"x[B, T, 8], table[T, T] -> out\n{call}")
    x, sees = torch.randn(2, 3, 8, requires_grad=True), torch.ones(3, 3).tril(-1)
    out = model(x, sees.bool() if port == "attn_mask" else sees.log())
    out.sum().backward()
    assert not out[:, 0].any() and out[:, 1:].all()
    assert x.grad.isfinite().all()


def test_every_optional_input_of_a_block_may_be_none():
    names = ["attn_mask", "attn_bias", "position_ids", "pos"]
    names += ["cross_attn_mask", "cross_attn_bias", "context_pos"]
    shapes = ["T, T", "T, T", "B, T", "B, T, 8", "T, T", "T, T", "B, T, 8"]
    ports = ", ".join(f"{name}?[{shape}]" for name, shape in zip(names, shapes, strict=True))
    given = ", ".join(f"{name}={name}" for name in names)
    full = build(f"x[B, T, 8], {ports} -> out\ndecoder_block(x, x, 2, rope=True, {given})")
    plain, x = build("x[B, T, 8] -> out\ndecoder_block(x, x, 2, rope=True)"), torch.randn(2, 3, 8)
    assert_close(full(x), plain(x))


@pytest.mark.parametrize("call", ["attention", "transformer_block"])
@pytest.mark.parametrize("table", ["4, 5, 5", "2, 3, 5, 5", "2, 5", "5, 1", "5", "1, 1, 1, 5, 5"])
@pytest.mark.parametrize("port", ["attn_mask", "attn_bias"])
def test_a_table_that_does_not_fit_the_scores_is_refused(call, table, port, refused):
    error = refused(f"x[2, 5, 8], table[{table}] -> out\n{call}(4, {port}=table)")
    assert error.code == "E_CONSTRAINT"
    assert port in str(error)


def test_t5s_buckets_start_where_the_formula_says():
    model = build("x[B, T] -> out\nrelative_position_bias(1)")
    model[0].weight.data = torch.arange(32.0)[:, None]
    buckets = model(torch.zeros(1, 200))[0, 0].long()
    earlier, later = buckets[:, 0].tolist(), buckets[0].tolist()
    assert [earlier.index(n) for n in range(16)] == [*range(9), 12, 16, 23, 32, 46, 64, 91]
    assert later == [0, *(16 + n for n in earlier[1:])]


def assert_same_in_onnx(model, inputs, folder):
    onnxruntime = pytest.importorskip("onnxruntime")
    opspec.export_onnx(model, folder / "net.onnx")
    session = onnxruntime.InferenceSession(folder / "net.onnx")
    (out,) = session.run(None, {name: tensor.numpy() for name, tensor in inputs.items()})
    assert_close(torch.from_numpy(out), model(**inputs))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("shapes", "options"),
    [
        (["T, 4", "S, 4", "S, 3", "S"], ""),
        (["B, 2, T, 4", "B, 1, S, 4", "S, 3", "T, S"], "scale=0.3"),
        (["B, 3, 4, T, 4", "B, 1, 2, S, 4", "4, S, 3", "B, 1, 1, T, S"], "enable_gqa=True"),
    ],
)
def test_attention_that_broadcasts_goes_to_onnx(shapes, options, tmp_path):
    ports = ", ".join(f"{name}[{shape}]" for name, shape in zip("qkvm", shapes, strict=True))
    model = build(f"{ports} -> out\nscaled_dot_product_attention(q, k, v, m, {options})").eval()
    assert_same_in_onnx(model, sample_inputs(model.plan, {"B": 1, "T": 5, "S": 7}), tmp_path)


@pytest.mark.slow
def test_a_bias_that_hides_every_key_gives_zero_in_onnx(tmp_path):
    model = build("""x[B, T, 4], m[T, T] -> out
scaled_dot_product_attention(x, x, attention(x, 2, attn_bias=m), m)""").eval()
    inputs = {"x": torch.randn(2, 3, 4), "m": torch.ones(3, 3).tril(-1).log()}
    assert_same_in_onnx(model, inputs, tmp_path)
