"""Composites that take an op or a block."""

import json

import pytest
import torch
import torch.nn.functional as F

import opspec
from opspec import cli

HEAD = 'version = 1\ncategory = "mine"\nsummary = "Mine."\n'
BLOCK = '{ type = "block", positional = true }'
SPECS = {
    "stack_of": f"""shape = "x[..., D] -> out[..., K]"
body = '''
for _ in range(depth):
    f(name="step")
'''
let.depth = "2 * pairs"
args.f = {BLOCK}
args.pairs = {{ type = "int", min = 0, default = 1, positional = true }}
verify.samples.f = ["gelu"]""",
    "twice": f"""shape = "x[*S] -> out[*S]"
body = 'f(f(x, name="once"), tie="once")'
args.f = {BLOCK}
verify.samples.f = ["tanh", "prelu"]""",
    "sandwich": """shape = "x[B, D] -> out[B, K]"
body = '''
linear(hidden, name="up")
act(name="act")
linear(K, name="down")
scale(gain)
'''
let.gain = "hidden ** -0.5"
args.act = { type = "block", default = "relu", positional = true }
args.hidden = { type = "int", min = 1, default_from = "2 * D" }
args.width = { type = "int", binds = "K" }
verify.samples.act = ["gelu"]""",
    "both": f"""shape = "x[B, D] -> a[B, K], b[B, N]"
body = "a = f(x); b = g(x) if g else x"
args.f = {BLOCK}
args.g = {{ type = "block", positional = true, optional = true }}""",
    "apply_to": f'shape = "x[*S] -> out[*R]"\nbody = "f(x)"\nargs.f = {BLOCK}',
    "and_back": f"""shape = "x[B, *S] -> out[B, *S]"
body = "flatten(); linear(S[0] * S[-1]); f(); reshape(*S)"
args.f = {BLOCK}""",
    "prenorm": f"""shape = "x[..., D] -> out[..., D]"
body = '''
def branch(h):
    f(layer_norm(h))
residual(branch)
'''
args.f = {BLOCK}""",
    "fixed_unit": """shape = "x[B, D] -> out[B, D]"
body = '''
def branch(h):
    linear(3)
    linear()
residual(branch)
'''""",
}
MLP = "def mlp(h):\n    linear(6)\n    gelu()\n    linear()\n"


@pytest.fixture
def registry(registry_of):
    return registry_of(**{name: HEAD + text for name, text in SPECS.items()})


def refusals(text, registry=None):
    with pytest.raises(opspec.Error) as caught:
        opspec.resolve(text, registry=registry)
    return caught.value.diagnostics


def linear(weights, path, x):
    return F.linear(x, weights[f"{path}.weight"], weights[f"{path}.bias"])


def test_residuals_of_an_op_a_block_and_a_network_work_everywhere(tmp_path, everywhere):
    (tmp_path / "unit.opnet").write_text("x[B, T, D] -> out[B, T, D]\nlinear()")
    (tmp_path / "parts.opnet").write_text(MLP)
    (tmp_path / "main.opnet").write_text(
        "x[B, T, 4] -> out\nimport unit\nfrom parts import mlp\n"
        "def gated(h):\n    h * x / T\n"
        'residual(tanh)\nresidual(mlp, name="a")\nresidual(unit, name="b")\n'
        'residual(gated)\nresidual(tie="a")'
    )
    model = opspec.resolve(tmp_path / "main.opnet").build()
    weights = model.state_dict()

    def expected(x):
        def mlp(h):
            return linear(weights, "a.f.n2", F.gelu(linear(weights, "a.f.n0", h)))

        h = x + x.tanh()
        h = h + mlp(h)
        h = h + linear(weights, "b.f.n0", h)
        h = h + h * x / x.shape[1]
        return h + mlp(h)

    assert len(weights) == 6
    everywhere(model, expected, [(torch.randn(2, 3, 4),), (torch.randn(3, 5, 4),)])


def test_a_users_composites_work_everywhere(registry, everywhere, monkeypatch):
    monkeypatch.setattr("opspec.api.default_registry", lambda: registry)
    text = (
        "x[B, 4] -> out[B, 3]\ndef unit(h):\n    linear(4)\n"
        'stack_of(unit, name="s")\ntwice(unit, name="t")\nstack_of(unit, 0)\n'
        'sandwich(tanh, name="w")'
    )
    model = opspec.resolve(text, registry=registry).build()
    weights = model.state_dict()

    def expected(x):
        for path in ("s.step0.n0", "s.step1.n0", "t.once.n0", "t.once.n0"):
            x = linear(weights, path, x)
        return linear(weights, "w.down", linear(weights, "w.up", x).tanh()) / 8**0.5

    assert len(weights) == 10
    everywhere(model, expected, [(torch.randn(2, 4),), (torch.randn(5, 4),)])


@pytest.mark.parametrize(
    ("text", "parameters"),
    [
        ("x[B, 2] -> out[B, 5]\nlinear()\nresidual(linear)", 15 + 30),
        ("x[B, 2] -> out\ndef f(h):\n    linear(5)\nlinear()\nresidual(f)", 15 + 30),
        ("x[B, ?] -> out[B, 5]\nresidual(gelu)\nlinear(5, in_features=2)", 15),
        ("x[B, 2] -> out[B, 5]\nlinear()\nprenorm(linear)", 15 + 10 + 30),
        ("x[B, 2] -> out[B, 5]\nlinear()\nfixed_unit()", 15 + 18 + 20),
        ("x[B, 2] -> out[B, 3]\nlinear()\ntwice(linear)", 9 + 12),
        ("x[B, 2] -> out[B, 3]\nlinear()\nsandwich() + linear(x, 3)", None),
        ("x[B, 2] -> out[B, 3]\nsandwich()", 12 + 15),
        ("x[B, 2] -> out[B, 3]\nh = linear()\nsandwich(h) + h", 9 + 24 + 21),
        ("x[B, 2] -> out[B, 7]\na, b = both(linear)\nconcat(a, b)", 15),
        ("x[B, 2, 3] -> out[B, 5]\nlinear(apply_to(flatten))", 35),
        ("x[B, 2, 3] -> out[B, 2, 3]\nand_back(gelu)", 42),
    ],
)
def test_sizes_are_inferred_through_the_call(registry, text, parameters):
    if parameters is None:
        assert {found.code for found in refusals(text, registry)} == {"E_AMBIGUOUS"}
        return
    plan = opspec.resolve(text, registry=registry)
    assert plan.parameters == parameters
    assert opspec.plan_from_json(plan.to_json(), registry=registry).parameters == parameters


@pytest.mark.parametrize(
    "name", ["stack_of", "sandwich", pytest.param("twice", marks=pytest.mark.slow)]
)
def test_cases_are_generated_for_it(registry, name, capsys):
    status = cli.main(["test", name, "--specs", str(registry.folders[0])])
    assert status == 0, capsys.readouterr()


def test_a_generated_case_catches_a_wrong_body(registry_of, capsys):
    spec = HEAD + SPECS["twice"].replace("\nargs", '\nreference = "x.tanh()"\nargs')
    folder = registry_of(twice=spec.replace(', "prelu"', "")).folders[0]
    assert cli.main(["test", "twice", "--specs", str(folder)]) == 1
    assert "differs from the reference" in "".join(capsys.readouterr())


def test_a_node_has_the_op_and_its_arguments(registry):
    (node,) = opspec.resolve("x[B, 2] -> out[B, 3]\nsandwich(gelu)", registry=registry).nodes
    assert (node.op, dict(node.args)) == ("sandwich", {"act": "gelu", "hidden": 4, "width": 3})
    assert [child.op for child in node.children] == ["linear", "gelu", "linear", "scale"]


def test_a_block_sees_its_variables_as_they_are_at_the_call():
    text = (
        "x[B, 2] -> out\ndef f(h):\n    linear(linear(h, width))\n"
        "for width in (3, 5):\n    residual(f)"
    )
    assert opspec.resolve(text).parameters == 9 + 8 + 15 + 12


def test_a_default_is_not_a_block_of_the_same_name(registry):
    text = "x[B, 2] -> out[B, 3]\ndef relu(h):\n    linear(9)\nsandwich()"
    assert opspec.resolve(text, registry=registry).nodes[0].children[1].instance


@pytest.mark.parametrize(
    ("calls", "code", "lines", "words"),
    [
        ("residual()", "E_ARGUMENT", [4], "needs `f`"),
        ("residual(3)", "E_ARGUMENT", [4], "must be an op or a block, not 3"),
        ("residual(x, gelu(x))", "E_ARGUMENT", [4], "takes `x`, but got 2 tensors"),
        ("residual(gelu())", "E_ARGUMENT", [4], "needs `f`"),
        ("residual(gleu)", "E_NAME", [4], "`gleu` is not defined"),
        ('residual("gleu")', "E_ARGUMENT", [4], "names `gleu`"),
        ("residual(conv)\nresidual(conv)", "E_ARGUMENT", [4, 5], "conv needs `kernel_size`"),
        (
            "h = residual(narrow)\nh + residual(x, narrow)",
            "E_CONSTRAINT",
            [4, 5],
            "is 3, but `a` has 4",
        ),
        ("stack_of(narrow, 1)\nresidual(linear)\ntwice(tanh)[:, 3]", "E_CONSTRAINT", [6], "3"),
        ("reshape(2, 2)\nsandwich(width=2)", "E_CONSTRAINT", [5], "sandwich"),
        ("and_back(narrow)", "E_CONSTRAINT", [4], "reshape"),
        ("residual(gelu)\nrelu(x)", "E_NAME", [4], "the result of residual reaches no output"),
        ('residual(gelu, name="a")\nresidual(tanh, tie="a")', "E_ARGUMENT", [5], "`f` is the op"),
        ("def f(h):\n    linear(0)\nresidual(f)", "E_ARGUMENT", [5], "at least 1"),
        ("def f(h):\n    relu() + gelu()\nresidual(f)", "E_ARGUMENT", [5], "given no tensor"),
        ("def f(h):\n    residual(f)\nresidual(f)", "E_LIMIT", [5], "nested"),
        ("stack_of(relu, 110000)", "E_LIMIT", [4], "more than 200,000"),
    ],
)
def test_a_mistake_is_on_the_networks_line(registry, calls, code, lines, words):
    found = refusals(f"x[B, 4] -> out\ndef narrow(h):\n    linear(3)\n{calls}", registry)
    assert [(d.code, d.span.file, d.line) for d in found] == [(code, "<network>", n) for n in lines]
    assert words in found[0].message


def test_the_calls_of_a_block_count_towards_the_limit(registry, monkeypatch):
    monkeypatch.setattr("opspec.frontend.calls.builder.MAX_NODES", 300)
    text = "x[B, 4] -> out\ndef many(h):\n    stack_of(relu, 10)\nstack_of(many, 10)"
    (found,) = refusals(text, registry)
    assert (found.message, found.span.file) == ("the network has more than 300 nodes", "<network>")


def test_the_body_is_held_to_the_shape(registry_of):
    spec = HEAD + f'shape = "x[B, D] -> out[B, D]"\nbody = "f(x)"\nargs.f = {BLOCK}'
    registry = registry_of(keep=spec)
    assert opspec.resolve("x[B, 4] -> out\nkeep(linear)", registry=registry).parameters == 20
    (found,) = refusals("x[B, 4] -> out\ndef f(h):\n    linear(3)\nkeep(f)", registry)
    assert found.message == "axis 1 of the output `keep.out` is 3, but should be 4"


@pytest.mark.parametrize(
    ("body", "words"),
    [("f(x); gleu()", "no op named"), ("import unit", "cannot import"), ("chunk(2)", "no tensor")],
)
def test_a_mistake_in_the_body_is_the_specs(registry_of, body, words):
    spec = HEAD + f'shape = "x[B, D] -> out[B, D]"\nbody = "{body}"\nargs.f = {BLOCK}'
    (found,) = refusals("x[B, 4] -> out\nmine(relu)", registry_of(mine=spec))
    assert (found.code, found.line, found.labels[0].span.line) == ("E_SPEC", 2, 5)
    assert words in found.message


def test_a_relation_on_a_size_from_data_is_checked_as_the_model_runs(registry_of):
    spec = HEAD + f'shape = "x[N] -> out[K]"\nbody = "f(x)"\nargs.f = {BLOCK}\n'
    registry = registry_of(
        pairs=spec + 'relations = ["N % 2 == 0"]', few=spec + 'relations = ["K <= N"]'
    )
    model = opspec.network("x[N] -> out\nmasked_select(x, x > 0)\npairs(relu)", registry=registry)
    assert model(torch.tensor([1.0, -2.0, 3.0])).tolist() == [1.0, 3.0]
    with pytest.raises(opspec.Error, match="pairs needs"):
        model(torch.ones(3))
    with pytest.raises(opspec.Error, match="has only a bound"):
        registry["few"]


def test_only_a_composite_takes_a_block(registry_of):
    spec = HEAD + f'shape = "x[B] -> out[B]"\ntorch.forward = "x"\nargs.f = {BLOCK}'
    with pytest.raises(opspec.Error, match="only in a composite"):
        registry_of(mine=spec)["mine"]


def test_a_stored_plan_keeps_the_defaults_of_the_body_and_of_the_block(registry_of):
    outer = HEAD + f'shape = "x[B, D] -> out[B, K]"\nbody = "f(wide())"\nargs.f = {BLOCK}'

    def wide(default):
        args = f'args.width = {{ type = "int", default = {default}, binds = "K" }}'
        return HEAD + f'shape = "x[B, D] -> out[B, K]"\nbody = "linear(K)"\n{args}'

    for call in ("outer(wide)", "outer(tanh)", "residual(wide)"):
        plan = opspec.resolve(
            f"x[B, 3] -> out\n{call}", registry=registry_of(outer=outer, wide=wide(3))
        )
        stored = plan.to_json()
        assert call.partition("(")[0] in json.loads(stored)["ops"]
        for _ in range(2):
            later = opspec.plan_from_json(stored, registry=registry_of(outer=outer, wide=wide(5)))
            assert later.parameters == plan.parameters
            stored = later.to_json()
