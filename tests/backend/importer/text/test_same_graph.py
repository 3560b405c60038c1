"""Whatever the program, its text makes the graph that its flat form does."""

import pytest
import torch

import opspec
from opspec.backend.importer.keymap import keymap_text
from opspec.backend.importer.program import Written
from opspec.backend.importer.text.flat import write_flat
from opspec.backend.importer.text.order import in_reading_order
from opspec.backend.importer.text.reading import are_same_graph
from opspec.backend.importer.text.writing import write, write_blocks


@pytest.mark.parametrize("seed", range(60))
def test_no_fallback_is_needed(random_program, seed):
    program = in_reading_order(random_program(seed))
    written = write_blocks(program)
    assert are_same_graph(program, written, write_flat(program)), written.text
    assert max(map(len, written.text.splitlines())) <= 100


def test_a_block_that_cannot_be_tied_whole_is_tied_layer_by_layer(random_program):
    program = in_reading_order(random_program(847))
    assert not are_same_graph(program, write_blocks(program), write_flat(program))
    assert write(program) == write_blocks(program, is_plain=True)


def sharing(model, written):
    """The sources of the weights that are one tensor, and whether that is trained."""
    groups = {}
    for key, parameter in model.named_parameters(remove_duplicate=False):
        groups.setdefault(parameter, set()).add(written.weights[key].source)
    return sorted((sorted(group), tensor.requires_grad) for tensor, group in groups.items())


@pytest.mark.parametrize("seed", [*range(100, 105), 847])
def test_the_models_compute_the_same(random_program, seed, tmp_path):
    program = random_program(seed)
    flat, written = write_flat(program), write(in_reading_order(program))
    expected, model = opspec.network(flat.text, seed=0), opspec.network(written.text, seed=1)
    assert model.state_dict().keys() == written.weights.keys()
    assert sharing(model, written) == sharing(expected, flat)
    stored = {flat.weights[key].source: value for key, value in expected.state_dict().items()}
    if stored:
        (tmp_path / "map.toml").write_text(keymap_text(written.weights), encoding="utf-8")
        opspec.load_weights(model, stored, keymap=tmp_path / "map.toml")
    shapes = {name: (3, 3) if name == "mask" else (2, 3, 8) for name in program.inputs}
    inputs = [torch.randn(shape) for shape in shapes.values()]
    torch.testing.assert_close(model(*inputs), expected(*inputs), rtol=0, atol=0, equal_nan=True)


@pytest.mark.parametrize(
    "old, new",
    [
        ("x + ", "x - "),
        ("x + ", "h + "),
        ("* 2", "* 3"),
        ("trainable=False, ", ""),
        ('tie={"weight": "a.weight"}, ', ""),
        ('name="b"', 'name="c"'),
        ("linear", "unknown"),
    ],
)
def test_another_graph_is_told_apart(recorder, old, new):
    net = recorder()
    x = net.input("x")
    h = net.linear(x, "a")
    y = net.linear(net.linear(h, "b", weight="a.weight"), "d", frozen=("weight", "bias"))
    y = net.call("mul", net.call("add", x, net.call("scale", y, factor=2)), h)
    program = net.program(y=y)
    written = write(program)
    assert old in written.text
    changed = Written(written.text.replace(old, new), written.weights)
    assert not are_same_graph(program, changed, write_flat(program))
