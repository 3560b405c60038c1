"""The `[stream]` table of users' ops, and what `opspec test` makes of it."""

import pytest
import torch
from torch.utils.flop_counter import FlopCounterMode

import opspec
from opspec.verify.suite import op_tests

HEAD = 'version = 1\ncategory = "mine"\nsummary = "Mine."\nshape = "x[B, T, D] -> out[B, T, D]"\n'
DELAY = HEAD + 'torch.forward = "F.pad(x, (0, 0, 1, -1))"\n'
STEP = '''
[stream]
along = "T"
state.last = "[B, 1, D]"
step = """
joined = torch.cat((last, x), 1)
last = x[:, -1:].clone()
return joined[:, :-1]
"""
'''


def network(registry, line="mine()"):
    return opspec.network(f"x[B, T, 4] -> out\n{line}", registry=registry)


def failure_of(registry):
    return op_tests(registry["mine"], ())[0].run().failure


def test_a_users_op_streams_by_its_step(agrees, registry_of):
    agrees(network(registry_of(mine=DELAY + STEP)), {"x": torch.randn(2, 9, 4)})


def test_an_op_that_says_nothing_is_refused_only_where_time_reaches_it(agrees, fails, registry_of):
    registry = registry_of(mine=DELAY)
    assert "[stream] table" in fails("E_CONSTRAINT", opspec.stream, network(registry))
    text = "x[B, T, 4], memory[B, S, 4] -> out\ncross_attention(x, mine(memory), 2)"
    model = opspec.network(text, registry=registry)
    agrees(model, {"x": torch.randn(2, 5, 4)}, memory=torch.randn(2, 3, 4))


@pytest.mark.parametrize("parent", ["_activation", "cumsum"])
def test_a_spec_with_code_of_its_own_inherits_no_step_form(fails, registry_of, parent):
    registry = registry_of(
        mine=f'extends = "{parent}"\nsummary = "Mine."\ntorch.forward = "x.flip(1)"',
        same='extends = "cumsum"',
    )
    line = "mine(1)" if parent == "cumsum" else "mine()"
    assert "no step form" in fails("E_CONSTRAINT", opspec.stream, network(registry, line))
    assert registry["same"].spec.stream == registry["cumsum"].spec.stream


@pytest.mark.parametrize(
    ("table", "words"),
    [
        ('stream.along = "T"', "together with a `step`"),
        ('stream.mixes = "Q"', "`Q` is not a size"),
        ('stream.lengths = ["n"]', "needs `mixes`"),
        (STEP.replace("(last,", "(lost,"), "`lost` is not"),
        (STEP.replace("state.last", "state.D"), "not a free name"),
        (STEP.replace('"[B, 1, D]"', '{ shape = "[B]", dtype = "wyde" }'), "did you mean `wide`"),
    ],
)
def test_a_wrong_table_is_a_spec_error(fails, registry_of, table, words):
    assert words in fails("E_SPEC", lambda: registry_of(mine=DELAY + table)["mine"])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("table", "words"),
    [
        (STEP, None),
        ('stream.mixes = "D"', "differs from the whole pass"),
        (STEP.replace("x[:, -1:]", "x[:, :1]"), "differs from the whole pass"),
        (STEP.replace(".clone()", ""), "differs from the whole pass"),
        (STEP.replace(":-1]", "-T - 1 : -1]").replace("x[:, -1:]", "joined"), "another shape"),
    ],
)
def test_opspec_test_holds_a_table_to_the_whole_pass(registry_of, table, words):
    failure = failure_of(registry_of(mine=DELAY + table))
    assert words is failure is None or (failure.check == "stream" and words in failure.message)


@pytest.mark.slow
def test_opspec_test_holds_the_value_of_a_cell_to_the_op(registry_of):
    spec = HEAD + 'torch.forward = "1 - x"\nstream.mixes = "[]"\nstream.pairs.value = "x - 1"'
    assert "is not `x - 1`" in failure_of(registry_of(mine=spec)).message


def test_every_built_in_op_says_how_it_goes_on():
    registry = opspec.Registry()
    assert not [n for n in registry if not (registry[n].spec.stream or registry[n].spec.body)]


@pytest.mark.parametrize(
    "line",
    [
        "transformer_block(4, kv_heads=2, causal=True, logit_softcap=9.0)",
        "attention(2, causal=True, window_size=3, logit_softcap=9.0)",
        "conv1d(6, 3, causal=True, channels_last=True)\nmoe(3, 8)",
        "mamba2(heads=2, head_dim=8, d_state=4)",
        "gated_delta_attention(2)",
        "tril(x @ transpose(x, 1, 2)) @ x",
    ],
)
def test_a_summary_counts_what_a_session_holds_and_does(line):
    model, x = opspec.network(f"x[B, T, 8] -> out\n{line}"), torch.randn(1, 9, 8)
    session, costs = opspec.stream(model), model.plan.summary(T=9).step
    session(x[:, :1])
    sizes = [sum(tensor.nbytes for tensor in session.state.values())]
    session(x[:, 1:2])
    sizes.append(sum(tensor.nbytes for tensor in session.state.values()))
    session(x[:, 2:8])
    with FlopCounterMode(display=False) as counter:
        session(x[:, 8:])
    assert costs.macs == counter.get_total_flops() // 2
    assert costs.state_bytes == sum(tensor.nbytes for tensor in session.state.values())
    assert costs.state_bytes_per_token == sizes[1] - sizes[0]


def test_a_summary_shows_a_step_only_where_there_is_a_state():
    gpt2 = opspec.resolve(opspec.zoo("gpt2")).summary()
    assert gpt2.step.state_bytes_per_token == 12 * 2 * 768 * 4
    assert "State bytes per token" in str(gpt2)
    for line in ("attention(2)", "linear(4)"):
        assert opspec.resolve(f"x[B, T, 8] -> out\n{line}").summary().step is None
    strided = "x[B, 4, T] -> out\nconv1d(6, 4, stride=2, causal=True)"
    assert opspec.resolve(strided).summary().step.macs == 4 * 6 * 4 // 2
    latent = opspec.resolve("x[B, T, 16] -> out\nlatent_attention(4, 6, qk_rope_head_dim=2)")
    assert latent.summary().step.state_bytes_per_token == (6 + 2) * 4
