import json

import pytest
import torch
from safetensors.torch import save_file

import opspec

NETWORK = """
x[B, T, 8] -> out
n_heads = 2
def mlp(x):
    linear(8, name="up")
    gelu("tanh")
    linear(8, name="down")
attention(n_heads, name="attn")
mlp(name="mlp")
layer_norm(name="norm")
"""
KEYMAP = {
    "config": {
        "heads": {"sets": "attn.heads", "keys": ["text.heads", "heads"]},
        "act": "mlp.activation",
        "epsilon": {"sets": "norm.eps", "default": 1e-5},
    }
}


@pytest.fixture
def model():
    return opspec.network(NETWORK, seed=0)


@pytest.fixture
def folder(model, tmp_path):
    """Writes other weights, with this config.json."""

    def write(config):
        save_file(model.plan.build(seed=1).state_dict(), tmp_path / "model.safetensors")
        text = config if isinstance(config, str) else json.dumps(config)
        (tmp_path / "config.json").write_text(text)
        return tmp_path

    return write


def is_loaded(model):
    return torch.equal(model["mlp.up"].weight, model.plan.build(seed=1)["mlp.up"].weight)


@pytest.mark.parametrize(
    ("config", "words"),
    [
        ({"heads": 4}, "set heads=4 for `attn`"),
        ({"text": {"heads": 4}, "heads": 2}, "has text.heads = 4, but `attn` has heads=2"),
        ({"act": "gelu"}, "`mlp` has activation='gelu_tanh'"),
        ({"epsilon": 1e-6}, "set eps=1e-06 for `norm`"),
        ({"heads": [1, {}]}, "heads = [1, {}]"),
        ("{", "not valid JSON"),
        ("[]", "not a table"),
    ],
)
def test_a_key_map_of_ones_own_is_held_to_the_layers(config, words, model, folder, fails):
    assert words in fails("E_WEIGHTS", opspec.load_weights, model, folder(config), KEYMAP)
    assert not is_loaded(model)


@pytest.mark.parametrize(
    ("config", "options"),
    [
        ({"heads": 2, "act": "gelu_tanh", "epsilon": torch.tensor(1e-5).item()}, {}),
        ({"heads": None}, {}),
        ({"heads": 4}, {"skip": "attn"}),
        ({"heads": 4}, {"config": {}}),
        ({"heads": 4}, {"config": {"heads": 2}}),
        ("{", {"keymap": None}),
    ],
)
def test_what_agrees_or_is_not_compared_loads(config, options, model, folder):
    opspec.load_weights(model, folder(config), **{"keymap": KEYMAP} | options)
    assert is_loaded(model)


def test_a_layer_that_is_skipped_in_part_is_compared(model, folder, fails):
    source = folder({"heads": 4})
    assert "heads" in fails("E_WEIGHTS", opspec.load_weights, model, source, KEYMAP, skip="*.bias")


def test_defaults_count_only_in_a_config_for_the_model(model, folder, fails):
    model["norm"].eps = 0.1
    message = fails("E_WEIGHTS", opspec.load_weights, model, folder({"heads": 2}), KEYMAP)
    assert "has no epsilon, which means 1e-05, but `norm` has eps=0.1" in message
    opspec.load_weights(model, folder({"learning_rate": 0.1}), KEYMAP)
    assert is_loaded(model)


def test_a_config_can_be_given_as_a_file(model, folder, fails):
    file = folder({"heads": 4}) / "config.json"
    message = fails(
        "E_WEIGHTS", opspec.load_weights, model, model.state_dict(), KEYMAP, config=file
    )
    assert "heads=4" in message


def test_a_wrapped_layer_is_still_compared(model, folder, fails):
    model["attn"] = torch.nn.DataParallel(model["attn"])
    assert "heads=4" in fails("E_WEIGHTS", opspec.load_weights, model, folder({"heads": 4}), KEYMAP)


@pytest.mark.parametrize(
    ("setting", "words"),
    [
        ("atn.heads", "did you mean `attn`"),
        ("attn.head", "did you mean `heads`"),
        ({"default": 2}, "compares nothing"),
        ({"sets": "attn.heads", "when": {"kind": "a"}}, "depends on `kind`"),
    ],
)
def test_an_entry_that_could_compare_nothing_is_a_mistake(setting, words, model, fails):
    keymap = {"config": {"heads": setting}}
    assert words in fails("E_WEIGHTS", opspec.load_weights, model, model.state_dict(), keymap)
