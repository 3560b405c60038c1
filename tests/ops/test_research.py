"""What generated cases of the research layers do not reach."""

import pytest
import torch
from torch.testing import assert_close

import opspec

GRAPH = "x[N, 3], edges[2, E]:int64 -> out\ngraph_conv(x, edges, 4, name='op')"
BOXES = [
    [0, 1.3, 2.1, 9.4, 7.7],
    [1, 0, 0, 26, 18],
    [1, 5.2, 5.2, 5.6, 5.4],  # within a pixel
    [0, -9.3, -7.1, 41.7, 30.9],  # around the image
    [1, 40, 40, 50, 50],  # outside it
    [0, 4, 4, 4, 4],
]


@pytest.fixture(autouse=True)
def repeatable():
    torch.manual_seed(0)


def regions(ratio=-1, aligned=False):
    call = f"roi_align(x, boxes, (2, 3), 0.5, {ratio}, {aligned})"
    return opspec.network(f"x[B, 4, H, W], boxes[K, 5]:float32 -> out\n{call}").eval()


@pytest.mark.parametrize("ratio", [-1, 2])
@pytest.mark.parametrize("aligned", [False, True])
def test_roi_align_is_onnxruntimes(ratio, aligned):
    parser, runtime = pytest.importorskip("onnx.parser"), pytest.importorskip("onnxruntime")
    graph = parser.parse_model(f"""
        <ir_version: 8, opset_import: ["": 16]>
        regions (float[B, C, H, W] x, float[K, 4] corners, int64[K] images)
        => (float[K, C, 2, 3] y) {{
            y = RoiAlign <
                output_height = 2, output_width = 3, spatial_scale = 0.5,
                sampling_ratio = {max(ratio, 0)},
                coordinate_transformation_mode = "{"" if aligned else "output_"}half_pixel"
            > (x, corners, images)
        }}
    """)
    x, boxes = torch.randn(2, 4, 9, 13), torch.tensor(BOXES)
    inputs = {"x": x, "corners": boxes[:, 1:].contiguous(), "images": boxes[:, 0].long()}
    session = runtime.InferenceSession(graph.SerializeToString())
    (expected,) = session.run(None, {name: tensor.numpy() for name, tensor in inputs.items()})
    assert_close(regions(ratio, aligned)(x, boxes), torch.from_numpy(expected))


@pytest.mark.parametrize("ratio", [-1, 2])
def test_no_boxes_give_no_regions_and_a_zero_gradient(ratio):
    x = torch.randn(2, 4, 9, 13, requires_grad=True)
    out = regions(ratio)(x, torch.empty(0, 5))
    out.sum().backward()
    assert out.shape == (0, 4, 2, 3)
    assert_close(x.grad, torch.zeros_like(x))


@pytest.mark.parametrize("image", [-1, 2])
def test_a_box_in_no_image_of_the_batch_is_an_error(image):
    with pytest.raises((RuntimeError, IndexError), match="range"):
        regions()(torch.randn(2, 4, 9, 13), torch.tensor([[image, 1.0, 1, 5, 5]]))


@pytest.mark.slow
def test_a_traced_roi_align_still_samples_by_the_size_of_each_box():
    model, x, boxes = regions(), torch.randn(2, 4, 9, 13), torch.tensor(BOXES)
    small = boxes * torch.tensor([1, 0.1, 0.1, 0.1, 0.1])
    compiled = torch.compile(model, fullgraph=True, backend="aot_eager")
    for traced in (compiled, torch.export.export(model, (x, small)).module()):
        for given in (small, boxes):
            assert_close(traced(x, given), model(x, given))


def test_a_graph_with_no_edges_keeps_its_nodes_apart():
    model, x = opspec.network(GRAPH), torch.randn(5, 3)
    assert_close(model(x, torch.empty(2, 0, dtype=torch.int64)), model["op"].lin(x))


def test_a_hub_counts_all_its_neighbours_in_bfloat16():
    model, x = opspec.network(GRAPH), torch.ones(2000, 3)
    edges = torch.stack([torch.arange(1, 2000), torch.zeros(1999, dtype=torch.int64)])
    expected = model(x, edges)[0]
    hub = model.bfloat16()(x.bfloat16(), edges)[0]
    assert_close(hub.float(), expected, rtol=0, atol=0.02 * expected.abs().max().item())


@pytest.mark.parametrize("export", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_grad_reverse_keeps_every_value_and_reverses_after_export(export):
    x = torch.tensor([1e-30, 0.1, 3e38, -torch.inf], requires_grad=True)
    model = opspec.network("x[N] -> out\ngrad_reverse(0.3)")
    out = (torch.export.export(model, (x,)).module() if export else model)(x)
    out.backward(torch.ones(4))
    assert out.equal(x)
    assert_close(x.grad, torch.tensor([-0.3, -0.3, -0.3, 0]))


def test_an_embedding_tied_to_the_codebook_decodes_the_indices():
    model = opspec.network("""
        x[B, T, 4] -> codes, again, loss
        codes, ids, loss = vector_quantize(9, init=normal(), name="book")
        again = embedding(ids, 9, tie={"weight": "book.weight"})
    """)
    codes, again, _ = model(torch.randn(2, 7, 4))
    assert codes.equal(again)
