"""Custom layers' usual mistakes are caught and can be declared, and right layers pass."""

import re
import subprocess
import sys

import pytest

from opspec.verify.suite import OpTest

ROWS = "x[B, D] -> out[B, D]"
TOKENS = "x[B, T, D] -> out[B, T, D]"
GAIN = "parameters.gain = 'torch.ones(D)'"
MEAN = "buffers.mean = 'torch.zeros(D)'"
RATE = "[args]\np = { type = 'float', min = 0, below = 1, default = 0.5 }"
SCALE = "[args]\nscale = { type = 'float', default = 2.0 }"
SQUARE = '''helpers = """
class Square(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x * x

    @staticmethod
    def backward(ctx, grad):
        return FACTOR * grad * ctx.saved_tensors[0]
"""'''


def layer(forward, tables="", reference=None, shape=ROWS, top=""):
    head = f'version = 1\ncategory = "test"\nsummary = "A test."\nshape = "{shape}"\n{top}\n'
    head += f"reference = '''{reference}'''\n" if reference else ""
    return f"{head}[torch]\nforward = '''{forward}'''\n{tables}\n"


@pytest.fixture
def outcome_of(registry_of):
    return lambda text, **options: OpTest(registry_of(planted=text)["planted"]).run(**options)


def cases(table, quick):
    return [
        pytest.param(*row, id=name, marks=() if name in quick else pytest.mark.slow)
        for name, row in table.items()
    ]


# The check that catches each, and what the spec then declares if the failure's help is followed.
MEANT = {
    "running mean": (
        "state",
        layer("mean.lerp_(x.detach().mean(0).to(mean), 0.1)\nreturn x * 2", MEAN, "x + x"),
    ),
    "replaced buffer": (
        "state",
        layer("out = x - mean\nself.mean = mean + 1\nreturn out", MEAN, "x - weights['mean']"),
    ),
    "dropout in eval": ("random", layer("F.dropout(x, p)", RATE)),
    "noise": ("random", layer("x + 0.01 * torch.randn_like(x)")),
    "added in place": ("overwrite", layer("x += 1\nreturn x", reference="x + 1")),
    "written through a view": ("overwrite", layer("x[:, 0] = 0\nreturn x.clone()")),
    "overwritten in training": ("overwrite", layer("F.dropout(x, 0.5, training, True)")),
    "mean of all": ("batch", layer("x - x.mean()", reference="x - x.sum() / x.numel()")),
    "max of all": ("batch", layer("x / x.abs().max()", shape="x[..., D] -> out[..., D]")),
    "earlier samples": ("batch", layer("x.cumsum(0)", shape="x[N, C] -> out[N, C]")),
    "batch in words": ("batch", layer("x.flip(0)", shape="x[batch_size] -> out[batch_size]")),
    "batch second": ("batch", layer("x.flip(1)", shape="x[T, B] -> out[T, B]")),
    "reshaped": ("batch", layer("x.transpose(0, 1).reshape(B, T, D)", shape=TOKENS)),
    "mixed in training": ("batch", layer("x.roll(1, 0) if training else x")),
    "unread argument": ("argument", layer("x * 2", SCALE, "x + x")),
    "dropout that is never on": ("argument", layer("F.dropout(x, p, False)", RATE, "x")),
    "heads that only divide": (
        "argument",
        layer(
            "x.softmax(1)",
            "[args]\nheads = { type = 'int', min = 1 }",
            top="relations = { require = 'D % heads == 0', stricter = true }",
        ),
    ),
    "item": ("compile", layer("x * x.new_ones(2).sum().item()")),
    "branch": ("compile", layer("x if x.sum() > 1e9 else -x")),
    "list in training": ("compile", layer("x + len(x.tolist()) if training else x")),
    "recurrent layer": (
        "compile",
        layer("cell(x)[0]", "modules.cell = 'nn.GRU(D, D, batch_first=True)'", shape=TOKENS),
    ),
    "size from a tensor": (
        "compile",
        layer("rows = x[0, x[0] > 0]\nreturn x + 0 * (1 if rows.shape[0] > 1 else 2)"),
    ),
    "print": ("compile", layer("print(end='')\nreturn x")),
}

WRONG = {
    "python's random": ("state", layer("import random\nreturn x + random.random()")),
    "counter": ("state", layer("self.n = getattr(self, 'n', 0) + 1\nreturn x + self.n")),
    "detached input": ("gradient", layer("x.detach() * gain", GAIN, "x * weights['gain']")),
    "half detached": ("gradient", layer("x * x.detach().sigmoid()", reference="F.silu(x)")),
    "half detached, no reference": ("gradient", layer("x * x.data.sigmoid()")),
    "half detached, opaque reference": (
        "gradient",
        layer("x * x.detach()", reference="torch.tensor(x.tolist()) ** 2"),
    ),
    "half detached weight": (
        "gradient",
        layer("x * gain * gain.detach()", GAIN, "x * weights['gain'] ** 2"),
    ),
    "detached in training": (
        "gradient",
        layer("x - (x.mean(1, True).detach() if training else x.mean(1, True))"),
    ),
    "wrong backward": ("gradient", layer("Square.apply(x)", SQUARE.replace("FACTOR", "1"), "x**2")),
    "not straight through": ("gradient", layer("x.round()", "", "x + (x.round() - x).detach()")),
    "not stopped": ("gradient", layer("x.clone()", reference="x.detach()")),
    "not reversed": ("gradient", layer("x.clone()", "[verify]\ngradient.x = '-grad'", "x")),
    "stated in another shape": ("gradient", layer("x * 1", "[verify]\ngradient.x = 'grad[0]'")),
    "range": ("device", layer("x + torch.arange(D, dtype=x.dtype)")),
    "mask": ("device", layer("x.masked_fill(torch.ones(B, D).triu() > 0, 0)")),
    "output": ("device", layer("out = torch.zeros(B, D, dtype=x.dtype)\nout[:] = x\nreturn out")),
    "only the dtype moved": ("device", layer("x * torch.ones(D).to(x.dtype)")),
    "named device": ("device", layer("x * torch.ones(D, dtype=x.dtype, device='cpu')")),
    "left on the cpu": ("device", layer("x.cpu() * 2")),
    "drop path": ("device", layer("x * (torch.rand(B, 1) < 0.5) if training else x")),
    "attribute": ("device", layer("x * self.t.to(x.dtype)", "setup = 'self.t = torch.ones(D)'")),
    "global": ("device", layer("x * T[:1].to(x.dtype)", "helpers = 'T = torch.ones(3)'")),
    "float32 zeros": ("dtype", layer("x + torch.zeros(D, device=x.device)")),
    "float32 zeros, no bfloat16": (
        "dtype",
        layer("x.float() + torch.zeros(D, device=x.device)", "[unsupported]\nbfloat16 = 'No.'"),
    ),
    "bound": ("shape", layer("x[x > -9]", shape="x[N] -> out[M]", top="relations = 'M < N'")),
    "least": ("shape", layer("x[x > 9]", shape="x[N] -> out[M]", top="relations = '1 <= M <= N'")),
    "empty": ("forward", layer("x.view(B, -1)", top="may_be_zero = ['B']")),
    "empty sum": (
        "reference",
        layer("x.sum(1) + (D == 0)", "", "x.sum(1)", "x[B, D] -> out[B]", "takes_empty = true"),
    ),
    "maker of another shape": ("inputs", layer("x", "[verify]\ninputs.x = 'x[0]'")),
    "maker of no input": ("cases", layer("x", "[verify]\ninputs.y = 'x'")),
}

RIGHT = {
    "running mean": layer(
        "if training:\n  mean.lerp_(x.detach().mean(0).to(mean), 0.1)\nreturn x - mean", MEAN
    ),
    "batch norm": layer("norm(x)", "modules.norm = 'nn.BatchNorm1d(D)'"),
    "dropout": layer("F.dropout(x, p, training)", RATE, "x"),
    "random slopes": layer("F.rrelu(x, training=training)"),
    "in place on its own tensor": layer("(x * 2).relu_()", reference="2 * x.clamp(min=0)"),
    "shifted softmax": layer("(x - x.max().detach()).softmax(1)"),
    "any axis": layer(
        "x.cumsum(dim)", "[args]\ndim = { type = 'axis' }", shape="x[..., D] -> out[..., D]"
    ),
    "graph": layer("links @ x", shape="x[N, D], links[N, N] -> out[N, D]"),
    "reversed": layer(
        "x.detach() * (1 + scale) - scale * x", f"{SCALE}\n[verify]\ngradient.x = '-scale * grad'"
    ),
    "straight through": layer(
        "x + (x.round() - x).detach()", "[verify]\ngradient.x = 'grad'", "x.round()"
    ),
    "own backward": layer("Square.apply(x)", SQUARE.replace("FACTOR", "2"), "x**2"),
    "steps": layer("x.floor() + x.sign()"),
    "ties": layer("torch.maximum(x, x.flip(1))", reference="x.where(x > x.flip(1), x.flip(1))"),
    "float32 inside": layer("F.layer_norm(x.float(), (D,)).to(x.dtype) * gain", GAIN),
    "numpy reference": layer("x.tanh()", "", "torch.tensor(__import__('numpy').tanh(x.numpy()))"),
    "reference that loads a layer": layer(
        "proj(x)",
        "modules.proj = 'nn.Linear(D, D, bias=False)'",
        "m = nn.Linear(D, D, bias=False)\nm.weight.data = weights['proj.weight']\nreturn m(x)",
    ),
    "padding row": layer(
        "table(x)",
        "modules.table = 'nn.Embedding(3, 2, padding_idx=0)'\n[ports]\nx = { below = '3' }",
        "weights['table.weight'][x]",
        "x[B]:int64 -> out[B, 2]",
    ),
    "limit": layer(
        "x * 2",
        "[args]\nmost = { type = 'int', min = 1, default = 64 }",
        top="relations = { require = 'D <= most', stricter = true }",
    ),
    "first value": layer("x * gain", f"parameters.gain = 'torch.full((D,), scale)'\n{SCALE}"),
    "argument of a flag": layer(
        "x.clamp(max=100 * scale) if cap else x",
        f"{SCALE}\ncap = {{ type = 'bool', default = false }}",
    ),
    "moved": layer("x + torch.ones(D).to(x) + torch.ones(D).type_as(x) + x.new_tensor([1.0])"),
    "moved by name": layer("x + torch.ones(D).to(x.device, x.dtype) * torch.tensor(2.0)"),
    "positions on the cpu": layer("x[torch.arange(B), :]"),
    "cache": layer(
        "x + ramp(D, x.device, x.dtype)",
        """helpers = '''
import functools
@functools.cache
def ramp(n, device, dtype):
    return torch.ones(n, device=device, dtype=dtype)
'''""",
    ),
    "loop": layer("torch.stack([x[:, : t + 1].mean(1) for t in range(T)], 1)", shape=TOKENS),
    "encoder": layer(
        "block(x)",
        "modules.block = 'nn.TransformerEncoderLayer(D, 1, 4, batch_first=True)'",
        shape=TOKENS,
        top="relations = { require = 'D > 3', stricter = true }",
    ),
    "kept rows": layer(
        "x[keep]",
        "",
        None,
        "x[N, D], keep[N]:bool -> out[M, D]",
        "relations = 'M <= N'\nmay_be_zero = 'N'",
    ),
}


@pytest.mark.parametrize(
    ("check", "text"),
    cases(
        MEANT, {"running mean", "noise", "added in place", "mean of all", "unread argument", "item"}
    ),
)
def test_a_failure_says_how_to_declare_what_is_meant(outcome_of, check, text):
    failure = outcome_of(text).failure
    assert failure.check == check, str(failure)
    lines, table = re.search(r"add (.*) under (\[\w+\])", failure.helps[-1]).groups()
    declared = "\n".join([text, table, *re.findall("`(.*?)`", lines)])
    assert outcome_of(declared).failure is None


@pytest.mark.parametrize(("check", "text"), cases(WRONG, {"half detached", "range", "bound"}))
def test_a_planted_mistake_is_caught(outcome_of, check, text):
    failure = outcome_of(text).failure
    assert failure.check == check, str(failure)


@pytest.mark.parametrize(
    "text", cases({name: [text] for name, text in RIGHT.items()}, {"reversed", "moved"})
)
def test_a_right_layer_passes(outcome_of, text):
    assert (failure := outcome_of(text).failure) is None, str(failure)


def test_a_declaration_holds_only_where_its_formula_does(outcome_of):
    tables = "[args]\non = { type = 'bool', default = false }\n[verify]\nrandom = '%s'"
    forward = "x + torch.rand_like(x) if on else x"
    assert outcome_of(layer(forward, tables % "on")).failure is None
    assert outcome_of(layer(forward, tables % "not on")).failure.check == "random"


def test_a_tensor_on_the_cpu_is_shown_on_its_line(outcome_of):
    failure = outcome_of(layer("\nramp = torch.arange(D)\ny = x * ramp\nreturn y")).failure
    assert failure.span.text == "y = x * ramp"


@pytest.mark.parametrize(
    ("macs", "is_right"),
    [("B * 3 * I * J", True), ("B * 3 * (I + 1) * J", True), ("0", False), ("B * I * J", False)],
)
def test_a_bilinear_layer_has_a_cost(outcome_of, macs, is_right):
    shape, tables = "a[B, I], b[B, J] -> out[B, 3]", "modules.form = 'nn.Bilinear(I, J, 3)'"
    failure = outcome_of(layer("form(a, b)", tables, None, shape, f"macs = '{macs}'")).failure
    assert (failure and failure.check) == (None if is_right else "macs")


def test_code_can_make_an_input_valid(outcome_of):
    text = layer("(x[:, 2:] - x[:, :2]).log()", shape="x[B, 4] -> out[B, 2]")
    assert outcome_of(text).failure.check == "finite"
    boxes = "[verify]\ninputs.x = 'torch.cat([x[:, :2], x[:, :2] + 1 + torch.rand(B, 2)], 1)'"
    assert outcome_of(text + boxes).failure is None


def test_values_that_were_not_compared_are_noted(outcome_of):
    assert outcome_of(layer("x", reference="x")).notes == set()
    assert outcome_of(layer("x")).notes == {
        "its values were not compared, since it has no `reference`"
    }


@pytest.mark.slow
def test_plain_code_is_tested_without_loading_the_compiler(tmp_path):
    (tmp_path / "gate.toml").write_text(layer("x * F.silu(x * gain)", GAIN))
    code = "import sys; from opspec.cli import main; main(sys.argv[1:]); print(*sys.modules)"
    command = [sys.executable, "-c", code, "test", tmp_path / "gate.toml"]
    printed = subprocess.run(command, capture_output=True, text=True).stdout
    assert "1 op passed" in printed
    assert "torch._dynamo" not in printed.split()
