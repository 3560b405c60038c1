"""The benchmarked models as one would write them in torch."""

import torch
from torch import nn
from torch.nn import functional as F


class Block(nn.Module):
    def __init__(self, width, heads, causal=False, approximate="none", dropout=0.0):
        super().__init__()
        self.heads, self.causal, self.p = heads, causal, dropout
        self.norm1, self.norm2 = nn.LayerNorm(width), nn.LayerNorm(width)
        self.qkv, self.out = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.mlp = nn.Sequential(
            nn.Linear(width, 4 * width), nn.GELU(approximate), nn.Linear(4 * width, width)
        )
        self.drop = nn.Dropout(dropout)

    def forward(self, x):
        q, k, v = self.qkv(self.norm1(x)).unflatten(2, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        p = self.p if self.training else 0.0
        mixed = F.scaled_dot_product_attention(q, k, v, dropout_p=p, is_causal=self.causal)
        x = x + self.drop(self.out(mixed.transpose(1, 2).flatten(2)))
        return x + self.drop(self.mlp(self.norm2(x)))


class ViT(nn.Module):
    def __init__(self, width=768):
        super().__init__()
        self.patches = nn.Conv2d(3, width, 16, stride=16)
        self.cls = nn.Parameter(torch.zeros(1, 1, width))
        self.positions = nn.Parameter(0.02 * torch.randn(197, width))
        self.blocks = nn.Sequential(nn.Dropout(0.1), *[Block(width, 12) for _ in range(12)])
        self.head = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, width), nn.GELU(), nn.Linear(width, 10)
        )

    def forward(self, x):
        x = self.patches(x).flatten(2).transpose(1, 2)
        x = torch.cat([self.cls.expand(len(x), -1, -1), x], 1) + self.positions
        return self.head(self.blocks(x)[:, 0])


class GPT2(nn.Module):
    def __init__(self):
        super().__init__()
        self.tokens = nn.Embedding(50257, 768)
        nn.init.normal_(self.tokens.weight, std=0.02)
        self.positions = nn.Parameter(0.02 * torch.randn(1024, 768))
        blocks = [Block(768, 12, True, "tanh", 0.1) for _ in range(12)]
        self.blocks = nn.Sequential(nn.Dropout(0.1), *blocks, nn.LayerNorm(768))

    def forward(self, ids):
        x = self.tokens(ids) + self.positions[: ids.shape[1]]
        return F.linear(self.blocks(x), self.tokens.weight)


def conv_norm(before, after, size, stride=1):
    conv = nn.Conv2d(before, after, size, stride, size // 2, bias=False)
    return nn.Sequential(conv, nn.BatchNorm2d(after))


class Bottleneck(nn.Module):
    def __init__(self, before, after, stride):
        super().__init__()
        inner = after // 4
        self.reduce = conv_norm(before, inner, 1)
        self.mix = conv_norm(inner, inner, 3, stride)
        self.expand = conv_norm(inner, after, 1)
        self.shortcut = conv_norm(before, after, 1, stride) if before != after else nn.Identity()

    def forward(self, x):
        return F.relu(self.expand(F.relu(self.mix(F.relu(self.reduce(x))))) + self.shortcut(x))


def resnet50():
    layers, width = [conv_norm(3, 64, 7, 2), nn.ReLU(), nn.MaxPool2d(3, 2, 1)], 64
    for stage, depth in enumerate((3, 4, 6, 3)):
        for block in range(depth):
            layers.append(Bottleneck(width, 256 << stage, 2 if stage and not block else 1))
            width = 256 << stage
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(width, 1000))


def tiny_mlp():
    layers = nn.Linear(128, 64), nn.ReLU(), nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 10)
    return nn.Sequential(*layers)
