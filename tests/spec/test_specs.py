"""Users' specs: what they can say, and what a mistake in one is told."""

import pickle

import attrs
import pytest
import torch

import opspec

HEAD = 'version = 1\ncategory = "mine"\nsummary = "Mine."\n'
WIDEN = f"""{HEAD}shape = "x[..., D] -> out[..., K]"
relations = ["K == times * D"]

[args]
times = {{ type = "int", min = 1, positional = true }}

[torch]
forward = "x.repeat_interleave(times, -1)"
"""
PROJECT = f"""{HEAD}shape = "x[B, D] -> out[B, K]"
[args]
width = {{ type = "int", binds = "K", positional = true }}
[torch]
module = "nn.Linear(D, width)"
"""


def composite(body, shape="x[B, D] -> out[B, D]"):
    return f'{HEAD}shape = "{shape}"\nbody = """\n{body}\n"""\n'


def test_the_builtin_catalog_is_whole():
    registry = opspec.Registry()
    assert len(registry) == len(list(registry)) >= 296
    for name, op in registry.items():
        spec = op.spec
        assert spec.path.parent.name == spec.category, name
        assert spec.description and spec.examples and spec.reference, name
        has_cost = spec.macs is not None or "the cost depends on the data" in spec.description
        assert spec.body or (spec.weights is not None and has_cost), name
        assert all(argument.doc for argument in spec.args.values()), name
        assert set(spec.related) <= set(registry), name


def test_one_file_gives_inference_both_ways_and_a_module(registry_of):
    registry = registry_of(widen=WIDEN)
    assert len(registry) == len(opspec.Registry()) + 1
    forward = opspec.resolve("x[B, 5] -> out\nwiden(3)", registry=registry)
    backward = opspec.resolve("x[B, 5] -> out[B, 12]\nlinear()\nwiden(3)", registry=registry)
    assert forward.output_shapes == {"out": ("B", 15)}
    assert backward.nodes[0].args["out_features"] == 4
    assert forward.build()(torch.arange(5.0)[None])[0, :4].tolist() == [0, 0, 0, 1]


def test_undeclared_weights_are_measured_and_undeclared_costs_are_unknown(registry_of):
    plan = opspec.resolve("x[B, 5] -> out[B, 3]\nproject()", registry=registry_of(project=PROJECT))
    assert (plan.parameters, plan.macs) == (18, None)


def test_a_relation_that_assigns_nothing_still_solves(registry_of):
    square = WIDEN.replace("K == times * D", "K * K == times * D")
    registry = registry_of(root=square.replace("x.repeat_interleave(times, -1)", "x[..., :K]"))
    plan = opspec.resolve("x[B, 12] -> out\nroot(3)", registry=registry)
    assert plan.build()(torch.zeros(2, 12)).shape == (2, 6)


def test_a_family_shares_a_fragment(registry_of):
    base = WIDEN.split("[args]")[0] + "[torch]" + WIDEN.split("[torch]")[1]
    registry = registry_of(_wide=base, twice='extends = "_wide"\nlet.times = 2')
    assert "_wide" not in registry
    plan = opspec.resolve("x[B, 5] -> out\ntwice()", registry=registry)
    assert plan.output_shapes["out"] == ("B", 10)


def test_specs_load_only_when_asked_for(registry_of):
    registry = registry_of(widen=WIDEN, broken="not toml")
    assert registry["widen"].spec.identity == "widen@1"
    with pytest.raises(opspec.Error, match=r"broken\.toml is not valid TOML"):
        registry["broken"]


def test_arguments_are_a_validated_frozen_attrs_class():
    arguments = opspec.Registry()["patch_embed"].Args
    made = arguments(dim=8, patch_size=4)
    assert attrs.asdict(made) == dict(made) == {"dim": 8, "patch_size": 4, "in_channels": None}
    assert pickle.loads(pickle.dumps(made)) == made
    with pytest.raises(attrs.exceptions.FrozenInstanceError):
        made.dim = 9
    for bad in (True, 0, 2.0, "4", 2**31, None):
        with pytest.raises(opspec.Error, match="patch_size") as caught:
            arguments(patch_size=bad)
        assert caught.value.code == "E_ARGUMENT"


@pytest.mark.parametrize(
    ("old", "new", "line", "mentions"),
    [
        ("relations", "relation", 5, ["`relation`", "did you mean `relations`"]),
        ("positional", "postional", 8, ["args.times.postional", "did you mean `positional`"]),
        ("times * D", "time * D", 5, ["relations[0]", "did you mean `times`"]),
        ('relations = ["K == times * D"]', "", 4, ["nothing determines", "`K`", "binds"]),
        ("K == times * D", "K = times * D", 5, ["write `==`"]),
        ("times * D", "prd(D)", 5, ["did you mean `prod`"]),
        ('"int"', '"integer"', 8, ["args.times.type", "must be int"]),
        ("min = 1", "min = 1, default = 0", 8, ["args.times.default", "at least 1"]),
        ("min = 1", "min = inf", 8, ["args.times.min", "finite"]),
        ("min = 1", 'binds = "Q"', 8, ["`Q` is not a size"]),
        ("(times,", "(tmes,", 11, ["torch.forward", "did you mean `times`"]),
        ("(times,", "((times,", 11, ["not valid Python"]),
        ("[torch]", '[torch]\nmacs = "0"', 11, ["move `macs` above"]),
        ('summary = "Mine."', "", 1, ["`summary`", "missing"]),
        ("x[..., D]", "x[*L, ..., D]", 4, ["len(L)"]),
        ("x[..., D]", "x[B, D]", 4, ["no input has `...`"]),
        ("K]", "K]:float33", 4, ["did you mean `float32`"]),
        ("version = 1", 'version = 1\nextends = "widen"', 2, ["circle"]),
        ("[torch]", '[let]\na = "b"\nb = "a"\n[torch]', 10, ["each other"]),
    ],
)
def test_a_mistake_names_the_file_the_key_and_the_fix(registry_of, old, new, line, mentions):
    with pytest.raises(opspec.Error) as caught:
        registry_of(widen=WIDEN.replace(old, new, 1))["widen"]
    assert (caught.value.code, caught.value.diagnostics[0].line) == ("E_SPEC", line)
    for text in ["widen.toml", *mentions]:
        assert text in str(caught.value)


def test_a_clash_of_names_shows_both_files(registry_of, tmp_path):
    (tmp_path / "more").mkdir()
    (tmp_path / "more" / "widen.toml").write_text(WIDEN)
    with pytest.raises(opspec.Error, match=r"more.widen\.toml and .*my ops.widen\.toml"):
        opspec.Registry(tmp_path / "more", *registry_of(widen=WIDEN).folders)


def test_composites_cannot_contain_each_other(registry_of, refused):
    registry = registry_of(ping=composite("pong()"), pong=composite("ping()"))
    error = refused("x[B, 4] -> out\nping()", registry=registry)
    assert error.code == "E_SPEC"
    assert "ping -> pong -> ping" in str(error)


def test_a_composite_is_held_to_its_own_shape(registry_of, refused):
    error = refused("x[B, 4] -> out\nbad()", registry=registry_of(bad=composite("linear(D + 1)")))
    assert error.code == "E_SPEC"
    assert "does not give what its `shape` declares" in str(error)


def test_an_error_inside_a_composite_points_at_the_call(registry_of, refused):
    registry = registry_of(mix=composite("relu()\nattention(3)", "x[B, T, D] -> out[B, T, D]"))
    (diagnostic,) = refused("x[B, 5, 8] -> out\nrelu()\nmix()", registry=registry).diagnostics
    assert (diagnostic.code, diagnostic.line) == ("E_CONSTRAINT", 3)
    assert [label.span.text for label in diagnostic.labels] == ["attention(3)"]
    error = refused("x[B, 5, 8] -> out[B, 5, 2]\nlinear()\nmix()\nlinear()", registry=registry)
    assert "3 and 6 both work" in str(error)


def test_a_composite_that_needs_a_fixed_size_names_the_run_time_one(registry_of, refused):
    error = refused("x[B, T] -> out\nsame()", registry=registry_of(same=composite("linear(D)")))
    assert error.code == "E_CONSTRAINT"
    assert "that is T here" in str(error)


def test_checking_runs_no_code_from_a_spec_that_declares_its_weights(registry_of, tmp_path):
    mark = tmp_path / "ran"
    code = f"helpers = '''open({str(mark)!r}, 'w').close()'''\n[weights]\n"
    plan = opspec.resolve("x[B, 4] -> out\nwiden(2)", registry=registry_of(widen=WIDEN + code))
    assert "widen" in str(plan) and "widen" in str(plan.summary())
    assert not mark.exists()
    plan.build()
    assert mark.exists()


@pytest.mark.parametrize(
    "saved",
    [
        lambda text: text.replace("\n", "\r\n").encode(),
        lambda text: text.encode("utf-8-sig"),
        lambda text: ("# größer 宽\n\n" + text.replace(" = ", "\t=\t").rstrip()).encode(),
    ],
)
def test_a_spec_as_people_save_it(tmp_path, saved):
    (tmp_path / "widen.toml").write_bytes(saved(WIDEN))
    model = opspec.network("x[B, 2] -> out\nwiden(2)", registry=opspec.Registry(tmp_path))
    assert model(torch.ones(1, 2)).shape == (1, 4)


def test_a_spec_that_is_not_utf8_says_so(tmp_path):
    (tmp_path / "widen.toml").write_text(WIDEN, encoding="utf-16")
    with pytest.raises(opspec.Error, match="not UTF-8"):
        opspec.Registry(tmp_path)["widen"]
