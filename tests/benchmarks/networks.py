"""Networks in the part of the language that hndl also reads, with sizes that differ by round."""

import random

from attrs import frozen


@frozen
class Network:
    text: str
    input_shape: tuple
    output_shape: tuple
    input_dtype: str | None = None

    @property
    def contract(self):
        """Keywords for the `resolve` of either package."""
        dtype = {"input_dtype": self.input_dtype} if self.input_dtype else {}
        return {"input_shape": self.input_shape, "output_shape": self.output_shape, **dtype}


def vit(variant=0):
    """ViT-Base, a little wider for each variant."""
    width = 768 + 12 * variant
    lines = [f"patch_embed({width}, 16)", "cls_token()", "pos_embed(197)", "dropout(0.1)"]
    lines += ["for _ in range(12):", "    transformer_block(12)", 'pool_tokens("first")']
    lines += ["layer_norm()", f"linear({width})", "gelu()", "linear()"]
    return Network("\n".join(lines), ("B", 3, 224, 224), ("B", 10))


def generator(variant=0):
    """The size of the first feature map follows from that of the image."""
    width = 64 + variant
    lines = ["linear()", f"reshape({8 * width})"]
    for factor in (4, 2, 1):
        lines += ["batch_norm()", "relu()", f'deconv({factor * width}, policy="up2")']
    lines += ["batch_norm()", "relu()", 'deconv(policy="up2")', "tanh()"]
    return Network("\n".join(lines), ("B", 100), ("B", 3, 64, 64))


def deep_mlp(variant=0, nodes=1000):
    lines = [f"linear({64 + variant})", "relu()"] * (nodes // 2 - 1) + ["linear()", "tanh()"]
    return Network("\n".join(lines), ("B", 32), ("B", 10))


def varied_mlp(variant=0, nodes=1000):
    """No two neighbouring layers are alike, so little work can be shared between them."""
    draw = random.Random(variant)
    lines = [f"linear({draw.randrange(16, 4096)})\nrelu()" for _ in range(nodes // 2 - 1)]
    return Network("\n".join([*lines, "linear()", "tanh()"]), ("B", 32), ("B", 10))


def backward_chain(variant=0, nodes=1000):
    """The first layer's width comes from the output, through every other layer."""
    lines = ["linear()"] + ["layer_norm()", "relu()"] * (nodes // 2 - 1) + ["tanh()"]
    return Network("\n".join(lines), ("B", 32), ("B", 10 + variant))


def residual_chain(variant=0, nodes=1000):
    lines = ["h = relu()"] + ["h = add(h, relu(linear(h)))"] * (nodes // 3)
    return Network("\n".join(lines), ("B", 32 + variant), ("B", 32 + variant))


def tiny_mlp():
    text = "linear(64)\nrelu()\nlinear(64)\nrelu()\nlinear()"
    return Network(text, ("B", 128), ("B", 10))


def resnet50(variant=0):
    width = 64 + variant
    lines = [f"conv({width}, kernel_size=7, stride=2, padding=3, bias=False)", "batch_norm()"]
    lines += ["relu()", "max_pool(3, stride=2, padding=1)"]
    for stage, depth in enumerate((3, 4, 6, 3)):
        for block in range(depth):
            stride = 2 if stage and not block else 1
            lines.append(f'resblock({4 * width << stage}, stride={stride}, kind="bottleneck")')
    lines += ["global_avg_pool()", "linear()"]
    return Network("\n".join(lines), ("B", 3, 224, 224), ("B", 1000))


def gpt2():
    """At 128 tokens. Its head is not tied, which changes no arithmetic."""
    block = 'transformer_block(12, causal=True, activation="gelu_tanh", dropout=0.1)'
    lines = ["embedding(50257, 768)", "pos_embed(1024)", "dropout(0.1)", *[block] * 12]
    lines += ["layer_norm()", "linear(bias=False)"]
    return Network("\n".join(lines), ("B", 128), ("B", 128, 50257), "int64")
