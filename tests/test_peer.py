"""Networks written for hndl resolve here to its shapes and parameter counts."""

import hndl
import hndl.torch
import pytest

import opspec

EXAMPLES = [
    pytest.param(example, id=f"{op.alias}-{number}")
    for op in hndl.Registry.builtins().operators
    if op.alias != "pretrained"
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
