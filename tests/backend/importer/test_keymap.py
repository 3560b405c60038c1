import tomllib

import pytest

import opspec
from opspec.backend.checkpoints.keymap import read_keymap
from opspec.backend.importer.keymap import keymap_text
from opspec.backend.importer.program import Weight


def layers(names, **flags):
    return {
        f"{name}.{key}": Weight(f"{source}.{key}", **(flags if key == "weight" else {}))
        for name, source in names.items()
        for key in ("weight", "bias")
    }


def rules_of(weights):
    table = tomllib.loads(keymap_text(weights))
    keymap = read_keymap(table)
    assert {key: keymap.rule_for(key)[1] for key in weights} == {
        key: [weight.source] for key, weight in weights.items()
    }
    return table["weights"]


def test_a_rule_serves_every_depth():
    names = {f"stage{s}.block{i}.fc1": f"layer{s + 1}.{i}.fc1" for s in range(3) for i in range(12)}
    assert rules_of(layers(names)) == {"stage{i}.block{j}.fc1": "layer{i+1}.{j}.fc1"}


def test_a_transposed_layer_says_so():
    rules = rules_of(layers({"h0.fc": "h.0.fc", "h1.fc": "h.1.fc"}, transposed=True))
    assert rules == {"h{i}.fc": {"source": "h.{i}.fc", "transpose": True}}


@pytest.mark.parametrize(
    "names",
    [
        {"linear0": "0", "linear1": "2", "linear2": "4"},
        {"layer0": "layer.0", "layer1": "layer.1", "layer_norm": "final", "layer_": "layer_"},
        {"a0": "a.00", "a1": "a.01", "a_b": 'a"b', "x": "名"},
    ],
)
def test_names_that_no_pattern_fits_are_listed(names):
    assert rules_of(layers(names))


def test_a_weight_with_another_key_has_its_own_rule():
    assert rules_of({"token.weight": Weight("cls_token")}) == {"token.weight": "cls_token"}


def test_a_name_that_would_read_as_a_placeholder_is_refused():
    with pytest.raises(opspec.Error, match="braces"):
        keymap_text(layers({"a": "{i}"}))


def test_what_the_network_has_no_use_for_is_ignored():
    text = keymap_text(layers({"fc": "fc"}), ["fc.weight", "fc.bias", "pooler.weight"])
    assert tomllib.loads(text) == {"ignore": ["pooler.weight"], "weights": {}}
