"""Positions out of range, and the calls whose form decides how many tensors they give."""

import onnxruntime
import pytest
import torch

import opspec

INDEXED = {
    "gather": "gather(x, i[None], 1)",
    "index_select": "index_select(x, i, 1)",
    "index_add": "index_add(x, i, x[:, :2], 1)",
    "scatter": "scatter(x, i[None], x, 1)",
    "scatter_add": "scatter_add(x, i[None], x, 1)",
    "one_hot": "cast(one_hot(i, 4)) * x",
}


def eager(model, folder):
    return model


def compiled(model, folder):
    torch.compiler.reset()
    return torch.compile(model, fullgraph=True)


def as_onnx(model, folder):
    opspec.export_onnx(model, folder / "model.onnx")
    session = onnxruntime.InferenceSession(folder / "model.onnx")
    return lambda x, i: torch.from_numpy(session.run(None, {"x": x.numpy(), "i": i.numpy()})[0])


SLOW = [pytest.param(form, marks=pytest.mark.slow) for form in (compiled, as_onnx)]


@pytest.mark.parametrize("form", [eager, *SLOW])
@pytest.mark.parametrize("name", INDEXED)
def test_a_position_out_of_range_is_an_error(name, form, tmp_path):
    model = opspec.resolve(f"x[1, 4], i[2]:int64 -> out\n{INDEXED[name]}").build().eval()
    run, x, valid = form(model, tmp_path), torch.randn(1, 4), torch.tensor([3, 0])
    torch.testing.assert_close(run(x, valid), model(x, valid))
    for position in (4, -1, -5):
        with pytest.raises(Exception, match=r"(?i)out of (\w+ )?(range|bounds)|invalid ind"):
            run(x, torch.tensor([0, position]))


@pytest.mark.parametrize(
    ("call", "wanted"),
    [
        ("a, b, c = split(x, 3, -1)", lambda x: x.split(3, -1)),
        ("a, b, c = split(x, [1, 4, 2], -1)", lambda x: x.split([1, 4, 2], -1)),
        ("a, b, c = tensor_split(x, 3, 2)", lambda x: x.tensor_split(3, 2)),
        ("a, b, c = tensor_split(x, [2, -1], 2)", lambda x: x.tensor_split([2, -1], 2)),
        ("a, b, c = unbind(halves(x), 1)", lambda x: (x[..., :1] + x[..., 1:2]).unbind(1)),
        ("parts = unbind(x, 1, parts=3)\na, b, c = parts", lambda x: x.unbind(1)),
    ],
)
def test_names_and_lists_give_the_number_of_parts(call, wanted):
    block = "def halves(h):\n    p, q = chunk(h[..., :2], 2, -1)\n    return p + q"
    model = opspec.resolve(f"x[B, 3, 7] -> a, b, c\n{block}\n{call}").build()
    x = torch.randn(2, 3, 7)
    torch.testing.assert_close(tuple(model(x)), tuple(wanted(x)))


def test_two_names_take_the_first_positions_and_all_the_rest():
    plan = opspec.resolve("x[B, 12] -> a, b\na, b = split(4)")
    assert plan.output_shapes == {"a": ("B", 4), "b": ("B", 8)}
    assert plan.nodes[0].args["size"] == 4 and list(plan.nodes[0].outputs) == ["first", "rest"]


def test_a_matrix_product_stretches_no_size_to_infer():
    plan = opspec.resolve("a[B, ?, 5, 8], b[B, 1, 8, 3] -> out\na @ b")
    assert plan.input_shapes["a"] == ("B", 1, 5, 8)
    plan = opspec.resolve("a[B, 40], b[B, 8, 3] -> out\nreshape(a, 5) @ b")
    assert plan.output_shapes["out"] == ("B", 5, 3)
