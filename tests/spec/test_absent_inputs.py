"""Relations that name a size of an optional input, and others that must not be passed over."""

import pytest
import torch

import opspec

HEAD = 'version = 1\ncategory = "test"\nsummary = "A test."\n'


def registry_with(folder, text):
    (folder / "mine.toml").write_text(HEAD + text)
    return opspec.Registry(folder)


def test_a_size_that_an_argument_binds_is_checked_without_the_input(tmp_path):
    spec = """
        shape = "x[B, D], state?[B, K] -> out[B, K]"
        relations = ["K <= D"]
        args.width = { type = "int", binds = "K", positional = true }
        torch.forward = "x[:, :K]"
    """
    registry = registry_with(tmp_path, spec)
    with pytest.raises(opspec.Error, match="K <= D"):
        opspec.resolve("x[B, 4] -> out\nmine(5)", registry=registry)


def test_a_formula_may_say_what_holds_without_the_input(tmp_path):
    spec = """
        shape = "x[B, D], like?[B, K] -> out[B, N]"
        relations = ["N == (2 if like is None else K)"]
        torch.forward = "x[:, :N]"
    """
    registry = registry_with(tmp_path, spec)
    for call, width in (("mine(x)", 2), ("mine(x, x[:, :3])", 3)):
        plan = opspec.resolve(f"x[B, 4] -> out\n{call}", registry=registry)
        assert plan.output_shapes == {"out": ("B", width)}


def test_a_flags_choices_hold(tmp_path):
    spec = """
        shape = "x[...] -> out[...]"
        args.exact = { type = "bool", default = true, choices = [true] }
        torch.forward = "x"
    """
    with pytest.raises(opspec.Error, match="`exact` must be True"):
        opspec.resolve("x[B] -> out\nmine(exact=False)", registry=registry_with(tmp_path, spec))


@pytest.mark.parametrize("formula", ["n % 2", "(n + 2) // 3", "min(n // 2, 3) * n", "-n % 4"])
def test_a_body_computes_with_an_axis_that_is_itself_a_floor(tmp_path, formula):
    body = f"x + ({formula.replace('n ', 'x.shape[1] ').replace('* n', '* x.shape[1]')})"
    registry = registry_with(tmp_path, f'shape = "x[B, T] -> out[B, T]"\nbody = "{body}"')
    model = opspec.network("x[B, H] -> out\nmine(x[:, 1::2][:, 1:])", registry=registry)
    for size in range(4, 24):
        n = size // 2 - 1
        assert model(torch.zeros(1, size)).tolist() == [[eval(formula)] * n]
