"""How the time axis goes through networks of several ops, and where it is refused."""

import pytest
import torch

import opspec

TOKENS = "x[B, T, 8] -> out\n"
CONV = "channels_last=True"
STREAMS = {
    "window": "attention(x, 4, kv_heads=2, causal=True, window_size=3, attn_bias=alibi(x, 4))",
    "sum of tables": """
table = 0.5 * alibi(x, 2) + relative_position_bias(x, 2, bidirectional=False)
attention(x, 2, causal=True, attn_bias=table, logit_softcap=2.0)""",
    "documents": """
document = cumsum(x[..., 0] > 0.5, 1)
first, second = broadcast_tensors(document[:, :, None], document[:, None, :])
attention(x, 2, causal=True, attn_mask=first == second, window_size=4)""",
    "mask of keys": "attention(x, 2, causal=True, attn_mask=(x[..., 0] > 0)[:, None])",
    "by hand": """
q = rope(rearrange(linear(8), "b t (h d) -> b h t d", h=2), heads=2)
y = scaled_dot_product_attention(q, q[:, :1], q[:, 1:], is_causal=True, enable_gqa=True)
rearrange(y, "b h t d -> b t (h d)")""",
    "counted positions": "x + embedding(arange(T), 64, 8) + parameter(64, 8)[:T]",
    "time in the batch": """
y = linear(rearrange("b t d -> (b t) d"), 8)
gru(rearrange(y, "(b t) d -> b t d", t=T), 4)""",
    "down and up": f"""
conv1d(8, 3, stride=2, causal=True, {CONV})
transformer_block(2, causal=True, rope=True)
conv1d(6, 2, stride=3, {CONV})
lstm(4)
deconv1d(4, 5, stride=2, causal=True, {CONV})""",
    "padded and cut": f"""
y = x + conv1d(8, 4, padding=3, {CONV})[:, :T]
y + conv1d(y, 8, 3, padding=2, {CONV})[:, :-2]""",
    "late and padded": f"x + pad(conv1d(8, 4, {CONV}), 0, 0, 3, 0, value=1.5)",
    "token shift": "x - pad(x, 0, 0, 1, -1) + cumsum(x, 1)",
    "stacked frames": "gru(reshape(None, 16), 4)",
    "split frames": "gru(reshape(None, 4), 4)",
    "odd lengths": """
y = reshape(repeat_interleave(x, 2, 1)[:, 3:], None, 4)
reshape(reshape(y, None, 8), None, 2)""",
    "prefix": """
concat([expand(parameter(3, 8), B, -1, -1), cls_token(x)])
attention(2, causal=True)""",
    "one layer twice": 'attention(2, causal=True, name="a")\nattention(tie="a")',
    "first state": "gru(x, 4, h0=transpose(constant(relu(x), 1, 4, value=0.5), 0, 1))",
    "filled": """
y = x * fallback(full(B, T, 1, value=3)) + full(T, 8)
y + require_size(full(8, value=2), T, "<=", 20)""",
    "codes": "out, _, _ = vector_quantize(x, 5, dim=-1)",
    "scatter": "scatter_add(x, argmax(x, -1, keepdim=True), x, 2)",
    "experts": "mamba2(heads=2, head_dim=8, d_state=4, chunk_size=4)\nmoe(3, 8)\ndropout(0.5)",
}
REFUSED = {
    "attention(2)": "causal=True",
    "transformer_block(2)": "`n1.attn` is this call",
    "lstm(4, bidirectional=True)": "from its end",
    f"conv1d(8, 3, padding=1, {CONV})": "causal=True",
    f"conv1d(8, 3, stride=2, padding=1, {CONV})": "looks ahead",
    f"conv1d(8, 3, padding=2, padding_mode='circular', {CONV})": "looks ahead",
    "softmax(dim=1)": "looks ahead",
    "x - mean(x, 1, keepdim=True)": "looks ahead",
    "pool_tokens()": "looks ahead",
    "flip(1)": "looks ahead",
    "roll(1, 1)": "looks ahead",
    "x[:, -1]": "looks ahead",
    "pad(0, 0, 0, 1)": "looks ahead",
    "rearrange('b t (p d) -> b (p t) d', p=2)": "no steps along T add up to",
    "x @ transpose(x, 1, 2)": "no steps along T add up to",
    "reshape(8, T)": "mixes T with other axes",
    "softmax(x @ transpose(x, 1, 2)) @ x": "hide the later ones by a mask",
    "cross_attention(x, x, 2)": "looks ahead",
    "concat([x, x])": "looks ahead",
    "x + embedding(arange(T, 2 * T), 64, 8)": "looks ahead",
    "x[..., 0, None] + x[:, None, :, 0][:, :, :1]": "looks ahead",
    "_, h = gru(x, 8, return_state=True); x + h[0][:, None]": "a result for all of T",
    "masked_select(x, x > 0)": "looks ahead",
}


@pytest.mark.parametrize("name", STREAMS)
def test_steps_give_the_whole_pass(agrees, name):
    model = opspec.network(TOKENS + STREAMS[name], seed=0)
    agrees(model, {"x": torch.randn(2, 20, 8)})


@pytest.mark.parametrize("line", REFUSED)
def test_looking_ahead_is_refused_on_its_line(line):
    text = f"{TOKENS}x = linear(8)\n{line}\nidentity()"
    with pytest.raises(opspec.Error) as caught:
        opspec.stream(opspec.network(text, device="meta"))
    assert (caught.value.code, caught.value.diagnostics[0].line) == ("E_CONSTRAINT", 3)
    assert REFUSED[line] in str(caught.value)


def test_the_line_is_the_one_inside_a_block(fails):
    text = f"{TOKENS}def part(x):\n    relu()\n    return softmax(dim=1)\npart()"
    assert "4 |     return softmax" in fails("E_CONSTRAINT", opspec.stream, opspec.network(text))


def test_channels_first_sound_streams_on_its_last_axis(agrees):
    text = """x[B, T] -> out
mel_spectrogram(n_fft=16, hop_length=4, n_mels=4, center=False)
conv1d(4, 3, dilation=2, causal=True)
batch_norm()
max_pool(2)
upsample(scale_factor=3)"""
    model = opspec.network(text, seed=0)
    model(torch.randn(4, 64))  # so that the statistics are not their first values
    agrees(model, {"x": torch.randn(2, 50)}, axis=1, out_axis=2)


def test_a_last_state_is_that_of_the_positions_so_far():
    text = f"x[B, T, 8] -> out, last\ny = conv1d(4, 2, stride=2, causal=True, {CONV})\n"
    text += "out, h = gru(y, 4, return_state=True)\nlast = linear(h, 2)"
    model, x = opspec.network(text), torch.randn(2, 5, 8)
    session = opspec.stream(model)
    for count in range(1, 6):
        torch.testing.assert_close(session(x[:, count - 1 : count])[1], model(x[:, :count])[1])


def test_a_table_of_pairs_comes_as_rows_up_to_the_chunks_end(fails):
    text = "x[B, T, 8], seen[T, T]:bool -> out\nattention(x, 2, causal=True, attn_mask=seen)"
    model, x, seen = opspec.network(text), torch.randn(2, 7, 8), torch.rand(7, 7) < 0.6
    session = opspec.stream(model)
    parts = [session(x[:, a:b], seen[a:b, :b]) for a, b in ((0, 3), (3, 4))]
    assert "must be [3, 7]" in fails("E_RUNTIME", session, x[:, 4:], seen[4:, 4:])
    parts.append(session(x[:, 4:], seen[4:]))
    torch.testing.assert_close(torch.cat(parts, 1), model(x, seen))


def test_context_may_have_a_size_that_depends_on_data(agrees):
    text = "x[B, T, 8], rows[N, 8], keep[N]:bool -> out\n"
    text += "kept = index_select(rows, nonzero(keep)[:, 0], 0)\nx + mean(kept, 0)"
    context = {"rows": torch.randn(4, 8), "keep": torch.tensor([True, False, True, True])}
    agrees(opspec.network(text), {"x": torch.randn(2, 6, 8)}, **context)


def test_along_chooses_among_sizes(fails):
    model, x = opspec.network("x[B, S, T] -> out\ncumsum(2)"), torch.randn(2, 3, 4)
    assert "could be S or T" in fails("E_ARGUMENT", opspec.stream, model)
    assert "no run-time size `U`" in fails("E_ARGUMENT", opspec.stream, model, along="U")
    session = opspec.stream(model, along="T")
    torch.testing.assert_close(torch.cat([session(p) for p in x.split(2, 2)], 2), x.cumsum(2))
    fixed = opspec.network("x[B, 5, 8] -> out\nrelu()")
    assert "no run-time size to go along" in fails("E_ARGUMENT", opspec.stream, fixed)


class Imported(torch.nn.Module):
    """As people write it: positions by `arange`, heads by `view`, a convolution that is cut."""

    def __init__(self):
        super().__init__()
        self.places, self.qkv = torch.nn.Embedding(32, 8), torch.nn.Linear(8, 24)
        self.mix = torch.nn.Conv1d(8, 8, 3, padding=2)

    def forward(self, x):
        batch, length, _ = x.shape
        x = self.mix((x + self.places(torch.arange(length))).mT)[..., :-2].mT
        q, k, v = (t.view(batch, length, 2, 4).transpose(1, 2) for t in self.qkv(x).split(8, 2))
        mixed = torch.nn.functional.scaled_dot_product_attention(q, k, v, is_causal=True)
        return x + mixed.transpose(1, 2).reshape(batch, length, 8)


@pytest.mark.slow
def test_an_imported_module_streams(streamed):
    module, x = Imported().eval(), torch.randn(2, 12, 8)
    model = opspec.from_torch(module, x, shape="x[B, T, 8]")
    torch.testing.assert_close(streamed(model, {"x": x}, [1, 3, 1]), module(x))
