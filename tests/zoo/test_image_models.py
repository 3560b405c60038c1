"""Swin, EfficientNet and Stable Diffusion's U-Net, against the libraries that publish them."""

import re

import pytest
import torch
from torch.testing import assert_close

import opspec

PUBLISHED = {"swin_tiny": 28_288_354, "efficientnet_b0": 5_288_548, "sd_unet": 859_520_964}


@pytest.mark.parametrize("name", PUBLISHED)
def test_the_published_size(name):
    assert opspec.resolve(opspec.zoo(name)).parameters == PUBLISHED[name]


def scrambled(kind, **config):
    model_class = getattr(pytest.importorskip("transformers"), kind)
    torch.manual_seed(0)
    theirs = model_class(model_class.config_class(num_labels=5, **config)).eval()
    for key, weight in theirs.state_dict().items():
        if weight.ndim > 1:
            weight.normal_(std=weight[0].numel() ** -0.5)
        elif weight.is_floating_point():
            weight.uniform_(-0.2, 0.2).add_(key.endswith(("weight", "running_var")))
    return theirs


def filled(name, state, **constants):
    ours = opspec.network(opspec.zoo(name), constants=constants | {"classes": 5}).eval()
    slots = ours.state_dict()
    ours.load_state_dict({k: v.view_as(slots[k]) for k, v in zip(slots, state, strict=True)})
    return ours


def assert_same_logits(ours, theirs, sizes):
    for size in sizes:
        x = torch.randn(2, 3, *size)
        wanted = theirs(x).logits
        assert (wanted[0] - wanted[1]).abs().max() > 1e-2, "the images must matter"
        assert_close(ours(x), wanted, rtol=0, atol=1e-4 * wanted.abs().max().item())


def test_swin_computes_what_transformers_does():
    theirs = scrambled(
        "SwinForImageClassification", embed_dim=8, depths=[2, 2], num_heads=[2, 4], window_size=4
    )
    parts = ["layernorm_before", "table", "q_", "k_", "v_", "o_", "layernorm_after", "mlp"]
    stages = ["embeddings.patch", "embeddings.norm"]
    stages += [f"0.blocks.{j}.*{part}" for j in range(2) for part in parts]
    stages += ["downsample.norm", "downsample.reduction"]
    stages += [f"1.blocks.{j}.*{part}" for j in range(2) for part in parts]
    state = [
        weight
        for pattern in [*stages, "swin.layernorm", "classifier"]
        for key, weight in theirs.state_dict().items()
        if re.search(pattern, key)
    ]
    ours = filled("swin_tiny", state, width=8, depths=[2, 2], heads=2, window=4)
    # In the last two, one window covers the last grid. After that, transformers never shifts again.
    assert_same_logits(ours, theirs, [(64, 64), (43, 57), (32, 50), (32, 32)])


def test_efficientnet_computes_what_transformers_does():
    theirs = scrambled(
        "EfficientNetForImageClassification",
        width_coefficient=0.5,
        depth_coefficient=1.0,
        hidden_dim=640,
    )
    # With the statistics of real activations, the image is not lost on the way.
    torch.optim.swa_utils.update_bn([torch.randn(4, 3, 64, 96)], theirs)
    ours = filled("efficientnet_b0", theirs.state_dict().values(), multiplier=0.5)
    assert_same_logits(ours, theirs, [(64, 96)])


def waves(shape, phase):
    """Values that look random, and are the same everywhere."""
    places = torch.arange(torch.Size(shape).numel(), dtype=torch.float64)
    return (places**2 * 0.37 + phase).sin().view(shape)


# One pixel of each sample, from diffusers 0.44's UNet2DConditionModel with these weights, at
# widths of 8, 16, 32 and 32, with four groups, two heads and a text of width 6.
FROM_DIFFUSERS = {
    (16, 16): [[0.63726, 1.16271, 0.60861, -0.83676], [0.72637, 1.17743, 0.5123, -0.88287]],
    (9, 14): [[0.67705, 1.14436, 0.546, -0.81719], [0.75992, 1.1634, 0.50051, -0.92809]],
    (3, 5): [[0.72742, 1.19657, 0.4959, -0.99078], [0.73605, 1.10559, 0.52572, -0.82297]],
}


def test_the_unet_computes_what_diffusers_does_at_any_latent_size():
    constants = {"width": 8, "heads": 2, "text_width": 6}
    model = opspec.network(opspec.zoo("sd_unet"), constants=constants).double()
    for phase, (_, weight) in enumerate(sorted(model.state_dict().items())):
        weight.copy_(waves(weight.shape, phase) / weight[0].numel() ** 0.5)
    for size, wanted in FROM_DIFFUSERS.items():
        noise = model(waves((2, 4, *size), 0), torch.tensor([3, 981]), waves((2, 5, 6), 1))
        assert_close(noise[:, :, -1, 2].float(), torch.tensor(wanted), rtol=0, atol=1e-5)
