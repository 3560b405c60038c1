"""Users' specs may extend whatever the first release shipped, and call the helpers that it gave."""

import ast
import math
import tomllib
import zipfile
from pathlib import Path

import pytest
import tomlkit
import torch

import opspec
from opspec.backend.model.samples import sample_inputs
from opspec.spec.format.files import RELEASED
from opspec.spec.format.helpers import definitions
from opspec.verify.examples import resolve_example
from opspec.verify.suite import op_tests

with zipfile.ZipFile(Path(__file__).parent / "fixtures" / "released_specs.zip") as archive:
    TEXTS = {name[:-5]: archive.read(name).decode() for name in archive.namelist()}
CHANGED = tomllib.loads(RELEASED.read_text(encoding="utf-8"))
OPS = [name for name in TEXTS if not name.startswith("_")]
ONE_AXIS = ("mean", "sum", "amax")
# Their sizes now have other names or meanings, so a child gets the released op.
RESHAPED = (*ONE_AXIS, "matmul", "flatten", "permute", "split", "squeeze")


def listed(value):
    return value if isinstance(value, list) else [value]


def functions_given(name, table):
    spec = tomllib.loads(TEXTS[name])
    found = {}
    for parent in listed(spec.get("extends", [])):
        found |= functions_given(parent, table)
    for code in listed(spec.get(table, {}).get("helpers", [])):
        found |= {n.name: n for n in ast.parse(code).body if isinstance(n, ast.FunctionDef)}
    return found


def is_changed(name):
    """Whether its parents are no longer the files that they were."""
    return any(
        parent in CHANGED for parent in listed(tomllib.loads(TEXTS[name]).get("extends", []))
    )


def registry_with(folder, texts):
    for name, text in texts.items():
        (folder / f"{name}.toml").write_text(text, encoding="utf-8")
    return opspec.Registry(folder)


@pytest.fixture(scope="module")
def copies(tmp_path_factory):
    """The released ops as a user's, without the fragments that they extend."""
    return registry_with(tmp_path_factory.mktemp("copies"), {name: TEXTS[name] for name in OPS})


@pytest.fixture(scope="module")
def verbatim(tmp_path_factory):
    """With the fragments, they use nothing of today's built-in specs."""
    return registry_with(tmp_path_factory.mktemp("verbatim"), TEXTS)


@pytest.fixture(scope="module")
def children(tmp_path_factory):
    texts = {f"my_{name}": f'extends = "{name}"' for name in OPS}
    return registry_with(tmp_path_factory.mktemp("children"), texts)


@pytest.mark.slow
@pytest.mark.parametrize("name", [name for name in OPS if is_changed(name)])
def test_todays_fragments_give_what_the_released_ones_gave(copies, verbatim, name):
    for example in copies[name].spec.examples:
        if example.error is None:
            plans = [resolve_example(each[name], example) for each in (copies, verbatim)]
            if sum(math.prod(weight.shape) for weight in plans[0].weights.values()) > 500_000:
                continue
            new, old = (plan.build(device="cpu", seed=0).eval() for plan in plans)
            inputs = sample_inputs(plans[0])
            assert list(new.state_dict()) == list(old.state_dict())
            torch.testing.assert_close(new.state_dict(), old.state_dict(), rtol=0, atol=0)
            torch.testing.assert_close(new(**inputs), old(**inputs), rtol=0, atol=0)


@pytest.mark.slow
@pytest.mark.parametrize("name", [name for name in OPS if functions_given(name, "verify")])
def test_released_references_run_on_todays_helpers(copies, name):
    for test in op_tests(copies[name], copies[name].spec.examples, generated=False):
        assert test.run().failure is None


@pytest.mark.parametrize("table", ["torch", "verify"])
def test_an_op_still_gives_its_helpers_with_their_parameters(children, table):
    for name in OPS:
        given = functions_given(name, table)
        found = definitions(children[f"my_{name}"].spec, given, table)
        today = {d.names[0]: ast.parse(d.text).body[0] for d in found}
        for helper, old in given.items():
            new, count = today[helper].args, len(old.args.args)
            assert [a.arg for a in new.args[:count]] == [a.arg for a in old.args.args], helper
            assert len(new.args) - len(new.defaults) <= count - len(old.args.defaults), helper


def test_every_released_spec_loads_with_the_arguments_that_it_had(copies, verbatim):
    for name in OPS:
        new, old = copies[name].spec, verbatim[name].spec
        assert [arg for arg in new.args if arg in old.args] == list(old.args)
        assert (new.version, new.shape) == (old.version, old.shape)


@pytest.mark.parametrize("name", ONE_AXIS)
def test_a_spec_that_extends_a_reduction_keeps_its_one_axis(registry_of, verbatim, name):
    text = f'extends = "{name}"\ntorch.forward = "x.sum(dim, keepdim) / K + len(L) + len(R)"'
    registry = registry_of(mine=text)
    new, old = registry["mine"].spec, verbatim[name].spec
    assert (new.shape, new.relations, new.args) == (old.shape, old.relations, old.args)
    model = opspec.resolve("x[B, 4, 3] -> out\nmine(-2)", registry=registry).build(device="cpu")
    x = torch.randn(2, 4, 3)
    torch.testing.assert_close(model(x), x.mean(1) + 2)


def test_extending_an_op_gives_todays_op(children):
    for name in [name for name in OPS if name not in RESHAPED]:
        child, op = children[f"my_{name}"].spec, children[name].spec
        assert list(child.args.items()) == list(op.args.items())
        # Where the batch has become optional, the child keeps the size `B` for its code.
        lost_batch = "batched" in op.args and "B" not in op.let
        shape = str(op.shape).replace("*L", "B") if lost_batch else str(op.shape)
        assert str(child.shape) == shape, name
        assert {key: child.let[key] for key in op.let} == dict(op.let), name
        for key in ("version", "relations", "weights", "body", "reference"):
            assert getattr(child, key) == getattr(op, key), (name, key)


def released_value(name, *path):
    """A key of a released spec, its own or inherited."""
    spec = value = tomllib.loads(TEXTS[name])
    for part in path:
        value = value.get(part) if isinstance(value, dict) else None
    parents = reversed(listed(spec.get("extends", [])))
    return value or next(filter(None, (released_value(p, *path) for p in parents)), None)


@pytest.mark.slow
@pytest.mark.parametrize("restated", ["shape", "code", "both"])
def test_a_child_that_restates_its_parents_released_keys_is_that_op(tmp_path, verbatim, restated):
    texts = {}
    for name in OPS:
        own = {"extends": name}
        if restated != "code":
            own["shape"] = released_value(name, "shape")
        if restated != "shape" and (body := released_value(name, "body")):
            own["body"] = body
        elif restated != "shape":
            keys = {key: released_value(name, "torch", key) for key in ("module", "forward")}
            own["torch"] = {key: code for key, code in keys.items() if code}
        texts[name] = tomlkit.dumps(own)
    registry, wrong = registry_with(tmp_path, texts), []
    for name in OPS:
        try:
            for example in [e for e in verbatim[name].spec.examples if e.error is None][:3]:
                plans = [resolve_example(each[name], example) for each in (registry, verbatim)]
                if plans[1].parameters < 200_000:
                    new, old = (plan.build(device="cpu", seed=0).eval() for plan in plans)
                    new.load_state_dict(old.state_dict())
                    inputs = sample_inputs(plans[1])
                    torch.testing.assert_close(new(**inputs), old(**inputs), atol=1e-4, rtol=1e-2)
        except Exception as caught:
            wrong.append(f"{name}: {str(caught).splitlines()[0]}")
    assert not wrong, "\n".join(wrong)
