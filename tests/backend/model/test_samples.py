import pytest
import torch

import opspec
from opspec.backend.model.samples import sample_inputs, sample_sizes


@pytest.mark.parametrize(
    "text",
    [
        "x[B, 3, H, W] -> out\npatch_embed(4, 16)",
        "x[B, 1, H, W] -> out\nconv(2, 31, stride=3)",
        "x[B, 1, H, W] -> out\nconv(2, 3)\npixel_unshuffle(4)",
        "x[B, T, 4], y[B, S, 4] -> out\nconcat(x, y)\npos_embed(9)\nchunk(3)[0]",
        "x[B, T, 4], y[B, 2 * T, 4] -> out\nconcat(x, y)",
    ],
)
def test_sizes_meet_the_conditions_and_differ_from_each_other_and_from_one(text):
    plan = opspec.resolve(text)
    sizes = sample_sizes(plan)
    assert tuple(sizes) == plan.sizes
    assert len({1, *sizes.values()}) == len(sizes) + 1
    output = plan.build()(*sample_inputs(plan).values())
    assert output.shape == plan.at(**sizes).output_shapes["out"]


def test_given_sizes_are_kept_and_the_others_fitted_to_them():
    plan = opspec.resolve("x[B, T, 4], y[B, S, 4] -> out\nconcat(x, y)\nchunk(7)[0]")
    inputs = sample_inputs(plan, {"T": 10})
    assert inputs["x"].shape[1] == 10
    assert inputs["y"].shape[1] % 7 == 4


def test_ids_stay_below_every_table_that_they_reach():
    text = "ids[B, T] -> out\na = embedding(ids, 50, 4)\nout = a + embedding(permute(ids, 1), 3, 4)"
    plan = opspec.resolve(text)
    assert sample_inputs(plan, {"B": 4, "T": 50})["ids"].unique().tolist() == [0, 1, 2]


def test_a_padding_mask_keeps_a_prefix_of_each_row():
    plan = opspec.resolve("x[B, T, 4], keep[B, T] -> out\ntransformer_block(x, 2, mask=keep)")
    keep = sample_inputs(plan, {"B": 30, "T": 6})["keep"]
    assert keep[:, 0].all()
    assert not keep.all()
    assert torch.equal(keep, keep.cummin(1).values)


def test_the_seed_alone_sets_the_values_in_the_plans_dtype():
    plan, state = opspec.resolve("x[B, 4] -> out\nrelu()", dtype="bfloat16"), torch.get_rng_state()
    a, b, c = (sample_inputs(plan, seed=seed)["x"] for seed in (0, 0, 1))
    assert a.dtype is torch.bfloat16
    assert torch.equal(a, b)
    assert not torch.equal(a, c)
    assert torch.equal(state, torch.get_rng_state())
    assert sample_inputs(plan, device="meta")["x"].is_meta


@pytest.mark.parametrize(
    ("samples", "rows", "drawn"),
    [([2, 4], 9, [2, 3, 4]), ([2, 40], 4, [2, 3]), ([-3, 1.5], 9, [0, 1]), ([7, 8], 3, [2])],
)
def test_ids_keep_to_their_samples_as_far_as_below_allows(registry_of, samples, rows, drawn):
    spec = f"""
    version = 1
    category = "test"
    summary = "Reads ids."
    shape = "ids[B]:index -> out[B]"
    ports.ids.below = "{rows}"
    torch.forward = "ids.to(compute)"
    verify.samples.ids = {samples}
    """
    plan = opspec.resolve("ids[200]:int64 -> out\nread()", registry=registry_of(read=spec))
    assert sample_inputs(plan)["ids"].unique().tolist() == drawn
