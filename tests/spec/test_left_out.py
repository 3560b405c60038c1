"""A spec that extends an op, with a `shape` that lacks the op's optional ports."""

import tomllib
import zipfile
from pathlib import Path

import pytest
import torch

import opspec
from opspec.backend.model.samples import sample_inputs
from opspec.verify.examples import resolve_example
from opspec.verify.suite import op_tests

BUILTINS = opspec.Registry()
with zipfile.ZipFile(Path(__file__).parent / "fixtures" / "released_specs.zip") as archive:
    RELEASED = {name[:-5]: archive.read(name).decode() for name in archive.namelist()}


def released_shape(name):
    spec = tomllib.loads(RELEASED[name])
    parents = spec.get("extends", [])
    parents = [parents] if isinstance(parents, str) else parents
    return spec.get("shape") or next(filter(None, map(released_shape, parents[::-1])), None)


def has_gained_ports(name):
    return str(BUILTINS[name].spec.shape).count("?") > released_shape(name).count("?")


GROWN = [
    *("attention", "cross_attention", "transformer_block", "decoder_block"),
    *("rope", "pos_embed", "lstm", "gru", "rnn"),
]


@pytest.mark.parametrize("name", GROWN)
def test_a_child_with_the_released_shape_is_the_op_without_its_new_ports(name, registry_of):
    assert has_gained_ports(name)
    registry = registry_of(**{name: f'extends = "{name}"\nshape = "{released_shape(name)}"'})
    example = next(e for e in BUILTINS[name].spec.examples if e.parameters < 50_000)
    plans = [resolve_example(ops[name], example) for ops in (registry, BUILTINS)]
    child, parent = (plan.build(seed=0).eval() for plan in plans)
    inputs = sample_inputs(plans[0])
    assert len(registry[name].spec.shape.inputs) < len(BUILTINS[name].spec.shape.inputs)
    assert torch.equal(child(**inputs), parent(**inputs))
    assert all(
        test.run().failure is None for test in op_tests(registry[name], [example], generated=False)
    )


def test_a_required_input_cannot_be_left_out(registry_of):
    registry = registry_of(mine='extends = "cross_attention"\nshape = "x[B, T, D] -> out[B, T, D]"')
    with pytest.raises(opspec.Error, match="is not a port"):
        registry["mine"]
