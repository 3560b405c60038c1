"""The suite can fail: each test plants one mistake in a right spec and sees it caught."""

import pytest
import torch

import opspec
from opspec.spec.format.files import File
from opspec.verify.suite import OpTest

# A grouped, strided window over positions.
WINDOW = '''
version = 1
category = "test"
summary = "A strided filter."
shape = "x[B, C, T] -> out[B, K, N]"
relations = ["C % groups == 0", "K % groups == 0", "N == window(T, size, step)"]
macs = "B * N * K * (C // groups) * size"
reference = """
pieces = x.unfold(2, size, step).unflatten(1, (groups, -1))
filters = weights["filter.weight"].unflatten(0, (groups, -1))
return torch.einsum("bgcns,gkcs->bgkn", pieces, filters).flatten(1, 2) * weights["gain"]
"""

[args]
width = { type = "int", binds = "K", positional = true }
size = { type = "int", min = 1, positional = true }
step = { type = "int", min = 1, default = 1 }
groups = { type = "int", min = 1, default = 1 }

[weights]
gain = "[1]"
"filter.weight" = "[K, C // groups, size]"

[torch]
parameters.gain = "torch.ones(1)"
modules.filter = "nn.Conv1d(C, K, size, step, groups=groups, bias=False)"
forward = "filter(x) * gain"
'''

# The sum of the kept positions so far.
RUNNING = """
version = 1
category = "test"
summary = "A running sum."
shape = "x[B, T, D], mask?[B, T]:bool -> out[B, T, D]"
macs = "0"

[torch]
forward = "(x if mask is None else x * mask[..., None]).cumsum(1)"

[verify]
causal = true
padding_mask = "mask"
"""

PAIR = '''
version = 1
category = "test"
summary = "A composite."
shape = "x[B, C] -> out[B, C]"
relations = ["C % 2 == 0"]
body = """
a, b = chunk(2)
concat(b, a)
"""
reference = "x.roll(C // 2, 1)"
'''


@pytest.fixture
def outcome_of(registry_of):
    def run(text, old="", new="", **options):
        assert old in text
        registry = registry_of(planted=text.replace(old, new, 1))
        return OpTest(registry["planted"]).run(**options)

    return run


def plain(forward, shape="x[B, D] -> out[B, D]", top="", tables=""):
    head = f'version = 1\ncategory = "test"\nsummary = "A test."\nshape = "{shape}"\n'
    return f"{head}{top}\n[torch]\nforward = '''{forward}'''\n{tables}"


@pytest.mark.parametrize("text", [WINDOW, RUNNING, PAIR], ids=["window", "running", "pair"])
def test_the_specs_pass_before_anything_is_planted(outcome_of, text):
    outcome = outcome_of(text)
    assert outcome.failure is None, str(outcome.failure)
    assert outcome.cases.keys() == {"accepted", "refused", "inferred"}


@pytest.mark.parametrize(
    ("old", "new", "check", "key"),
    [
        (
            "window(T, size, step)",
            "(window(T, size, step, extra=1) if T >= size else 0)",
            "shape",
            "relations",
        ),
        ("window(T, size, step)", "max(1, (T - size) // step + 1)", "forward", "torch.forward"),
        ("window(T, size, step)", "window(T, size, step) // (step - 1)", "relations", "relations"),
        ('"C % groups == 0", ', "", "build", "torch.forward"),
        (
            "N == window(T, size, step)",
            'T > size", "N == window(T, size, step)',
            "refusal",
            "relations",
        ),
        ('"K % groups == 0"', '"K % (2 * groups) == 0"', "refusal", "relations"),
        ("[K, C // groups, size]", "[C // groups, K, size]", "weights", 'weights."filter.weight"'),
        ("[K, C // groups, size]", "[K, C, size]", "weights", 'weights."filter.weight"'),
        ('gain = "[1]"\n', "", "weights", "weights.gain"),
        ('gain = "[1]"', 'gain = { shape = "[1]", buffer = true }', "weights", "weights.gain"),
        ("K * (C // groups) * size", "K * C * size", "macs", "macs"),
        ("B * N * K", "N * K", "macs", "macs"),
        ("filter(x) * gain", "filter(x.flip(2)) * gain", "reference", "reference"),
        ("filter(x) * gain", "filter(x) * gain**2", "reference", "reference"),
        ("filter(x) * gain", "filter(x) * gain * 1.001", "reference", "reference"),
        ("filter(x) * gain", "filter(x) * gain.detach()", "gradient", "torch.forward"),
        (
            "filter(x) * gain",
            "filter(x) * gain + (gain - gain).sqrt()",
            "gradient",
            "torch.forward",
        ),
        ("filter(x) * gain", "filter(x).float() * gain", "dtype", "torch.forward"),
        ("filter(x) * gain", "filter(x).squeeze() * gain", "shape", "relations"),
        ("filter(x) * gain", "filter(x), gain", "shape", "torch.forward"),
    ],
)
def test_a_planted_mistake_is_caught(outcome_of, old, new, check, key):
    failure = outcome_of(WINDOW, old, new).failure
    assert (failure.check, failure.dotted_key) == (check, key), str(failure)
    assert "planted(" in failure.network


@pytest.mark.parametrize(
    ("text", "old", "new", "check"),
    [
        (RUNNING, ".cumsum(1)", ".flip(1).cumsum(1).flip(1)", "causal"),
        (RUNNING, "x * mask[..., None]", "x", "mask"),
        (RUNNING, "x * mask[..., None]", "x * mask[..., None] / mask.cumsum(1)[..., None]", "mask"),
        (RUNNING, "mask?[B, T]", "mask?[B, T, 2]", "forward"),
        (PAIR, 'relations = ["C % 2 == 0"]', "", "signature"),
        (PAIR, "C % 2", "C % 4", "refusal"),
        (PAIR, "concat(b, a)", "concat(a, b)", "reference"),
        (PAIR, "concat(b, a)", "concat(b, a, a)", "signature"),
        (PAIR, "C % 2 == 0", "C > 5000", "cases"),
    ],
)
def test_other_planted_mistakes_are_caught(outcome_of, text, old, new, check):
    assert outcome_of(text, old, new).failure.check == check


def test_a_failure_shows_a_small_network_both_values_and_the_line(outcome_of, tmp_path):
    failure = outcome_of(WINDOW, "K * (C // groups) * size", "K * C * size").failure
    plan = opspec.resolve(failure.network, registry=opspec.Registry(tmp_path))
    args = plan.nodes[0].args
    assert (args["groups"], args["size"], args["step"]) == (2, 1, 1)
    assert "step=" not in failure.network
    assert failure.declared == 2 * failure.actual
    assert failure.span.text.startswith("macs = ")
    assert f"planted.toml:{failure.span.line}" in str(failure)


def test_a_stricter_rule_passes_once_it_says_so(outcome_of):
    stricter = '{ require = "K % (2 * groups) == 0", stricter = true }'
    assert outcome_of(WINDOW, '"K % groups == 0"', stricter).failure is None


def test_a_solver_that_guesses_is_caught(outcome_of, monkeypatch):
    monkeypatch.setattr("opspec.verify.checks.inference._inferred", lambda hidden, plan: 1000)
    assert outcome_of(WINDOW).failure.check == "inference"


def test_a_size_that_is_fixed_into_the_body_is_caught_at_run_time(outcome_of):
    memory = "self.rows = getattr(self, 'rows', len(x))\nreturn x.reshape(self.rows, D)"
    assert outcome_of(plain(memory)).failure.check == "forward"


def test_every_choice_is_tried(outcome_of):
    args = f"[args]\nkind = {{ type = 'int', choices = {list(range(40))}, default = 0 }}"
    text = plain("x + (kind == 37)", top="reference = 'x'", tables=args)
    assert "kind=37" in outcome_of(text).failure.network


def test_sizes_are_fitted_to_rules_that_chance_would_not_meet(outcome_of):
    top = 'relations = { require = "D == 97 * a + b and B % 13 == 5", stricter = true }'
    args = "[args]\na = { type = 'int', min = 1 }\nb = { type = 'int', min = 1 }"
    outcome = outcome_of(plain("x", top=top, tables=args))
    assert outcome.failure is None
    assert outcome.cases["accepted"] >= 8


def test_a_reference_that_reads_training_is_compared_in_both_modes(outcome_of):
    text = plain("x * 2 if training else x", top="reference = 'x * (1 + training)'")
    assert outcome_of(text).failure is None
    assert "in training" in outcome_of(text, "x * 2", "x * 3").failure.message


def test_a_reference_with_a_missing_package_is_skipped_and_says_so(outcome_of):
    top = "reference = { code = 'import absent_one; return -x', requires = ['absent_one'] }"
    outcome = outcome_of(plain("x", top=top))
    assert outcome.failure is None
    assert outcome.skipped == {"a reference needs absent_one, which is not installed"}


def test_only_a_built_in_op_must_have_a_reference_for_every_case(outcome_of, monkeypatch):
    text = plain("x", top="reference = { code = 'x', when = 'D % 2 == 0' }")
    assert outcome_of(text).failure is None
    monkeypatch.setattr(File, "is_builtin", True)
    assert "no reference covers" in outcome_of(text).failure.message


def test_samples_bound_the_values_of_an_input(outcome_of):
    assert outcome_of(plain("x.log()")).failure.check == "finite"
    assert outcome_of(plain("x.log()", tables="[verify]\nsamples.x = [0.5, 2]")).failure is None


@pytest.mark.parametrize(
    ("tables", "key"),
    [
        ("[verify]\nsamples.nothing = [1]", "verify.samples.nothing"),
        ("[verify]\nsamples.x = ['a']", "verify.samples.x"),
        ("[args]\nn = { type = 'int', min = 1 }\n[verify]\nsamples.n = [0]", "verify.samples.n"),
        ("[args]\nword = { type = 'str' }", "args.word"),
        ("[verify]\npadding_mask = 'absent'", "verify.padding_mask"),
        ("[verify]\ntime_axis = '1'", "verify.time_axis"),
        ("[verify]\nsamples.D = [2.5]", "verify.samples.D"),
        ("[verify]\nsamples.D = [0]", "verify.samples.D"),
        ("[verify]\nsamples.x = [0, inf]", "verify.samples.x"),
        ("[args]\nn = { type = 'int' }\n[verify]\nsamples.n = []", "verify.samples.n"),
    ],
)
def test_hints_that_cannot_work_are_reported(outcome_of, tables, key):
    assert outcome_of(plain("x", tables=tables)).failure.dotted_key == key


@pytest.mark.parametrize(
    ("forward", "shape", "macs"),
    [
        ("x @ x.new_ones(D)", "x[B, D] -> out[B]", "B * D"),
        ("x * (torch.ones(3, 3) @ torch.ones(3))[0].to(x)", "x[B, D] -> out[B, D]", "0"),
        (
            "F.scaled_dot_product_attention(x, x, x)",
            "x[B, H, T, D] -> out[B, H, T, D]",
            "2 * B * H * T * T * D",
        ),
        (
            "cell(x)[0]",
            "x[B, T, D] -> out[B, T, 3]",
            "B * T * 12 * (D + 3)",
        ),
    ],
)
def test_products_that_fused_kernels_hide_are_counted(outcome_of, forward, shape, macs):
    cell = "modules.cell = 'nn.LSTM(D, 3, batch_first=True)'\n[unsupported]\ncompile = 'No.'"
    text = plain(forward, shape, f'macs = "{macs}"', cell if "cell" in forward else "")
    assert outcome_of(text).failure is None
    assert outcome_of(text, f'macs = "{macs}"', f'macs = "{macs} + 1"').failure.check == "macs"


def test_cases_follow_the_seed_and_leave_the_random_state_alone(outcome_of, monkeypatch):
    seen = []
    monkeypatch.setattr("opspec.verify.conformance.check_case", lambda c, *_: seen.append(c.text))
    state, runs = torch.get_rng_state(), []
    for seed in (0, 0, 1):
        outcome_of(WINDOW, seed=seed)
        runs.append(seen[:])
        seen.clear()
    assert runs[0] == runs[1] != runs[2]
    assert torch.equal(state, torch.get_rng_state())


@pytest.mark.parametrize(
    ("shape", "hint", "key"),
    [
        ("x[B, D]:bool -> out[B]", "samples.x = [0, 1]", "verify.samples.x"),
        ("x[B, D]:index -> out[B]", "samples.x = [0.2, 0.8]", "verify.samples.x"),
        ("x[B, D] -> out[B]", "causal = true", "verify.causal"),
    ],
)
def test_hints_that_do_not_suit_the_ports_are_reported(outcome_of, shape, hint, key):
    text = plain("x.sum(1).to(compute)", shape, tables=f"[verify]\n{hint}")
    assert outcome_of(text).failure.dotted_key == key


def test_samples_bound_a_port_that_has_below(outcome_of):
    ports = "[ports]\nx = { below = '9' }\n"
    text = plain("x.to(compute).log()", "x[B, D]:index -> out[B, D]", tables=ports)
    assert outcome_of(text).failure.check == "finite"
    assert outcome_of(f"{text}[verify]\nsamples.x = [1, 8]").failure is None


@pytest.mark.parametrize("name", ["D", "S"], ids=["size", "pack"])
def test_every_sample_of_a_size_is_tried(outcome_of, name):
    hint = f"[verify]\nsamples.{name} = {list(range(20, 40))}"
    text = plain("x + (37 in x.shape)", "x[D, *S] -> out[D, *S]", "reference = 'x'", hint)
    assert "37" in outcome_of(text).failure.network


def test_a_sample_too_large_to_try_is_reported(outcome_of):
    outcome = outcome_of(plain("x", tables="[verify]\nsamples.D = [3, 50000]"))
    assert outcome.failure is None
    assert outcome.skipped == {"the sample D = 50000 fits no small call"}


@pytest.mark.parametrize(
    ("right", "wrong"),
    [
        (
            "without_autocast(torch.matmul, widened(x), widened(w) * 60).sin().to(x.dtype)",
            "(x @ (w * 60)).sin()",
        ),
        (
            "x @ w + torch.arange(B, device=x.device)[:, None].sin().to(x.dtype)",
            "x @ w + torch.arange(B, device=x.device, dtype=x.dtype)[:, None].sin()",
        ),
        ("torch.lerp(x, (x @ w).to(x.dtype), 0.5)", "torch.lerp(x, x @ w, 0.5)"),
    ],
    ids=["angles", "late positions", "mixed dtypes"],
)
def test_what_autocast_spoils_is_caught(outcome_of, right, wrong):
    precise = "helpers = 'from opspec.ops.core.precise import widened, without_autocast'"
    text = plain(right, tables=f"buffers.w = 'torch.randn(D, D)'\n{precise}\n")
    assert outcome_of(text).failure is None
    assert outcome_of(text, right, wrong).failure.message.startswith("under autocast")
    excused = f"{text}[unsupported]\nautocast = 'It is spoilt.'"
    assert outcome_of(excused, right, wrong).failure is None


@pytest.mark.parametrize(
    ("first", "wrong"), [("1", "turn.real"), ("1", "turn.conj()"), ("1j", "turn.conj()")]
)
def test_a_complex_weight_is_checked_with_its_imaginary_part(outcome_of, first, wrong):
    reference = """reference = "x * (weights['turn'].real - weights['turn'].imag)" """
    tables = f"""parameters.turn = "torch.full((D,), {first}, dtype=torch.complex64)"
[weights]
turn = {{ shape = "[D]", dtype = "complex64" }}"""
    text = plain("(x * turn * (1 + 1j)).real.to(x.dtype)", top=reference, tables=tables)
    assert outcome_of(text, thorough=True).failure is None
    assert outcome_of(text, "x * turn", f"x * {wrong}").failure.check == "reference"
