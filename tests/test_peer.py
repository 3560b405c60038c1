"""Networks written for hndl resolve here to its shapes, parameter counts and values."""

import ast
import math
import re
from pathlib import Path

import hndl
import hndl.torch
import pytest
import torch

import opspec
from opspec.backend.model.samples import sample_inputs

PAGE = (Path(__file__).parents[1] / "docs" / "coming-from.md").read_text(encoding="utf-8")
DIFFERING = set(re.findall(r"^\| `(\w+)` \|", PAGE.partition("## From hndl")[2], re.M))
SHARED = {op.alias: op for op in hndl.Registry.builtins().operators if op.alias != "pretrained"}
EXAMPLES = [
    pytest.param(example, id=f"{op.alias}-{number}")
    for op in SHARED.values()
    for number, example in enumerate(op.examples)
]


def test_every_shared_example_is_compared():
    assert len(EXAMPLES) == 227


@pytest.mark.parametrize("example", EXAMPLES)
def test_example_resolves_as_in_hndl(example):
    shapes = {"input_shape": example.input_shape, "output_shape": example.output_shape}
    theirs = hndl.resolve(example.source, **shapes, input_dtype=example.input_dtype)
    ours = opspec.resolve(example.source, **shapes, input_dtype=example.input_dtype)
    their_shapes = [list(node.output_shapes.values()) for node in theirs.nodes]
    ours_as_text = [
        [tuple(str(n).replace(" ", "") for n in shape) for shape in node.outputs.values()]
        for node in ours.nodes
    ]
    assert ours_as_text == [[tuple(map(str, shape)) for shape in own] for own in their_shapes]
    model = hndl.torch.build(theirs, device="cpu")
    assert ours.parameters == sum(parameter.numel() for parameter in model.parameters())


# What hndl calls a weight, and what it is called here. A later entry sees an earlier one's result.
RENAMED = {
    "parametrizations.weight.original": "weight",
    "parametrizations.weight.0.": "weight",
    ".ffn.": ".mlp.",
    r"gamma(\d)": r"scale\1.gamma",
    r"\.gamma$": ".weight",
    r"\.beta$": ".bias",
    "_out_proj": "_o_proj",
    "f_proj": "query",
    "g_proj": "key",
    "h_proj": "value",
    r"\.(conv|norm)1": r".first.\1",
    r"\.(conv|norm)2": r".second.\1",
    "shortcut.0": "shortcut.conv",
    "shortcut.1": "shortcut.norm",
    "rms_norm_weight": "norm_weight",
    "b_proj": "beta_proj",
    "alpha_": "decay_",
    "(decay|gate)_down": r"\1_proj.0",
    "(decay|gate)_up": r"\1_proj.1",
    "q_up": "q_proj",
}
BOTTLENECK = {"1": "reduce", "2": "mix", "3": "expand"}
# For an op that differs only in some calls: which.
DIFFERS_WHEN = {
    "attention": lambda args: args["rope"] and args["spatial_shape"],
    "grn": lambda args: args["eps"] > 1e-3,
    "moe": lambda args: args["top_k"] == 1,
}


def converted(state, plan):
    """hndl's weights under our keys, joined where we keep several in one tensor."""
    theirs = {}
    for key, weight in state.items():
        key = key.removeprefix("nodes.n_")
        if key.partition(".")[0] + ".reduce.conv.weight" in plan.weights:
            key = re.sub(r"(conv|norm)(\d)", lambda m: f"{BOTTLENECK[m[2]]}.{m[1]}", key)
        for old, new in RENAMED.items():
            key = key if key in plan.weights else re.sub(old, new, key)
        theirs[key] = weight

    def parts(node, *patterns):
        return [w for p in patterns for k, w in theirs.items() if re.fullmatch(f"{node}.{p}", k)]

    def joined(key):
        node, _, name = key.partition(".")
        kind = name.rpartition(".")[2].rpartition("_")[2]
        if name.startswith("qkv_proj."):
            return torch.cat(parts(node, f"[qkv]_proj.{kind}"))
        if name.startswith("conv.") and key not in theirs:
            return torch.cat(parts(node, f"conv_[qkv].{kind}"))
        if name.startswith("kv_down."):
            return torch.cat(parts(node, name, f"k_rope_proj.{kind}"))
        if name.startswith("kv_up."):
            heads = next(n for n in plan.nodes if n.name == node).args["heads"]
            return torch.cat(
                [w.unflatten(0, (heads, -1)) for w in parts(node, f"[kv]_up.{kind}")], 1
            )
        if re.fullmatch("(up|down)_(weight|bias)", name):
            layer = "(gate|up)" if name.startswith("up") else "down"
            return torch.cat(parts(node, rf"experts.\d+.{layer}.{kind}"))
        return theirs[key]

    return {key: joined(key).reshape(weight.shape) for key, weight in plan.weights.items()}


def variants(op):
    """The op's examples, and each with one option of the op set otherwise."""
    for example in op.examples:
        yield example, example.source
    for name, argument in op.args.items():
        kinds = {bool: [True, False], float: [0.3, 4.0], "pair": [2, (2, 8)]}
        values = argument.choices or kinds.get(argument.type, [2, 3])
        for value in [value for value in values if value != op.defaults.get(name)]:
            for example in op.examples:
                tree = ast.parse(example.source)
                for call in ast.walk(tree):
                    if isinstance(call, ast.Call) and call.func.id == op.alias:
                        call.keywords = [given for given in call.keywords if given.arg != name]
                        call.keywords.append(ast.keyword(name, ast.Constant(value)))
                yield example, ast.unparse(tree)


def agrees(theirs, plan):
    if plan.parameters != sum(weight.numel() for weight in theirs.parameters()):
        return False
    generator = torch.Generator().manual_seed(0)
    for key, weight in theirs.state_dict(keep_vars=True).items():
        if weight.requires_grad or "running_" in key:  # zeros and ones would hide differences
            noise = torch.rand(weight.shape, generator=generator) - 0.5
            weight.detach().add_(noise / math.sqrt(math.prod(weight.shape[1:])))
    ours = plan.build().eval()
    ours.load_state_dict(converted(theirs.state_dict(), plan))
    inputs = sample_inputs(plan).values()
    with torch.no_grad():
        got, wanted = ours(*inputs), theirs.eval()(*inputs)
    if isinstance(wanted, dict):
        got, wanted = (torch.cat([t.flatten() for t in own]) for own in (got, wanted.values()))
    return torch.allclose(got, wanted, 1e-4, 1e-4 * wanted.abs().mean().item())


def test_the_manual_lists_shared_ops_only():
    assert DIFFERS_WHEN.keys() < DIFFERING < SHARED.keys()


@pytest.mark.slow
@pytest.mark.parametrize("name", SHARED)
def test_values_differ_from_hndls_only_where_the_manual_says(name):
    found, expected = {}, {}
    for example, text in variants(SHARED[name]):
        shapes = {"input_shape": example.input_shape, "output_shape": example.output_shape}
        try:
            theirs = hndl.resolve(text, **shapes, input_dtype=example.input_dtype)
            plan = opspec.resolve(text, **shapes, input_dtype=example.input_dtype)
        except (hndl.HNDLError, opspec.Error):
            continue
        found[text] = agrees(hndl.torch.build(theirs, device="cpu"), plan)
        differs = DIFFERS_WHEN.get(name, bool)
        calls = [node.args for node in plan.nodes if node.op == name]
        expected[text] = not (name in DIFFERING and any(map(differs, calls)))
    assert found == expected
    assert found and all(found.values()) == (name not in DIFFERING)


def test_the_manuals_argument_gives_hndls_sinusoidal_embed():
    shapes = {"input_shape": ("B", 1), "output_shape": ("B", 8)}
    theirs = hndl.torch.network("sinusoidal_embed(8)", **shapes, device="cpu")
    assert agrees(theirs, opspec.resolve("sinusoidal_embed(8, frequency_shift=1)", **shapes))


def test_several_outputs_are_hndls_dict_as_a_tuple():
    text, x = "a = relu(x)\nb = tanh(x)", torch.randn(2, 3)
    shapes = {"input_shape": ("B", 3), "output_shape": {"a": ("B", 3), "b": ("B", 3)}}
    theirs = hndl.torch.network(text, **shapes, device="cpu")(x)
    ours = opspec.network(text, **shapes)(x)
    assert type(ours) is tuple
    torch.testing.assert_close(ours, (theirs["a"], theirs["b"]))
