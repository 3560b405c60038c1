"""A user's op wins over a built-in of its name, and a stored plan keeps the op that it had."""

import json
import pickle
import shutil

import pytest
import torch

import opspec
from opspec.cli import main
from opspec.plan import stored_ops

TIMES = """
version = 1
category = "mine"
summary = "A multiple of its input."
shape = "x[...] -> out[...]"
torch.forward = "{} * x"
"""
WRAPPER = """
version = 1
category = "mine"
summary = "A composite."
shape = "x[...] -> out[...]"
body = "gelu()"
"""
X = torch.tensor([[-1.0, 2.0]])
GELU = torch.nn.functional.gelu(X)


def plan_of(calls, registry=None):
    return opspec.resolve(f"x[B, 2] -> out\n{calls}", registry=registry)


def refusal(text, registry=None):
    with pytest.raises(opspec.Error) as caught:
        opspec.plan_from_json(text, registry=registry)
    return caught.value


def reloaded(plan, registry=None):
    return opspec.plan_from_json(plan.to_json(), registry=registry).build(seed=0)


def test_it_wins_in_the_users_networks_and_specs(registry_of):
    registry = registry_of(gelu=TIMES.format(5), wrapper=WRAPPER)
    assert torch.equal(plan_of("gelu()\nwrapper()", registry).build()(X), 25 * X)


def test_composites_the_zoo_and_operators_keep_the_builtin(registry_of):
    mine = dict.fromkeys(["gelu", "add", "linear", "_feed_forward", "select"], TIMES.format(5))
    registry = registry_of(**mine, my_mlp='extends = "feed_forward"')
    for calls in ("feed_forward(3)", "(x + x)[:, 0]"):
        expected = plan_of(calls).build(seed=0)(X)
        assert torch.equal(plan_of(calls, registry).build(seed=0)(X), expected)
    inherited = plan_of("my_mlp(3)", registry).build(seed=0)(X)
    assert torch.equal(inherited, plan_of("feed_forward(3)").build(seed=0)(X))
    vit = opspec.resolve(opspec.zoo("vit_base"), registry=registry)
    again = opspec.plan_from_json(vit.to_json(), registry=registry)
    assert vit.parameters == again.parameters == vit.at(B=2).parameters == 86_396_938
    assert again.zoo == "vit_base"


def test_a_spec_can_extend_the_builtin_of_its_name(registry_of):
    registry = registry_of(linear='extends = "linear"\nargs.bias.default = false')
    assert plan_of("linear(3)", registry).parameters == 6


def test_the_listing_and_the_page_say_so(registry_of, capsys):
    folder = str(registry_of(gelu=TIMES.format(5)).folders[0])
    assert main(["ops", "--specs", folder]) == main(["ops", "gelu", "--specs", folder]) == 0
    assert capsys.readouterr().out.count("replaces the built-in") == 2
    assert main(["ops", "feed_forward", "--specs", folder]) == 0
    assert "replaces the built-in" not in capsys.readouterr().out


def test_a_stored_builtin_stays_the_builtin(registry_of):
    plan = plan_of("gelu()\nwrapper()", registry_of(wrapper=WRAPPER))
    model = reloaded(plan, registry_of(gelu=TIMES.format(5)))
    assert torch.equal(model(X), torch.nn.functional.gelu(GELU))


def test_a_stored_op_of_the_users_never_becomes_the_builtin(registry_of):
    problem = refusal(plan_of("gelu()", registry_of(gelu=TIMES.format(5))).to_json())
    assert problem.code == "E_NAME" and "the built-in op of that name is another" in str(problem)


def test_one_plan_keeps_both_ops_of_a_name(registry_of):
    registry = registry_of(gelu=TIMES.format(5), add=TIMES.format(3))
    plan = plan_of("gelu()\nh = feed_forward(3)\nadd(h + h)", registry)
    expected = plan.build(seed=0)(X)
    once = opspec.plan_from_json(plan.to_json(), registry=registry)
    assert torch.equal(reloaded(once, registry)(X), expected)
    assert torch.equal(pickle.loads(pickle.dumps(once)).build(seed=0)(X), expected)


def test_format_1_means_the_builtins_of_its_release(registry_of, monkeypatch):
    stored = json.loads(plan_of("gelu()").to_json())
    old = {key: stored[key] for key in ("network", "shape", "dtype", "constants", "sizes", "ops")}
    text, registry = json.dumps(old | {"format": 1}), registry_of(gelu=TIMES.format(5))
    assert torch.equal(opspec.plan_from_json(text, registry=registry).build()(X), GELU)
    # As if the built-in had come with a later release:
    monkeypatch.setattr(stored_ops, "first_release", lambda: {"ops": []})
    assert torch.equal(opspec.plan_from_json(text, registry=registry).build()(X), 5 * X)
    assert refusal(text).code == "E_NAME"


def test_a_stored_op_of_a_package_is_taken_from_that_package(install, registry_of):
    folder = install("one", film=TIMES.format(2))
    plan = plan_of("film()")
    install("two", film=TIMES.format(3))
    assert torch.equal(reloaded(plan)(X), 2 * X)
    shutil.rmtree(folder.parents[1])
    for registry in (None, registry_of(film=TIMES.format(4))):
        problem = refusal(plan.to_json(), registry)
        assert problem.code == "E_NAME" and "install one" in str(problem)


def test_an_op_may_move_from_a_folder_into_a_package(install, registry_of):
    plan = plan_of("film()", registry_of(film=TIMES.format(2)))
    install("two", film=TIMES.format(3))
    assert refusal(plan.to_json()).code == "E_NAME"
    install("one", film=TIMES.format(2))
    assert torch.equal(reloaded(plan)(X), 2 * X)


def test_another_projects_op_is_not_taken_for_it(tmp_path):
    for name, factor in (("first", 2), ("second", 3)):
        (tmp_path / name).mkdir()
        (tmp_path / name / "pyproject.toml").write_text(f'project.name = "{name}"')
        (tmp_path / name / "film.toml").write_text(TIMES.format(factor))
    plan = plan_of("film()", opspec.Registry(tmp_path / "first"))
    assert "project first" in str(refusal(plan.to_json(), opspec.Registry(tmp_path / "second")))
    (tmp_path / "first" / "film.toml").write_text(TIMES.format("1 * 2"))
    assert torch.equal(reloaded(plan, opspec.Registry(tmp_path / "first"))(X), 2 * X)
