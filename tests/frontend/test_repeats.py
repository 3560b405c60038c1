"""`tie="name"` calls one module again."""

import pytest
import safetensors
import torch

import opspec

TOWER = """
def tower(x, width=5):
    conv(width, 3, name="conv")
    batch_norm(name="norm")
    flatten(adaptive_avg_pool(2))
    linear(4, name="head")
"""
SIAMESE = (
    "left[B, 2, H, W], right[B, 2, 7, 9] -> out"
    + TOWER
    + 'tower(left, 3, name="tower") - tower(right, tie="tower")'
)


def pairs():
    return [(torch.randn(n, 2, 5 + n, 6), torch.randn(n, 2, 7, 9)) for n in (2, 3)]


def test_parameters_and_buffers_are_shared(everywhere):
    model = opspec.network(SIAMESE)
    assert {key.partition(".")[0] for key in model.state_dict()} == {"tower"}
    for inputs in pairs():
        model(*inputs)
    assert model.tower.norm.num_batches_tracked == 4
    everywhere(model, lambda a, b: model.tower(a) - model.tower(b), pairs())


def test_it_is_counted_and_stored_once(tmp_path):
    model = opspec.network(SIAMESE)
    plan, count = model.plan, 3 * 2 * 9 + 3 + 2 * 3 + 12 * 4 + 4
    assert plan.parameters == sum(p.numel() for p in model.parameters()) == count
    rows = plan.summary(1, H=7, W=9).rows
    assert [(r.path, r.parameters, r.shared) for r in rows[:2]] == [
        ("tower", count, 0),
        ("tower", 0, count),
    ]
    assert rows[0].macs == rows[1].macs > 0
    opspec.save(model, tmp_path / "model.safetensors")
    with safetensors.safe_open(tmp_path / "model.safetensors", "pt") as file:
        assert set(file.keys()) == set(model.state_dict())


def test_a_composite_serves_inputs_of_two_fixed_lengths(everywhere):
    text = """a[B, 3, 8], b[B, 5, 8] -> out
p = transformer_block(a, 2, causal=True, name="layer")
concat(p, transformer_block(b, tie="layer"), dim=1)"""
    model = opspec.network(text)
    alone = opspec.network('x[B, T, 8] -> out\ntransformer_block(2, causal=True, name="layer")')
    alone.load_state_dict(model.state_dict())
    samples = [(torch.randn(n, 3, 8), torch.randn(n, 5, 8)) for n in (2, 1)]
    everywhere(model, lambda a, b: torch.cat([alone(a), alone(b)], 1), samples)


OUTWARD = """x[B, 4] -> out
def stem(x):
    linear(4, name="mix")
    batch_norm(name="norm")
def inner(x):
    batch_norm(linear(tie="stem.mix"), tie="stem.norm")
def step(x):
    return tanh(inner(name="inner"))
stem(name="stem")
for _ in range(3):
    step(name="step")
linear(tie="stem.mix")
"""


def test_a_block_may_call_a_module_from_outside_it(everywhere):
    model = opspec.network(OUTWARD)
    assert {key.partition(".")[0] for key in model.state_dict()} == {"stem"}

    def expected(x):
        x = model.stem(x)
        for _ in range(3):
            x = model.stem(x).tanh()
        return model.stem.mix(x)

    everywhere(model, expected, [(torch.randn(n, 4),) for n in (3, 2)])
    x = torch.randn(3, 4)
    torch.testing.assert_close(model[1:](model[:1](x)), model(x))


@pytest.mark.parametrize(
    ("text", "inputs"), [(OUTWARD, (torch.randn(6, 4),)), (SIAMESE, pairs()[0])]
)
def test_checkpoints_change_neither_gradients_nor_buffers(text, inputs):
    plain, other = opspec.network(text, seed=1), opspec.network(text, seed=1).checkpoint_blocks()
    for model in (plain, other):
        model(*inputs).square().sum().backward()
    torch.testing.assert_close(other.state_dict(), plain.state_dict())
    torch.testing.assert_close(*[[p.grad for p in m.parameters()] for m in (other, plain)])


def test_a_tie_inside_a_repeated_block(everywhere):
    text = """a[B, 4], b[B, 4] -> out
def twice(x):
    tanh(linear(4, name="mix"))
    linear(tie="mix")
twice(a, name="net") * twice(b, tie="net")"""
    model = opspec.network(text)

    def twice(x):
        return model.net.mix(model.net.mix(x).tanh())

    everywhere(model, lambda a, b: twice(a) * twice(b), [tuple(torch.randn(2, 3, 4))])


@pytest.mark.parametrize(
    ("text", "shapes"),
    [
        ('a[B, 3], b[B, ?] -> p, q[B, 5]\np = linear(a, name="f")\nq = linear(b, tie="f")', (3, 5)),
        ('a[B, ?], b[B, 6] -> p[B, 2], q\np = linear(a, name="f")\nq = linear(b, tie="f")', (6, 2)),
    ],
)
def test_sizes_flow_through_a_tie_both_ways(text, shapes):
    plan = opspec.resolve(text)
    assert set(plan.input_shapes.values()) == {("B", shapes[0])}
    assert set(plan.output_shapes.values()) == {("B", shapes[1])}


@pytest.mark.parametrize(
    ("line", "code", "words"),
    [
        ('linear(b, tie="g")', "E_NAME", "no earlier node is named `g`"),
        ('linear(b, 9, tie="f")', "E_ARGUMENT", "made with 4"),
        ('linear(b, bias=False, tie="f")', "E_ARGUMENT", "made with True"),
        ('linear(b, tie="f", init=0)', "E_ARGUMENT", "belongs to the first call"),
        ('layer_norm(b, tie="f")', "E_ARGUMENT", "a call of linear"),
        ('block(b, tie="f")', "E_ARGUMENT", "a call of linear"),
        ('block(b, 2, tie="block")', "E_ARGUMENT", "`n` is 2"),
        ('deep = True\nblock(b, tie="block")', "E_ARGUMENT", "other layers"),
        ('linear(linear(b, 5), tie="f")', "E_CONSTRAINT", "[4, 4] and [4, 5]"),
        ('attention(b, tie="mix", mask=keep)', "E_CONSTRAINT", "different inputs"),
    ],
)
def test_calls_that_cannot_share_a_module(line, code, words, refused):
    text = """a[B, 3, 4], b[B, 3, 4], keep[B, 3]:bool -> p, q
deep = False
def block(x, n=4):
    linear(n)
    if deep:
        linear(n)
attention(a, 2, name="mix")
block(linear(4, name="f"), name="block")
p = attention(2, mask=keep)
"""
    error = refused(f"{text}{line}\nq = relu()")
    assert [found.code for found in error.diagnostics] == [code] and words in str(error)
