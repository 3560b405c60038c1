"""A network with sizes that depend on data, or are zero, goes wherever another does."""

import onnxruntime
import pytest
import torch
from torch.testing import assert_close

import opspec

HEAD = """
x[B, T] -> out
picked = masked_select(x, x > 0)
h = linear(picked[:, None], 3, name="lift")
amax(h, 0)
"""


def expected_of(model):
    return lambda x: model.lift(x[x > 0][:, None]).amax(0)


@pytest.mark.slow
def test_in_every_form(everywhere):
    text = "x[B, T] -> out\nh = masked_select(x, x > 0)[:, None]\nrelu(linear(h, 3, name='lift'))"
    model = opspec.resolve(text).build()
    samples = [(torch.randn(3, 5),), (torch.randn(2, 7),), (-torch.ones(2, 2),)]
    everywhere(model, lambda x: model.lift(x[x > 0][:, None]).relu(), samples)


@pytest.mark.slow
def test_with_a_check_in_every_form(everywhere, tmp_path):
    model = opspec.resolve(HEAD).build()
    samples = [(torch.arange(15.0).view(3, 5) * 10 - 20,), (torch.ones(2, 7),)]
    everywhere(model, expected_of(model), samples)
    session = onnxruntime.InferenceSession(tmp_path / "net.onnx")
    assert [port.name for port in session.get_outputs()] == ["out"]
    with pytest.raises(Exception, match="amax needs M >= 1"):
        session.run(None, {"x": -torch.ones(2, 2).numpy()})


@pytest.mark.slow
def test_tracers_keep_the_check():
    model, x = opspec.resolve(HEAD).build(), torch.arange(15.0).view(3, 5) - 3
    program = torch.export.export(model, (x,), dynamic_shapes=model.dynamic_shapes()).module()
    compiled = torch.compile(model, backend="aot_eager", fullgraph=True)
    for form in (program, compiled):
        assert_close(form(x - 4), expected_of(model)(x - 4))
        with pytest.raises(RuntimeError, match=">= 1"):
            form(x - 100)
    assert_close(torch.fx.symbolic_trace(model)(x), model(x))


@pytest.mark.slow
def test_a_detector_may_find_nothing(everywhere):
    model = opspec.resolve("boxes[N, 4], scores[N] -> out\nnms(boxes, scores, 0.3)").build()
    corners = torch.rand(700, 2, generator=torch.Generator().manual_seed(0)) * 10
    boxes, scores = torch.cat([corners, corners + 1], 1), torch.randperm(700).float()

    def greedy(boxes, scores):
        kept = []
        for n in scores.argsort(descending=True).tolist():
            shared = (1 - (boxes[kept, :2] - boxes[n, :2]).abs()).clamp(min=0).prod(1)
            if (shared / (2 - shared) <= 0.3).all():
                kept.append(n)
        return torch.tensor(kept, dtype=torch.int64)

    everywhere(model, greedy, [(boxes[:n], scores[:n]) for n in (9, 0, 700)])
