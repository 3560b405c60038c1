"""Realistic mistakes: each gives one diagnostic, on the right line, with what to change."""

import json
import re
import weakref

import pytest

import opspec

UNET = """x[B, 3, 96, 96] -> out[B, 2, 96, 96]
def double(x, channels):
    conv(channels, 3, padding=1)
    group_norm(8)
    relu()
skips = []
for channels in [16, 32, 64]:
    skips = skips + [double(channels)]
    max_pool(2)
h = double(128)
for skip, channels in zip(reversed(skips), [64, 32, 16]):
    up = deconv(h, channels, 2, stride=2)
    h = double(concat(up, skip), channels)
conv(kernel_size=1)"""
GPT = """ids[B, T]:int64 -> out[B, T, 1000]
width = 96
def block(x):
    h = x + attention(layer_norm(), 4, causal=True)
    linear(layer_norm(), 4 * width)
    gelu()
    return h + linear(width)
embedding(1000, width, name="table")
pos_embed(128)
for _ in range(4):
    block()
linear(bias=False, tie={"weight": "table.weight"})"""


@pytest.mark.parametrize(
    ("network", "old", "new", "line", "mentions"),
    [
        (UNET, "96, 96", "100, 100", 13, ["96 or 104", "iteration 1 of the loop on line 11"]),
        (UNET, "96, 96", "100, 75", 13, ["at 96 and axis 3 of the input `x` at 72"]),
        (UNET, ", padding=1", "", 13, ["`padding` = 1 in conv on line 3"]),
        (UNET, ", stride=2", "", 13, ["`stride` = 2 in deconv on line 12"]),
        (UNET, "2, stride=2", "3, stride=2, padding=1", 13, ["`output_padding` = 1"]),
        (UNET, "reversed(skips)", "skips", 13, ["is 96", "has 24"]),
        (UNET, "[16, 32, 64]", "[12, 32, 64]", 4, ["channels = 12", "call of block `double`"]),
        (UNET, "x[B, 3, 96, 96]", "x[B, 96, 96, 3]", 9, ["axis 3 of the input `x`"]),
        (GPT, " 4, causal", " 5, causal", 4, ["`heads` = 4 or 6"]),
        (GPT, "+ linear(width)", "+ linear(4 * width)", 7, ["`out_features` = 96"]),
        (GPT, "pos_embed(128)", "pos_embed()", 9, ["give `max_len` a value"]),
        (GPT, "table.weight", "embed.weight", 12, ["did you mean `table.weight`"]),
        (GPT, "T, 1000]", "T, 1024]", 12, ["[1024, 96]", "[1000, 96]"]),
        (GPT, "T, 1000]", "1000]", 12, ["has 3 axes"]),
        (GPT, "causal=", "is_causal=", 4, ["did you mean `causal`"]),
        (GPT, ", 4 * width)", ")", 5, ["`out_features`", "1 and 2 both work"]),
        (GPT, "    block()", "    block(width)", 11, ["`x` takes the current tensor"]),
    ],
    ids=lambda value: str(value)[:16],
)
def test_one_mistake_gives_one_useful_diagnostic(refused, network, old, new, line, mentions):
    opspec.resolve(network)
    error = refused(network.replace(old, new))
    assert [diagnostic.line for diagnostic in error.diagnostics] == [line]
    for text in mentions:
        assert text in str(error)


def test_a_conflict_shows_the_calls_that_set_the_numbers(refused):
    error = refused(
        "x[B, 8] -> out[B, 64]\nlinear(64)\na = relu()\nlinear(32)\nb = dropout()\na + b"
    )
    assert [label.span.text for label in error.diagnostics[0].labels] == [
        "linear(64)",
        "linear(32)",
    ]
    assert "relu()" not in str(error)
    assert re.search(r"<network>:6:1\n.*6 \| a \+ b\n  \| \^{5}\n", str(error), re.S)


def test_independent_mistakes_come_together_without_noise(refused):
    error = refused("""x[B, 3, 8, 8] -> out[B, 10]
conv(8, kernal_size=3)
rellu()
flatten()
h = linear(64)
linear(32) + h
reshape(4, 16)
attention(3)
attention(5)
flatten()
linear()""")
    assert [(d.line, d.code) for d in error.diagnostics] == [
        (2, "E_ARGUMENT"),
        (3, "E_NAME"),
        (6, "E_CONSTRAINT"),
        (8, "E_CONSTRAINT"),
        (9, "E_CONSTRAINT"),
    ]


def test_a_mistake_in_a_long_loop_hides_no_later_one(refused):
    error = refused("x[B, 4, 16] -> out\nfor _ in range(96):\n    attention(3)\nattention(5)")
    assert [diagnostic.line for diagnostic in error.diagnostics] == [3, 4]


def test_an_operator_points_to_its_broadcasting_form_only_where_that_could_help(refused):
    assert "use broadcast_mul" in str(refused("x[B, 4] -> out\nx[:, None] * x[..., None]"))
    assert "use broadcast_add" in str(refused("x[B, 1] -> out\nx + mean(1)"))
    assert "broadcast" not in str(refused("x[B, 3, 4] -> out\nx + mean(1)"))
    assert "broadcast" not in str(refused("x[B, 4] -> out\nx + linear(2)"))


def test_a_conflict_outranks_an_open_size(refused):
    error = refused("x[B, 4] -> out[B, 5]\nlinear()\nlinear(4)")
    assert [d.code for d in error.diagnostics] == ["E_CONSTRAINT", "E_AMBIGUOUS"]


@pytest.mark.parametrize(
    ("template", "wrong", "offered"),
    [
        ("x[B, 10, 1024] -> out\nattention({})", 12, (8, 16)),
        (
            "x[B, 1, {}, 64] -> out\nmax_pool(4)\nmax_pool(4)\nconcat(x, upsample(16))",
            700,
            (688, 704),
        ),
        ("x[B, 3, {0}, {0}] -> out[B, 196, 32]\npatch_embed(32, 16)", 230, (224,)),
        ("x[B, 3, {0}, {0}] -> out\npatch_embed(32, 16)", 230, (224, 240)),
    ],
)
def test_the_nearest_values_that_work(refused, template, wrong, offered):
    helps = refused(template.format(wrong)).diagnostics[0].helps
    assert any(re.search(rf"\b{' or '.join(map(str, offered))}( would work)?$", h) for h in helps)
    for value in offered:
        opspec.resolve(template.format(value))


def test_a_missing_stride_is_refused_at_run_time_sizes(refused):
    error = refused("x[B, 4, H, W] -> out\nconv(4, 3, stride=2, padding=1) + conv(x, 4, 1)")
    assert "grow at different rates with H" in str(error)


def test_advice_on_a_contract_without_a_batch_ends(refused):
    assert refused("x[4] -> a, b\na, b = chunk(x, chunks=2, dim=-2)").code == "E_CONSTRAINT"


def test_rendering_for_terminals_and_scripts(refused):
    error = refused("x[B, 4] -> out\né = 1; rellu()  # \x1b[31m")
    assert "\x1b" not in str(error) and "\x1b[1;31m" in error.render(color=True)
    found = json.loads(json.dumps(error.diagnostics[0].to_json()))
    assert (found["code"], found["line"], found["column"]) == ("E_NAME", 2, 8)


@pytest.mark.parametrize("text", ["resblock()", "inverted_residual()\nconv(3, 1)"])
def test_a_body_that_refuses_every_width_alike_says_why(refused, text):
    (diagnostic,) = refused(f"x[B, C, 8, 8] -> out\n{text}").diagnostics
    assert (diagnostic.code, diagnostic.line) == ("E_CONSTRAINT", 2)
    assert "known only at run time" in diagnostic.message


def test_advice_limits_its_searches_and_frees_them_at_once(refused, monkeypatch):
    import z3

    contexts, most, make = weakref.WeakSet(), [], z3.Context

    def counted():
        contexts.add(context := make())
        most.append(len(contexts))
        return context

    monkeypatch.setattr(z3, "Context", counted)
    error = refused("x[B, 16, 32] -> out[B, 4, 16, 16]\nreshape()\nreshape()\nreshape(4)")
    assert error.code == "E_CONSTRAINT"
    assert 0 < len(most) < 150 and max(most) == 1
