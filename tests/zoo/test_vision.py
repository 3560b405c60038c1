"""The zoo's vision networks, against published counts, transformers and torch."""

import pytest
import torch
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

import opspec

SMALL_VIT = {"width": 24, "depth": 2, "heads": 3}
PUBLISHED = {
    "vit_base": 86_396_938,
    "vit_base_imagenet": 86_567_656,
    "resnet50": 25_557_032,
    "convnext_tiny": 28_589_128,
}


def resolve(name, **options):
    return opspec.resolve(opspec.zoo(name), **options)


def count(model):
    return sum(parameter.numel() for parameter in model.parameters())


def noise(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(0))


def scrambled(model):
    """Fresh norms and scales are all alike, which would hide two of them being swapped."""
    generator = torch.Generator().manual_seed(1)
    with torch.no_grad():
        for weight in model.parameters():
            weight += 0.1 * torch.randn(weight.shape, generator=generator)
    return model


def classifier(family, **config):
    import transformers

    settings = getattr(transformers, f"{family}Config")(num_labels=1000, **config)
    return getattr(transformers, f"{family}ForImageClassification")(settings)


@pytest.mark.parametrize("name", PUBLISHED)
def test_published_count(name):
    plan = resolve(name)
    assert plan.parameters == count(plan.build(device="meta")) == PUBLISHED[name]


@pytest.mark.parametrize(
    ("name", "family"),
    [("vit_base_imagenet", "ViT"), ("resnet50", "ResNet"), ("convnext_tiny", "ConvNext")],
)
def test_same_weight_sizes_as_transformers(name, family):
    with torch.device("meta"):
        theirs = classifier(family)
    ours = resolve(name).build(device="meta")
    sizes = [sorted(weight.numel() for weight in model.parameters()) for model in (ours, theirs)]
    assert sizes[0] == sizes[1]


def test_resnet_computes_what_transformers_does():
    ours = resolve("resnet50", constants={"width": 2, "depths": [2, 1, 2, 1]}).build(seed=0)
    theirs = classifier(
        "ResNet", embedding_size=2, hidden_sizes=[8, 16, 32, 64], depths=[2, 1, 2, 1]
    )
    for shortcut in (False, True):  # both list their weights in order, but for the shortcuts
        own = [w for k, w in scrambled(ours).named_parameters() if ("shortcut" in k) == shortcut]
        other = [w for k, w in theirs.named_parameters() if ("shortcut" in k) == shortcut]
        for source, target in zip(own, other, strict=True):
            target.data = source.data
    images = noise(3, 3, 45, 70)
    for training in (True, False):
        wanted = theirs.train(training)(images).logits
        torch.testing.assert_close(ours.train(training)(images), wanted)


def test_convnext_computes_what_transformers_does():
    ours = resolve("convnext_tiny", constants={"width": 4, "depths": [1, 2, 1, 1]}).build(seed=0)
    theirs = classifier("ConvNext", hidden_sizes=[4, 8, 16, 32], depths=[1, 2, 1, 1]).eval()
    scrambled(ours)
    for scale in (False, True):  # both list their weights in order, but for the layer scales
        own = [w for k, w in ours.named_parameters() if ("scale" in k) == scale]
        other = [w for k, w in theirs.named_parameters() if ("scale" in k) == scale]
        for source, target in zip(own, other, strict=True):
            target.data = source.data
    images = noise(2, 3, 45, 70)
    torch.testing.assert_close(ours.eval()(images), theirs(images).logits)


@pytest.mark.parametrize(
    ("name", "constants", "given", "wanted"),
    [
        ("vit_base_imagenet", SMALL_VIT, (2, 3, 224, 224), (2, 1000)),
        ("resnet50", {"width": 2}, (2, 3, 33, 50), (2, 1000)),
        ("convnext_tiny", {"width": 4}, (2, 3, 33, 50), (2, 1000)),
        ("unet", {"width": 2}, (2, 3, 32, 48), (2, 2, 32, 48)),
        ("unet", {"width": 2}, (2, 3, 37, 5), (2, 2, 37, 5)),
        ("dcgan_generator", {"width": 2}, (2, 100), (2, 3, 64, 64)),
        ("dcgan_discriminator", {"width": 2}, (2, 3, 64, 64), (2, 1)),
        ("video_classifier", {"width": 2}, (2, 3, 5, 17, 22), (2, 400)),
    ],
)
def test_runs_and_every_weight_gets_a_gradient(name, constants, given, wanted):
    model = resolve(name, constants=constants).build(seed=0)
    out = model(noise(*given))
    assert out.shape == wanted
    out.backward(noise(*wanted))
    assert all(weight.grad.isfinite().all() for weight in model.parameters())


def test_generator_follows_its_target_and_the_discriminator_reads_it():
    image, small = ("B", 1, 48, 80), {"width": 2}
    generator = resolve("dcgan_generator", output_shape=image, constants=small).build()
    discriminator = resolve("dcgan_discriminator", input_shape=image, constants=small).build()
    assert generator["project"].out_features == 16 * 3 * 5
    images = generator(noise(2, 100))
    assert images.shape == (2, 1, 48, 80)
    assert discriminator(images).shape == (2, 1)


def test_generator_refuses_a_target_that_doubling_cannot_reach(refused):
    error = refused(opspec.zoo("dcgan_generator"), output_shape=("B", 3, 64, 100))
    assert error.code == "E_CONSTRAINT"


@pytest.mark.parametrize(
    ("name", "shape"),
    [
        ("vit_base", (1, 3, 224, 224)),
        ("resnet50", (1, 3, 224, 201)),
        ("convnext_tiny", (1, 3, 224, 201)),
        ("unet", (1, 3, 101, 70)),
        ("dcgan_generator", (1, 100)),
        ("video_classifier", (1, 3, 9, 50, 61)),
    ],
)
def test_multiply_adds_are_half_of_torchs_flops(name, shape):
    plan = resolve(name, input_shape=("B", *shape[1:]))
    model = plan.build(device="meta").eval()
    with sdpa_kernel(SDPBackend.MATH), FlopCounterMode(display=False) as counter:
        model(torch.empty(shape, device="meta"))
    assert 2 * plan.macs == counter.get_total_flops()


def test_vit_base_multiply_adds():
    assert resolve("vit_base").macs == 17_563_657_728


class HandWrittenViT(nn.Module):
    def __init__(self, width, depth, heads):
        super().__init__()
        self.patches = nn.Conv2d(3, width, 16, stride=16)
        self.token = nn.Parameter(torch.zeros(1, 1, width))
        self.positions = nn.Parameter(torch.zeros(197, width))
        self.blocks = nn.ModuleList(
            nn.ModuleDict(
                {
                    "norm1": nn.LayerNorm(width),
                    "attention": nn.MultiheadAttention(width, heads, batch_first=True),
                    "norm2": nn.LayerNorm(width),
                    "up": nn.Linear(width, 4 * width),
                    "down": nn.Linear(4 * width, width),
                }
            )
            for _ in range(depth)
        )
        self.head = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, width), nn.GELU(), nn.Linear(width, 10)
        )

    def forward(self, images):
        h = self.patches(images).flatten(2).mT
        h = torch.cat([self.token.expand(len(h), 1, -1), h], 1) + self.positions
        for block in self.blocks:
            normed = block.norm1(h)
            h = h + block.attention(normed, normed, normed)[0]
            h = h + block.down(nn.functional.gelu(block.up(block.norm2(h))))
        return self.head(h[:, 0])

    def take_weights(self, model):
        ours = model.state_dict()
        state = {"token": ours["tokens.cls.token"], "positions": ours["tokens.positions.weight"]}
        layers = {"patches": "patches.proj"}
        layers |= {"head.0": "head.norm", "head.1": "head.hidden", "head.3": "head.classes"}
        parts = {"norm1": "norm1", "norm2": "norm2", "up": "mlp.up", "down": "mlp.down"}
        parts |= {"attention.out_proj": "attn.o_proj"}
        for kind in ("weight", "bias"):
            for i in range(len(self.blocks)):
                layers |= {f"blocks.{i}.{a}": f"block{i}.{b}" for a, b in parts.items()}
                projections = [ours[f"block{i}.attn.{letter}_proj.{kind}"] for letter in "qkv"]
                state[f"blocks.{i}.attention.in_proj_{kind}"] = torch.cat(projections)
            state |= {f"{a}.{kind}": ours[f"{b}.{kind}"] for a, b in layers.items()}
        self.load_state_dict(state)


VIT_SIZES = [
    pytest.param(SMALL_VIT, id="small"),
    pytest.param({"width": 768, "depth": 12, "heads": 12}, id="full", marks=pytest.mark.slow),
]


@pytest.mark.parametrize("sizes", VIT_SIZES)
def test_vit_equals_one_written_by_hand(sizes):
    model = scrambled(resolve("vit_base", constants=sizes).build(seed=0)).double().eval()
    by_hand = HandWrittenViT(**sizes).double().eval()
    by_hand.take_weights(model)
    assert count(model) == count(by_hand)
    image = noise(1, 3, 224, 224).double()
    with torch.no_grad():
        torch.testing.assert_close(model(image), by_hand(image))


@pytest.mark.parametrize("sizes", VIT_SIZES)
def test_vit_takes_an_optimizer_step(sizes):
    model = resolve("vit_base", constants=sizes).build(seed=0).eval()
    image, label = noise(1, 3, 224, 224), torch.tensor([3])
    logits = model(image)
    assert logits.shape == (1, 10)
    loss = nn.functional.cross_entropy(logits, label)
    loss.backward()
    assert all(weight.grad is not None for weight in model.parameters())
    torch.optim.SGD(model.parameters(), lr=1e-4).step()
    with torch.no_grad():
        assert nn.functional.cross_entropy(model(image), label) < loss


def test_both_patch_stems_agree():
    shape = ("B", 3, 224, 224)
    fused = opspec.network("patch_embed(768, 16)", input_shape=shape)
    apart = opspec.network("patchify(16)\nlinear(768)", input_shape=shape)
    apart[1].load_state_dict(
        {"weight": fused[0].proj.weight.flatten(1), "bias": fused[0].proj.bias}
    )
    images = noise(2, 3, 224, 224)
    torch.testing.assert_close(apart(images), fused(images))
