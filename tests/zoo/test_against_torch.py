"""Networks that share modules, compute their widths or fold tokens back, against their twins."""

import math

import pytest
import torch
from torch import nn
from torch.nn import functional as F
from torch.testing import assert_close

import opspec


@pytest.fixture(autouse=True)
def repeatable():
    torch.manual_seed(0)


def build(name, **constants):
    return opspec.network(opspec.zoo(name), constants=constants, dtype="float64", seed=0)


def assert_twins(ours, theirs, *batches):
    """Both list their weights in one order. Outputs, gradients and statistics must agree."""
    with torch.no_grad():
        for own, other in zip(ours.parameters(), theirs.double().parameters(), strict=True):
            own += 0.1 * torch.randn_like(own)
            other.copy_(own.view_as(other))
    for training in (True, False):
        for inputs in batches:
            outputs = []
            for model in (ours, theirs):
                torch.manual_seed(1)
                outputs.append(model.train(training)(*inputs))
                outputs[-1].square().mean().backward()
            assert_close(*outputs)
    assert_close(*[[w.grad.flatten() for w in model.parameters()] for model in (ours, theirs)])
    assert_close(list(ours.buffers()), list(theirs.buffers()))


def images(*shape):
    return torch.randn(shape, dtype=torch.float64)


@pytest.mark.parametrize(
    ("name", "count"), [("albert_base", 11_683_584), ("mobilenet_v3_large", 5_483_032)]
)
def test_published_count(name, count):
    assert opspec.resolve(opspec.zoo(name)).parameters == count


@pytest.mark.parametrize(
    ("name", "features"),
    [("resnet50", 2048), ("convnext_tiny", 768), ("vit_base_imagenet", 768)],
)
def test_a_classifier_takes_other_classes_or_gives_its_features(name, features):
    def shape(**options):
        return opspec.resolve(opspec.zoo(name), **options).output_shapes["out"]

    assert shape(constants={"classes": 7}) == shape(output_shape=("B", 7)) == ("B", 7)
    assert shape(constants={"head": False}) == ("B", features)


def test_albert_trains_as_transformers_does():
    transformers = pytest.importorskip("transformers")
    sizes = {"vocab_size": 20, "embedding_size": 4, "hidden_size": 8, "intermediate_size": 32}
    config = transformers.AlbertConfig(**sizes, num_hidden_layers=3, num_attention_heads=2)
    theirs = transformers.AlbertModel(config).double().train()
    ours = build("albert_base", vocabulary=20, token_width=4, width=8, depth=3, heads=2)
    for weight in theirs.parameters():
        nn.init.normal_(weight, std=0.5)
    opspec.load_weights(ours, theirs.state_dict())
    ids, types = torch.randint(20, (2, 6)), torch.randint(2, (2, 6))
    mask = torch.arange(6) < torch.tensor([[6], [4]])
    pooled, expected = ours(ids, types, mask)[1], theirs(ids, mask, types).pooler_output
    assert_close(pooled, expected)
    (pooled.sum() + expected.sum()).backward()
    layer = theirs.encoder.albert_layer_groups[0].albert_layers[0]
    assert_close(ours.layer.mlp.up.weight.grad, layer.ffn.weight.grad)


class Siamese(nn.Module):
    def __init__(self):
        super().__init__()
        self.tower = nn.Sequential(
            *(nn.Conv2d(1, 4, 3, 2, 1, bias=False), nn.BatchNorm2d(4), nn.ReLU()),
            *(nn.Conv2d(4, 8, 3, 2, 1, bias=False), nn.BatchNorm2d(8), nn.ReLU()),
            *(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(8, 5)),
        )
        self.score = nn.Linear(5, 1)

    def forward(self, left, right):
        return self.score((self.tower(left) - self.tower(right)) ** 2)


def test_siamese():
    ours = build("siamese", width=4, levels=2, features=5)
    assert_twins(ours, Siamese(), (images(3, 1, 12, 9), images(3, 1, 7, 16)))
    same = images(1, 1, 8, 8)
    assert_close(ours.eval()(same, same)[0], ours.score.bias)


def unit(before, after, kernel=1, stride=1, groups=1):
    conv = nn.Conv2d(before, after, kernel, stride, kernel // 2, groups=groups, bias=False)
    return [conv, nn.BatchNorm2d(after, eps=0.001, momentum=0.01)]


class Excite(nn.Sequential):
    def __init__(self, channels, hidden):
        down, up = nn.Conv2d(channels, hidden, 1), nn.Conv2d(hidden, channels, 1)
        super().__init__(nn.AdaptiveAvgPool2d(1), down, nn.ReLU(), up, nn.Hardsigmoid())

    def forward(self, x):
        return x * super().forward(x)


class Residual(nn.Sequential):
    def forward(self, x):
        return x + super().forward(x)


def mobilenet_at_035():
    """The widths are those of a multiplier of 0.35, rounded to eights and never down by a tenth."""
    middles = [8, 24, 24, 24, 40, 40, 88, 72, 64, 64, 168, 232, 232, 336, 336]
    afters = [8, 8, 8, 16, 16, 16, 32, 32, 32, 32, 40, 40, 56, 56, 56]
    squeezes = {3: 8, 4: 16, 5: 16, 10: 40, 11: 56, 12: 56, 13: 88, 14: 88}
    layers, before = [*unit(3, 8, 3, 2), nn.Hardswish()], 8
    for i, (middle, after) in enumerate(zip(middles, afters, strict=True)):
        act = nn.ReLU() if i < 6 else nn.Hardswish()
        kernel, stride = 5 if 3 <= i <= 5 or i >= 12 else 3, 2 if i in (1, 3, 6, 12) else 1
        parts = [*unit(before, middle), act] if i else []
        parts += [*unit(middle, middle, kernel, stride, middle), act]
        parts += [Excite(middle, squeezes[i])] if i in squeezes else []
        kind = Residual if stride == 1 and before == after else nn.Sequential
        layers.append(kind(*parts, *unit(middle, after)))
        before = after
    layers += [*unit(56, 336), nn.Hardswish(), nn.AdaptiveAvgPool2d(1), nn.Flatten()]
    head = nn.Linear(336, 448), nn.Hardswish(), nn.Dropout(0.2), nn.Linear(448, 6)
    return nn.Sequential(*layers, *head)


def test_mobilenet_with_a_width_multiplier():
    ours = build("mobilenet_v3_large", multiplier=0.35, classes=6)
    assert_twins(ours, mobilenet_at_035(), (images(2, 3, 33, 40),))


class Timed(nn.Module):
    def __init__(self, before, after):
        super().__init__()
        self.first = nn.Sequential(*norm_and_conv(before, after))
        self.time = nn.Linear(32, after)
        self.second = nn.Sequential(*norm_and_conv(after, after))
        self.shortcut = nn.Conv2d(before, after, 1)

    def forward(self, x, time):
        return self.second(self.first(x) + self.time(time)[..., None, None]) + self.shortcut(x)


def norm_and_conv(before, after):
    return nn.GroupNorm(4, before), nn.SiLU(), nn.Conv2d(before, after, 3, padding=1)


class Denoiser(nn.Module):
    def __init__(self):
        super().__init__()
        self.time = nn.Sequential(nn.Linear(8, 32), nn.SiLU(), nn.Linear(32, 32), nn.SiLU())
        self.stem = nn.Conv2d(3, 8, 3, padding=1)
        self.down0, self.shrink0 = Timed(8, 8), nn.Conv2d(8, 8, 3, 2, 1)
        self.down1, self.shrink1 = Timed(8, 16), nn.Conv2d(16, 16, 3, 2, 1)
        self.middle, self.norm = Timed(16, 32), nn.GroupNorm(4, 32)
        self.q, self.k, self.v, self.o = (nn.Linear(32, 32) for _ in range(4))
        self.up1, self.up0 = Timed(48, 16), Timed(24, 8)
        self.head = nn.Sequential(*norm_and_conv(8, 3))

    def forward(self, x, step):
        angles = step[:, None] * 10000 ** (-torch.arange(4, dtype=x.dtype) / 4)
        time = self.time(torch.cat([angles.sin(), angles.cos()], 1))
        skip0 = self.down0(self.stem(x), time)
        skip1 = self.down1(self.shrink0(skip0), time)
        h = self.middle(self.shrink1(skip1), time)
        tokens = self.norm(h).flatten(2).mT
        q, k, v = (f(tokens).unflatten(2, (4, 8)).transpose(1, 2) for f in (self.q, self.k, self.v))
        mixed = (q @ k.mT / math.sqrt(8)).softmax(-1) @ v
        h = h + self.o(mixed.transpose(1, 2).flatten(2)).mT.reshape(h.shape)
        for up, skip in ((self.up1, skip1), (self.up0, skip0)):
            h = up(torch.cat([skip, F.interpolate(h, skip.shape[2:])], 1), time)
        return self.head(h)


def test_diffusion_unet_at_any_size():
    step = torch.tensor([3, 999])
    batches = [(images(2, 3, *size), step) for size in [(8, 8), (13, 6), (1, 1)]]
    assert_twins(build("diffusion_unet", width=8, levels=2), Denoiser(), *batches)
