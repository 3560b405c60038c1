import pytest
import torch
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import opspec

NETWORK = 'x[B, 2] -> out\nfor _ in range(2):\n    linear(2, name="fc")\nlinear(4, name="head")'
KEYMAP = """# Poids entraînés ailleurs
prefixes = ["net."]
suffixes = { ".w" = ".weight", ".b" = ".bias" }
ignore = ["step"]

[weights]
"fc{i}" = { source = "layers.{i}", transpose = true, split = [1, 2], part = 0 }
"head.weight" = { source = ["left", "right"], axis = 1 }
"head.bias" = { source = "offsets", reshape = true }
"""


@pytest.fixture
def model():
    return opspec.network(NETWORK)


@pytest.fixture
def stored():
    shapes = {"left": (4, 1), "right": (4, 1), "offsets": (2, 2), "step": ()}
    for i in range(2):
        shapes |= {f"layers.{i}.w": (2, 6), f"layers.{i}.b": (6,)}
    return {f"net.{key}": torch.randn(shape) for key, shape in shapes.items()}


@pytest.fixture
def file(tmp_path):
    return tmp_path / "my key map.toml"


@pytest.mark.parametrize(
    "text",
    [
        KEYMAP,
        KEYMAP.replace("\n", "\r\n"),
        "\ufeff" + KEYMAP,
        KEYMAP.replace("\n", " \t\n\t").rstrip(),
    ],
    ids=["plain", "crlf", "bom", "tabs"],
)
def test_every_step_from_a_file_as_people_save_it(text, model, stored, file):
    file.write_bytes(text.encode())
    opspec.load_weights(model, stored, str(file))
    assert torch.equal(model["fc1"].weight, stored["net.layers.1.w"][:, :2].T)
    assert torch.equal(model["fc0"].bias, stored["net.layers.0.b"][:2])
    assert torch.equal(
        model["head"].weight, torch.hstack([stored["net.left"], stored["net.right"]])
    )
    assert torch.equal(model["head"].bias, stored["net.offsets"].flatten())


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("transpose", "transposed", "did you mean `transpose`"),
        ("layers.{i}", "layers.{j}", "uses `{j}`"),
        ("part = 0", "part = 2", "`part` from 0 to 1"),
        (", part = 0", "", "both `split` and `part`"),
        ("[1, 2]", "0", "`split`"),
        ("[1, 2]", "4", "cannot be split"),
        ("axis = 1", "axis = 2", "cannot be joined"),
        ('"fc{i}"', '"{i}c{i}"', "each once"),
        ('"head.bias"', "head.bias", "quote a name"),
        ("[weights]", "[weights", "not valid TOML"),
        ('"offsets"', '"offset"', "sought as `offset`"),
        ('["step"]', "[]", "left over: `net.step`"),
    ],
)
def test_mistakes(old, new, words, model, stored, file, fails):
    file.write_text(KEYMAP.replace(old, new), encoding="utf-8")
    assert words in fails("E_WEIGHTS", opspec.load_weights, model, stored, file)


def test_a_mistake_is_shown_on_its_line(model, stored, file, fails):
    file.write_text(KEYMAP.replace("axis = 1", "axis = true"), encoding="utf-8")
    assert f"{file}:8:" in fails("E_WEIGHTS", opspec.load_weights, model, stored, file)


def test_key_maps_that_cannot_be_read(model, stored, file, fails):
    assert "cannot read" in fails("E_WEIGHTS", opspec.load_weights, model, stored, file)
    file.write_text(KEYMAP, encoding="utf-16")
    assert "UTF-8" in fails("E_WEIGHTS", opspec.load_weights, model, stored, file)
    assert "`gpt2`" in fails("E_NAME", opspec.load_weights, model, stored, "gtp2")
    fails("E_ARGUMENT", opspec.load_weights, model, stored, 3)
    fails("E_WEIGHTS", opspec.load_weights, model, stored, {"head": 3})


def test_a_name_covers_whole_parts_of_a_key(fails):
    model = opspec.network('x[B, 1] -> out\nlinear(1, name="a")\nlinear(1, name="ab")')
    stored = {
        f"{n}.{k}": torch.randn(s)
        for n in ("z", "ab")
        for k, s in [("weight", (1, 1)), ("bias", 1)]
    }
    opspec.load_weights(model, stored, {"a": "z"})
    assert (model["a"].bias, model["ab"].bias) == (stored["z.bias"], stored["ab.bias"])


def test_two_stored_keys_that_read_the_same_are_not_merged(model, stored, file, fails):
    file.write_text(KEYMAP, encoding="utf-8")
    stored["left"] = torch.zeros(4, 1)
    assert "left over" in fails("E_WEIGHTS", opspec.load_weights, model, stored, file)


PIECES = ["", *'{}[]".,=\n0-', "9" * 30, "{i}", "{0}", "true", "\\u0000", "(", "source", "[]"]


@settings(
    max_examples=300, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck)
)
@given(
    edits=st.lists(
        st.tuples(st.integers(0, len(KEYMAP)), st.integers(0, 3), st.sampled_from(PIECES)),
        min_size=1,
        max_size=2,
    )
)
def test_a_mutated_key_map_loads_everything_or_nothing(edits, model, stored, file):
    text = KEYMAP
    for start, length, piece in edits:
        text = text[:start] + piece + text[start + length :]
    file.write_text(text, encoding="utf-8")
    for parameter in model.parameters():
        parameter.data.zero_()
    try:
        opspec.load_weights(model, stored, file)
    except opspec.Error:
        assert not any(parameter.any() for parameter in model.parameters())
    else:
        assert all(parameter.all() for parameter in model.parameters())


def test_a_keras_kernel_is_reordered_and_its_bias_left_alone():
    model = opspec.network('x[B, 2, 5, 5] -> out\nconv(4, 3, name="conv")')
    kernel, bias, x = torch.randn(3, 3, 2, 4), torch.randn(4), torch.randn(1, 2, 5, 5)
    keymap = {
        "suffixes": {"/kernel": ".weight", "/bias": ".bias"},
        "weights": {"conv": {"source": "conv2d", "rearrange": "h w i o -> o i h w"}},
    }
    opspec.load_weights(model, {"conv2d/kernel": kernel.numpy(), "conv2d/bias": bias}, keymap)
    corner = torch.einsum("ihw,hwio->o", x[0, :, :3, :3], kernel) + bias
    torch.testing.assert_close(model(x)[0, :, 0, 0], corner)


def test_blooms_projection_which_is_interleaved_by_head():
    bloom = pytest.importorskip("transformers.models.bloom.modeling_bloom")
    theirs = bloom.BloomAttention(bloom.BloomConfig(hidden_size=12, n_head=2), layer_idx=0).eval()
    fused = {
        "source": "query_key_value",
        "rearrange": "(head qkv d) ... -> (qkv head d) ...",
        "sizes": {"head": 2, "qkv": 3},
        "split": 3,
    }
    keymap = {f"attn.{name}_proj": fused | {"part": part} for part, name in enumerate("qkv")}
    model = opspec.network('x[B, T, 12] -> out\nattention(2, name="attn")')
    opspec.load_weights(model, theirs.state_dict(), keymap | {"attn.o_proj": "dense"})
    x = torch.randn(1, 5, 12)
    no_bias = {"alibi": torch.zeros(2, 1, 5), "attention_mask": torch.zeros(1, 1, 5, 5)}
    torch.testing.assert_close(model(x), theirs(x, torch.zeros_like(x), **no_bias)[0])


def test_parts_in_another_order_and_reversed_axes():
    model = torch.nn.ModuleDict({"gates": torch.nn.Linear(1, 4), "conv": torch.nn.Conv1d(1, 2, 3)})
    stored = {"g.weight": torch.arange(4.0)[:, None], "g.bias": torch.arange(4.0)}
    stored |= {"c.weight": torch.arange(6.0).view(2, 1, 3), "c.bias": torch.arange(2.0)}
    keymap = {
        "gates": {"source": "g", "split": 4, "part": [0, 2, 3, 1]},
        "conv": {"source": "c", "flip": -1},
    }
    opspec.load_weights(model, stored, keymap)
    assert model.gates.weight.flatten().tolist() == model.gates.bias.tolist() == [0, 2, 3, 1]
    assert model.conv.weight.flatten().tolist() == [2, 1, 0, 5, 4, 3]
    assert model.conv.bias.tolist() == [0, 1]


@pytest.mark.parametrize(
    ("steps", "words"),
    [
        ({"rearrange": "a b c -> c b a"}, "[2, 2] does not fit"),
        ({"rearrange": "(a b) c -> a b c"}, "does not fit"),
        ({"rearrange": "a $ -> a"}, "does not fit"),
        ({"rearrange": "a b -> b a", "sizes": {"tensor": 2}}, "does not fit"),
        ({"rearrange": "a b"}, "needs a pattern"),
        ({"rearrange": "(a b) c -> (b a) c", "sizes": {"a": 0}}, "`sizes`"),
        ({"flip": 2}, "cannot be reversed"),
    ],
)
def test_reorderings_that_do_not_fit(steps, words, fails):
    model, keymap = torch.nn.Linear(2, 2), {"weight": {"source": "weight", **steps}}
    assert words in fails("E_WEIGHTS", opspec.load_weights, model, model.state_dict(), keymap)


def test_a_placeholder_that_counts_from_another_start(model, fails):
    stored = {key.replace("fc", "layer1"): w + 1 for key, w in model.state_dict().items()}
    opspec.load_weights(model, stored, {"fc{i}": "layer{i+10}"})
    assert torch.equal(model.fc1.weight, stored["layer11.weight"])
    for keymap, words in [
        ({"fc{i-10}": "layer{i}"}, "shift it on the right"),
        ({"fc{i}": "layer{j+10}"}, "uses `{j}`"),
        ({"f{i}": "layer{i+10}"}, "layerc0+10"),
    ]:
        assert words in fails("E_WEIGHTS", opspec.load_weights, model, stored, keymap)
