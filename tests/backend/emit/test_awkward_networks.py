"""Users' ops, odd names and irregular loops, as files that run without opspec."""

import copy
import pickle
from functools import partial

import pytest
import torch
from torch.testing import assert_close

import opspec
from opspec.backend.model.samples import sample_inputs

HEAD = 'version = 1\ncategory = "mine"\nsummary = "A test."\nshape = "x[B, D] -> out[B, D]"\n'
HELPER_FILE = '''
"""Shared code."""
import functools
from collections import OrderedDict
from dataclasses import dataclass

from torch import Tensor, nn

STEPS = {}
STEPS["two"] = 2


@dataclass
class Setting:
    gain: float = 3.0


class Pair(nn.Sequential):
    def __init__(self, width: int) -> None:
        super().__init__(OrderedDict(a=nn.Linear(width, width), b=nn.Tanh()))

    def forward(self, x: Tensor) -> Tensor:
        return super().forward(x) * Setting().gain


@functools.cache
def steps() -> int:
    return STEPS["two"]


def power(x: Tensor, n: int, *, shift: float = 0.0) -> Tensor:
    return x + shift if n == 0 else power(x, n - 1, shift=shift) * 0.5
'''
SPECS = {
    "twice": '[torch]\nhelpers = ["def f(x):\\n    return 2 * x"]\nforward = "f(x)"',
    "thrice": '[torch]\nhelpers = ["def f(x):\\n    return 3 * x"]\nforward = "f(x)"',
    "swiglu": '[torch]\nforward = "x + 7"',
    "model": '[torch]\nforward = "x.sin()"',
    "f": '[torch]\nforward = "F.silu(x)"',
    "none": '[torch]\nforward = "-x"',
    "labelled": """
        args.label = { type = "str", default = "" }
        torch.forward = "x + len(label) + label.count('a')"
    """,
    "shadowing": """
        args.nn = { type = "int", positional = true }
        args.math = { type = "float", default = 0.5 }
        args.type = { type = "int", default = 1 }
        torch.parameters.gain = "torch.full((D,), float(nn + type))"
        torch.forward = "x * gain * math + nn + type"
    """,
    "turn": """
        [torch]
        buffers.rot = "torch.tensor([1j])"
        parameters.mix = "torch.randn(D, dtype=torch.complex64)"
        setup = "self.register_buffer('half_turn', torch.tensor(1j), persistent=False)"
        forward = "(x * rot * mix * self.half_turn).imag.to(x.dtype)"
    """,
    "running": """
        [torch]
        buffers.mean = "torch.zeros(D)"
        forward = '''
        if training:
            self.mean = mean + x.detach().mean(0)
        return x - mean'''
    """,
    "filed": """
        [torch]
        helpers = ["from .shared import Pair, power, steps"]
        modules.pair = "Pair(D)"
        forward = "power(pair(x), steps(), shift=1.0)"
    """,
    "wrapped": """
        [torch]
        helpers = ["def make(n):\\n    return nn.Sequential(nn.Linear(n, n), nn.Dropout())"]
        module = "make(D)"
        parameters.gain = "torch.rand(D)"
        forward = "sum(module(x) * gain for _ in range(2))"
    """,
    "prepared": """
        args.rows = { type = "int", positional = true }
        [torch]
        module = "nn.Linear(D, D)"
        setup = "nn.init.eye_(self.weight)"
        after_init = "self.weight[:rows] = 0"
    """,
    "maybe": """
        args.on = { type = "bool", positional = true }
        [torch]
        parameters.gain = "torch.rand(D) if on else None"
        modules.act = { code = "nn.Tanh()", when = "on" }
        forward = "x if gain is None and self.act is None else act(x) * gain"
    """,
}
SPECS = {name: HEAD + text.replace("\n        ", "\n") for name, text in SPECS.items()}
WORDS = ["nn", "F", "torch", "math", "input", "Model", "range", "len", "getattr", "list", "i", "h"]
NETWORKS = {
    "two helpers of one name": "thrice(twice())",
    "a user's op beside the built-in": """
        h = swiglu()
        transformer_block(h[:, None], 2, ffn_kind="swiglu")[:, 0]
    """,
    "ops with the names of globals": "model()\nf()\nnone()\nmodel()",
    "arguments with the names of globals": "shadowing(1)\nshadowing(2, math=2.0, type=5)",
    "strings": "\n".join(
        f"labelled(label={text!r})"
        for text in ["'); 1 / 0; ('", '"""\n', "\\", "{x}\r\0\u2028", "\u0430 \x01\x02a\x03", "a=a"]
    ),
    "a lone string": "labelled(label='it\\'s \"a\" (\u0430, b) # ' + 'ǁfǁ0000000000000000')",
    "complex and unsaved tensors": "turn()",
    "a replaced buffer": "running()",
    "a helper file": "filed()\nfiled(init={'pair.a.bias': 1}, trainable={'pair.a.weight': False})",
    "a module of a class that only running tells": "wrapped(init={'0.weight': 2})",
    "after_init": """
        prepared(1, init=normal(), name="a")
        prepared(2, tie={"weight": "a.weight"})
    """,
    "members that may be None": "maybe(True)\nmaybe(False)",
    "layers' names": "\n".join(
        f"linear(4, name={name!r})" for name in [*WORDS, "self", "match", "données", "\ufb01n"]
    ),
    "layers' names in a loop": "for _ in range(3):\n  linear(4, name='\ufb01007a')",
    "blocks' names": "\n".join(
        f"def {name}(self, {name}=1):\n    linear(self, 4 + {name})\n{name}({name}={n})\n{name}()"
        for n, name in enumerate(["nn", "F", "Model", "true", "value_error", "_", "é", "super"])
    ),
    "variables' names": """
        for _ in range(3):
            self = linear(4)
            getattr = relu(self)
            i = getattr + self
            l = tanh(i)
    """,
    "two blocks of one name": """
        def part(x):
            linear(4)
        part()
        def part(x):
            linear(4)
            tanh()
        part()
    """,
    "nested loops": """
        for a in range(4):
            for b in range(a + 1):
                linear(4 + a + 2 * b, name="fc")
                relu()
    """,
    "passes that alternate": """
        for n in range(13):
            linear([5, 9][n % 2], name="fc")
            tanh() if n % 3 else dropout(n / 20)
    """,
    "two tensors that swap": """
        a, b = x, tanh(x)
        for _ in range(7):
            a, b = b, a + linear(b, 4)
        a * b
    """,
    "tensors kept for later": """
        kept = []
        for _ in range(5):
            kept = kept + [linear(4, name="down")]
        h = x
        for k in kept:
            h = linear(h + k, 4, name="up")
        concat(h, kept[1], kept[3], kept[1])
    """,
    "every pass reads all before it": """
        seen = [x]
        for _ in range(4):
            seen = seen + [linear(concat(*seen, x), 3)]
        seen[-1]
    """,
    "unused results": "for _ in range(3):\n  a, b = chunk(linear(8), 2, dim=1)\n  relu(b)",
    "ties and frozen blocks in loops": """
        def pair(x):
            linear(4, name="a", init=orthogonal(gain=2))
            linear(4, name="b", tie={"weight": "a.weight"}, trainable={"bias": False})
        linear(4, name="first")
        for n in range(4):
            pair(name="pair", trainable=n != 2)
            linear(4, tie={"bias": "first.bias"}, name="shared")
    """,
    "spectral norm with a tie": """
        linear(4, name="a", init=normal(), spectral_norm=True)
        linear(4, tie={"weight": "a.weight"}, spectral_norm=True)
    """,
    "negative arguments": "clamp(-1.0, 1e9)\nclamp(-3, 1.0)\nscale(-2.0)\nscale(3.0)",
    "no layers": "out = x",
}
PORTS = {
    f"a port named {name}": f"{name}[B, 2, T], y[B, 2, 2 * T] -> out\nh = {name}\n"
    "for _ in [0, 0, 0]:\n  h = conv1d(h, 2, 1, name='c')\nconcat(h, y, axis=2)\nmax_pool(3)"
    for name in [*WORDS, "min", "isinstance", "T2", "données"]
}
DTYPES = ["float64", "bfloat16"]
CASES = [*NETWORKS, *PORTS, *DTYPES]


@pytest.fixture(scope="module")
def plans(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ops")
    (folder / "shared.py").write_text(HELPER_FILE, encoding="utf-8")
    for name, text in SPECS.items():
        (folder / f"{name}.toml").write_text(text, encoding="utf-8")
    resolve = partial(opspec.resolve, registry=opspec.Registry(folder))
    makers = {k: partial(resolve, text, shape="x[B, 4] -> out") for k, text in NETWORKS.items()}
    makers |= {name: partial(resolve, text) for name, text in PORTS.items()}
    text = "x[B, 4] -> out\nlinear(x + constant(x, value=0.1), 4) + turn(x)"
    return makers | {dtype: partial(resolve, text, dtype=dtype) for dtype in DTYPES}


@pytest.fixture(scope="module")
def results(plans, exported):
    return exported(plans)


def test_every_file_is_its_model_and_passes_ruff(results):
    wrong = [
        f"{name}: {outcome}\n{complaints}\n{text}"
        for name, (outcome, complaints, text) in sorted(results.items())
        if (outcome, complaints) != ("same", [])
    ]
    assert sorted(results) == sorted(CASES)
    assert not wrong, "\n".join(wrong)


def one_by_one(block, nodes, graph, inputs):
    """What a model gives if its graph is followed call by call, without its own `forward`."""
    tensors = dict(zip(graph.inputs.values(), inputs, strict=True))
    for node in nodes:
        layer, given = block._modules[node.name], [tensors[t] for t in node.call.inputs]
        made = one_by_one(layer, node.children, node.body, given) if node.body else layer(*given)
        made = made if isinstance(made, tuple) else (made,)
        tensors.update(zip(node.call.outputs, made, strict=True))
    return tuple(tensors[tensor] for tensor in graph.outputs.values())


@pytest.mark.parametrize("case", CASES)
def test_forward_follows_the_graph(case, plans, tmp_path):
    plan = plans[case]()
    model, inputs = plan.build(seed=0).eval(), list(sample_inputs(plan).values())
    expected = one_by_one(model, plan.nodes, plan.graph, inputs)
    opspec.save(model, tmp_path / "model")
    others = [copy.deepcopy(model), opspec.load(tmp_path / "model", registry=plan.registry)]
    if case != "a helper file":  # pickle cannot find a class that a helper defines
        others.append(pickle.loads(pickle.dumps(model)))
    for other in (model, *others):
        assert_close((other(*inputs),), expected, rtol=0, atol=0)
    assert {key: tuple(t.shape) for key, t in model.state_dict().items()} == {
        key: weight.shape for key, weight in plan.weights.items()
    }


def test_users_ops_keep_their_own_meaning(plans):
    x = torch.ones(1, 4)
    assert plans["two helpers of one name"]().build()(x)[0, 0] == 6
    assert plans["arguments with the names of globals"]().build()(x)[0, 0] == 3 * 7 * 2 + 7
    assert plans["strings"]().build()(x)[0, 0] == 1 + 13 + 4 + 1 + 6 + (6 + 1) + (3 + 2)
    assert plans["members that may be None"]().build()[1].gain is None
    assert type(plans["after_init"]().build()[0]) is torch.nn.Linear
    assert plans["after_init"]().build()[0].weight.any(1).tolist() == [False, False, True, True]
