import itertools

import pytest
import torch
from torch import nn

import opspec

FP8 = torch.float8_e4m3fn


def quantised(shape, block, dtype=FP8):
    """Codes, a scale for each block, and the weight that they stand for."""
    codes = torch.randint(-8, 8, shape).to(dtype)
    scales = torch.rand([-(-size // step) for size, step in zip(shape, block, strict=True)])
    weight = codes.float()
    for i, j in itertools.product(*map(range, scales.shape)):
        rows, columns = (
            slice(n * step, (n + 1) * step) for n, step in zip((i, j), block, strict=True)
        )
        weight[rows, columns] *= scales[i, j]
    return codes, scales, weight


def layer(rows, columns):
    return nn.ModuleDict({"fc": nn.Linear(columns, rows, bias=False)})


@pytest.mark.parametrize("name", ["fc.weight_scale", "fc.weight_scale_inv"])
@pytest.mark.parametrize("dtype", [FP8, torch.float8_e5m2, torch.int8])
@pytest.mark.parametrize(
    ("shape", "block", "squeezed"),
    [
        ((4, 4), (4, 4), True),
        ((4, 4), (1, 4), True),
        ((4, 4), (1, 4), False),
        ((4, 4), (4, 1), False),
        ((8, 12), (4, 4), False),
        ((192, 300), (128, 128), False),
    ],
    ids=["tensor", "rows", "column-of-rows", "columns", "blocks", "blocks-cut-short"],
)
def test_a_scale_is_applied(name, dtype, shape, block, squeezed):
    codes, scales, weight = quantised(shape, block, dtype)
    stored = {"fc.weight": codes, name: scales.squeeze() if squeezed else scales}
    model = layer(*shape)
    opspec.load_weights(model, stored | {"fc.input_scale": torch.tensor(3.0)})
    assert torch.equal(model.fc.weight, weight)


def test_the_config_settles_an_unclear_block_size(fails):
    codes, scales, weight = quantised((6, 6), (3, 4))
    model, stored = layer(6, 6), {"fc.weight": codes, "fc.weight_scale_inv": scales}
    assert "weight_block_size" in fails("E_WEIGHTS", opspec.load_weights, model, stored)
    opspec.load_weights(
        model, stored, config={"quantization_config": {"weight_block_size": [3, 4]}}
    )
    assert torch.equal(model.fc.weight, weight)


def test_a_zero_point_is_subtracted():
    stored = {
        "fc.weight": torch.tensor([[0, 200]], dtype=torch.uint8),
        "fc.weight_scale": torch.tensor(0.5),
        "fc.weight_zero_point": torch.tensor(100, dtype=torch.uint8),
    }
    opspec.load_weights(model := layer(1, 2), stored)
    assert model.fc.weight.tolist() == [[-50, 50]]


def test_skipping_a_scale_does_not_give_the_raw_values(fails):
    codes, scales, weight = quantised((2, 2), (1, 2))
    model = layer(2, 2)
    opspec.load_weights(model, {"fc.weight": codes, "fc.weight_scale": scales}, skip="*scale")
    assert torch.equal(model.fc.weight, weight)
    unknown = {"fc.weight": codes, "fc.scale_weight": scales}
    assert "quantised" in fails("E_WEIGHTS", opspec.load_weights, model, unknown, skip="*scale*")


@pytest.mark.parametrize(
    "scale", [torch.ones(3), torch.ones(3, 3), torch.ones(0, 2), torch.ones(1, dtype=torch.uint8)]
)
def test_a_scale_that_cannot_be_applied(scale, fails):
    stored = {"fc.weight": torch.ones(2, 2).to(FP8), "fc.weight_scale": scale}
    assert "comes from `fc.weight`" in fails("E_WEIGHTS", opspec.load_weights, layer(2, 2), stored)


def test_weights_that_were_only_cast_to_eight_bits_load():
    opspec.load_weights(model := layer(1, 2), {"fc.weight": torch.tensor([[0.5, -3.0]]).to(FP8)})
    assert model.fc.weight.tolist() == [[0.5, -3.0]]
