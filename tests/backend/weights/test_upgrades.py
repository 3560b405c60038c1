"""Ops change, and stored models keep their outputs."""

import json
from pathlib import Path

import pytest
import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file
from torch.testing import assert_close

import opspec

HEAD = 'category = "mine"\nsummary = "An op."\nshape = "x[B, D] -> out[B, D]"\n'
FIRST = f"""version = 1
{HEAD}
[args]
radius = {{ type = "int", positional = true, default = 1 }}
shift = {{ type = "float", positional = true, default = 0.5 }}
[torch]
parameters.scale = "torch.rand(D)"
forward = "x * scale * (2 * radius + 1) + shift"
"""
TO_SECOND = """
[[upgrades]]
version = 1
positional = ["radius", "shift"]
defaults = { radius = 1, shift = 0.5 }
args.size = "2 * radius + 1"
removed = ["radius"]
renamed_weights.scale = "gain"
weights = "weights['gain'] -= 1"
"""
SECOND = f"""version = 2
{HEAD}
[args]
shift = {{ type = "float", positional = true, default = 0.0 }}
size = {{ type = "int", positional = true, default = 7 }}
[torch]
parameters.gain = "torch.zeros(D)"
forward = "x * (1 + gain) * size + shift"
{TO_SECOND}"""
THIRD = f"""version = 3
{HEAD}
[args]
size = {{ type = "int", default = 1 }}
[torch]
parameters.gain = "torch.zeros(D)"
parameters.offset = "torch.zeros(D)"
modules.drop = "nn.Dropout(0.5)"
forward = "drop(x * (1 + gain) * size + offset)"
{TO_SECOND}
[[upgrades]]
version = 2
positional = ["shift", "size"]
defaults = {{ shift = 0.0, size = 7 }}
removed = ["shift"]
weights = "weights['offset'] = torch.zeros(D)"
"""
OUTER = f'version = 1\n{HEAD}body = "{{}}"'
NETWORK = """x[B, 3] -> out
warp(2, 0.25, name="first", init={"scale": uniform()})
warp(tie={"scale": "first.scale"})
warp(shift=2.0, trainable={"scale": False}, name="fixed")
outer()
"""
X = torch.linspace(-1, 1, 6).view(2, 3)


@pytest.fixture(params=[1, 2], ids=["format1", "format2"])
def saved(request, tmp_path):
    """Saves a new model in either format, and gives the file and the model's outputs."""

    def save(text, registry, x=X):
        model, path = opspec.network(text, registry=registry).eval(), tmp_path / "m.safetensors"
        opspec.save(model, path)
        if request.param == 1:
            as_format_1(path)
        return path, model(x)

    return save


def as_format_1(path, **changes):
    with safe_open(path, "pt") as file:
        header = file.metadata()
    plan, state = json.loads(header["opspec.plan"]), json.loads(header["opspec.state"])
    plan = {k: v for k, v in plan.items() if k not in ("origins", "calls", "zoo")}
    state = {k: v for k, v in state.items() if k not in ("settings", "complex")}
    header["opspec.plan"] = json.dumps(plan | {"format": 1} | changes)
    header |= {"opspec.format": "1", "opspec.state": json.dumps(state)}
    save_file({key: value.clone() for key, value in load_file(path).items()}, path, header)


def test_a_call_and_its_weights_are_upgraded(registry_of, saved):
    path, expected = saved(NETWORK, registry_of(warp=FIRST, outer=OUTER.format("warp(3)")))
    registry = registry_of(warp=SECOND)
    for _ in range(2):  # and what is saved again is not upgraded twice
        model = opspec.load(path, registry=registry)
        assert_close(model(X), expected)
        assert model[1].gain is model["first"].gain
        assert [key for key, p in model.named_parameters() if not p.requires_grad] == ["fixed.gain"]
        assert [node.args["size"] for node in model.plan.walk() if node.op == "warp"] == [
            5,
            3,
            3,
            7,
        ]
        opspec.save(model, path)


def test_a_body_that_was_brought_up_to_date_is_read_as_it_is(registry_of, saved):
    path, expected = saved(NETWORK, registry_of(warp=FIRST, outer=OUTER.format("warp(3)")))
    registry = registry_of(warp=SECOND, outer=OUTER.format("warp(size=7, shift=0.5)"))
    assert_close(opspec.load(path, registry=registry)(X), expected)


@pytest.mark.parametrize("stop_between", [False, True])
def test_upgrades_chain(registry_of, saved, stop_between):
    text = "x[B, 3] -> out\nwarp(2, 0.0)\nwarp(shift=0.0, trainable=False)"
    path, expected = saved(text, registry_of(warp=FIRST))
    if stop_between:
        opspec.save(opspec.load(path, registry=registry_of(warp=SECOND)), path)
    model = opspec.load(path, registry=registry_of(warp=THIRD))
    assert_close(model(X), expected)
    assert [p.requires_grad for p in model.parameters()] == [True, True, False, False]


def test_a_missing_step_is_refused(registry_of, saved, fails):
    path, _ = saved("x[B, 3] -> out\nwarp()", registry_of(warp=FIRST))
    registry = registry_of(warp=THIRD.replace(TO_SECOND, ""))
    assert "[[upgrades]]" in fails("E_SPEC", opspec.load, path, registry=registry)


def test_an_upgrade_that_fails_points_at_its_spec(registry_of, saved, fails):
    path, _ = saved("x[B, 3] -> out\nwarp()", registry_of(warp=FIRST))
    registry = registry_of(warp=SECOND.replace("['gain'] -=", "['gane'] -="))
    message = fails("E_SPEC", opspec.load, path, registry=registry)
    assert "warp@1" in message and "gane" in message and "warp.toml:" in message


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("version = 1", "version = 2", "must be below 2"),
        ("args.size", "args.sise", "did you mean `size`"),
        ("2 * radius", "2 * radios", "`radios` is not an argument"),
        ("-= 1", "-=", "not valid Python"),
    ],
)
def test_a_wrong_upgrade_is_refused_with_its_spec(registry_of, fails, old, new, words):
    registry = registry_of(warp=SECOND.replace(old, new))
    assert words in fails("E_SPEC", registry.__getitem__, "warp")


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("default = 0.5", "default = 9.0"),
        ("default = 1 }", 'default_from = "D" }'),
        (", default = 0.5", ""),
        ("[args]\n", '[args]\nextra = { type = "int", positional = true, default = 0 }\n'),
        ("shift = 4.0", "shift = 8.0"),
    ],
)
def test_a_saved_model_keeps_its_defaults_order_and_presets(registry_of, tmp_path, old, new):
    spec, path = f"{FIRST}[presets]\nfar = {{ shift = 4.0 }}", tmp_path / "m.safetensors"
    registry = registry_of(warp=spec, outer=OUTER.format("warp()"))
    model = opspec.network(f'{NETWORK}warp(policy="far")', registry=registry)
    opspec.save(model, path)
    assert old in spec
    for _ in range(2):
        again = opspec.load(path, registry=registry_of(warp=spec.replace(old, new)))
        assert torch.equal(again(X), model(X))
        opspec.save(again, path)


def test_comments_and_layout_are_no_edit_of_a_body(registry_of, saved):
    path, expected = saved(NETWORK, registry_of(warp=FIRST, outer=OUTER.format("warp(3)")))
    registry = registry_of(warp=SECOND, outer=OUTER.format("warp( 3 )  # wide"))
    assert_close(opspec.load(path, registry=registry)(X), expected)


@pytest.mark.parametrize("spec", [FIRST.replace("0.5", "9.0"), SECOND], ids=["same", "upgraded"])
def test_an_edited_body_never_takes_a_changed_default(registry_of, tmp_path, fails, spec):
    registry, path = registry_of(warp=FIRST, outer=OUTER.format("warp()")), tmp_path / "m"
    opspec.save(model := opspec.network("x[B, 3] -> out\nouter()", registry=registry), path)
    size = "size=3, " if spec is SECOND else ""
    registry = registry_of(warp=spec, outer=OUTER.format(f"out = warp(x, {size})"))
    assert "default of `shift` was `0.5`" in fails("E_SPEC", opspec.load, path, registry=registry)
    registry = registry_of(outer=OUTER.format(f"out = warp(x, {size}shift=0.5)"))
    for _ in range(2):
        opspec.save(again := opspec.load(path, registry=registry), path)
        assert_close(again(X), model(X))


def test_a_changed_formula_for_a_default_is_refused_where_it_was_used(registry_of, fails):
    registry = registry_of(warp=FIRST.replace("default = 1 }", 'default_from = "D" }'))
    used, given = (
        opspec.resolve(f"x[B, 3] -> out\n{call}", registry=registry).to_json()
        for call in ("warp()", "warp(2)")
    )
    for spec in (FIRST, FIRST.replace("default = 1 }", 'default_from = "2 * D" }')):
        registry = registry_of(warp=spec)
        assert "default of `radius`" in fails(
            "E_SPEC", opspec.plan_from_json, used, registry=registry
        )
        assert opspec.plan_from_json(given, registry=registry).nodes[0].args["radius"] == 2


def test_an_op_that_extends_another_gets_its_upgrades(registry_of, saved):
    child = 'extends = "warp"\nversion = 1'
    path, expected = saved("x[B, 3] -> out\nchild(2)", registry_of(warp=FIRST, child=child))
    for _ in range(2):
        model = opspec.load(path, registry=registry_of(warp=SECOND))
        assert_close(model(X), expected)
        opspec.save(model, path)


GEMMA = 'transformer_block(2, norm="rms_norm", zero_centered=True, qk_norm="rms_norm")'
OLD_GEMMA = Path(__file__).parent / "fixtures" / "zero_centered.safetensors"


def test_a_builtins_upgrade_reaches_into_a_users_composite(registry_of, tmp_path):
    outer = OUTER.replace("B, D", "B, T, D").replace('"{}"', "'{}'")
    as_it_was = GEMMA.replace(")", ", qk_zero_centered=False)")
    registry, x = registry_of(outer=outer.format(as_it_was)), torch.randn(2, 3, 4)
    model = opspec.network("x[B, 3, 4] -> out\nouter()", registry=registry)
    opspec.save(model, path := tmp_path / "m.safetensors")
    as_format_1(path, ops=dict.fromkeys(json.loads(model.plan.to_json())["ops"], 1))
    assert torch.equal(
        opspec.load(path, registry=registry_of(outer=outer.format(GEMMA)))(x), model(x)
    )


@pytest.mark.parametrize(
    "call",
    ["rope(2, {})", "attention(2, rope=True, {})", "transformer_block(2, rope=True, {})"],
)
def test_a_stretch_that_was_ignored_is_refused_but_not_in_a_stored_plan(refused, call):
    text = f"x[B, 5, 8] -> out\n{call}"
    assert "does nothing without a rope_scaling" in str(refused(text.format("rope_scale=4.0")))
    plan, x = opspec.resolve(text.format("rope_scale=1.0")), torch.randn(2, 5, 8)
    old = {k: v for k, v in json.loads(plan.to_json()).items() if k not in ("origins", "calls")}
    old |= {
        "format": 1,
        "ops": dict.fromkeys(old["ops"], 1),
        "network": text.format("rope_scale=4"),
    }
    stored = opspec.plan_from_json(json.dumps(old))
    assert torch.equal(stored.build(seed=0)(x), plan.build(seed=0)(x))


def test_a_stored_override_keeps_the_meaning_that_it_had(tmp_path):
    text = "x[B, 3] -> out\nuse_head = True\nrelu()\nif use_head:\n    linear(2)"
    opspec.save(opspec.network(text), path := tmp_path / "m.safetensors")
    as_format_1(path, constants={"use_head": "no"})
    assert opspec.load(path)(X).shape == (2, 2)


def test_load_weights_upgrades_a_saved_models_weights(registry_of, saved):
    path, expected = saved("x[B, 3] -> out\nwarp(2)", registry_of(warp=FIRST))
    model = opspec.network("x[B, 3] -> out\nwarp(0.5, 5)", registry=registry_of(warp=SECOND))
    opspec.load_weights(model, path)
    assert_close(model(X), expected)


def test_load_weights_says_what_an_old_model_needs(fails):
    old = opspec.load(OLD_GEMMA)
    assert "zero_centered=False" in fails(
        "E_WEIGHTS", opspec.load_weights, opspec.network(old.plan.source), OLD_GEMMA
    )
    model = opspec.network(old.plan.source.replace("**gemma", "**gemma, qk_zero_centered=False"))
    opspec.load_weights(model, OLD_GEMMA)
    x, context = torch.randn(2, 5, 4), torch.randn(2, 3, 4)
    assert torch.equal(model.eval()(x, context), old(x, context))


def test_load_weights_compares_a_saved_models_layers(tmp_path, fails):
    def model(arguments, shape="B, 5, 8"):
        return opspec.network(f"x[{shape}] -> out\ntransformer_block({arguments})")

    opspec.save(model("2"), path := tmp_path / "m.safetensors")
    assert "heads=2, but has 4" in fails("E_WEIGHTS", opspec.load_weights, model("4"), path)
    assert "eps=1e-05" in fails("E_WEIGHTS", opspec.load_weights, model("2, eps=0.1"), path)
    opspec.load_weights(model("2, dropout=0.2", "B, T, 8"), path)
    opspec.load_weights(model("4"), path, skip="n0.attn")
    opspec.load_weights(model("4"), path, config={})
