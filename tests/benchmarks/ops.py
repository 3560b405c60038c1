"""Times every op's forward and backward pass beside its torch or transformers equivalent.

    python tests/benchmarks/ops.py [OP...]

An op that neither library has is timed beside its spec's `reference`, which is written to be plain
rather than fast, so that ratio is no target. An op with no row here is timed on its first example.
"""

# ruff: noqa: E501  # one row a line

import argparse
from importlib import import_module

import einops
import torch
import transformers as hf
from timing import race, show_time
from torch import nn
from torch.nn import functional as F

import opspec
from opspec.backend.model.samples import sample_inputs, sample_sizes
from opspec.backend.snippets import Snippet, function
from opspec.spec.format import python
from opspec.symbolic.expression import applies, namespace
from opspec.symbolic.show import plain
from opspec.verify.cases.case import Case
from opspec.verify.checks.watched_model import as_tensors

LIMIT = 1.1
TOKENS, LONG = "x[4, 256, 512]", "x[1, 1024, 512]"
IMAGE, GRID = "x[4, 64, 56, 56]", "x[4, 56, 56, 96]"
SOUND, VIDEO = "x[4, 64, 4096]", "x[2, 32, 8, 28, 28]"
PAIR, CONTEXT = f"{TOKENS}, y[4, 256, 512]", f"{TOKENS}, y[4, 128, 512]"
ROW, LIKE = f"{TOKENS}, y[4, 1, 512]", f"{IMAGE}, y[4, 1, 48, 48]"
WIDE = {"hidden_size": 512, "num_attention_heads": 8, "attn_implementation": "sdpa"}
BLOCK = {"dropout": 0.0, "activation": "gelu", "batch_first": True, "norm_first": True}


class Called(nn.Module):
    """`call(*layers, *inputs)` as a module, so that both sides pay for one dispatch."""

    def __init__(self, call, *layers):
        super().__init__()
        self.call, self.layers, self.registered = call, layers, nn.ModuleList(layers)

    def forward(self, *inputs):
        return self.call(*self.layers, *inputs)


def layer(model, name, *arguments, call=None):
    """A function that makes one of transformers' layers."""

    def make():
        made = getattr(import_module(f"transformers.models.{model}.modeling_{model}"), name)
        return Called(call, made(*arguments)) if call else made(*arguments)

    return make


def recurrent(kind):
    return lambda: Called(lambda m, x: m(x)[0], kind(512, 256, batch_first=True))


def mixtral():
    sizes = {"hidden_size": 512, "intermediate_size": 1024, "experts_implementation": "grouped_mm"}
    block = layer("mixtral", "MixtralSparseMoeBlock", hf.MixtralConfig(**sizes))()
    for weight in block.parameters():  # they come unset, which would unbalance the routing
        nn.init.normal_(weight, std=0.02)
    return block


def kimi():
    config = hf.KimiLinearConfig(hidden_size=512, linear_num_heads=8, linear_head_dim=64)
    block = layer("kimi_linear", "KimiLinearDeltaAttention", config, 0)()
    nn.init.zeros_(block.forget_gate.dt_bias)
    nn.init.constant_(block.forget_gate.A_log, -3)
    return block


def deepseek():
    ranks = {"kv_lora_rank": 128, "q_lora_rank": None, "num_key_value_heads": 8}
    heads = {"qk_nope_head_dim": 64, "qk_rope_head_dim": 32, "v_head_dim": 64}
    config = hf.DeepseekV3Config(**WIDE, **ranks, **heads, rope_interleave=False)
    parts = [("DeepseekV3Attention", config, 0), ("DeepseekV3RotaryEmbedding", config)]
    return Called(
        lambda attend, turns, x: attend(x, turns(x, torch.arange(x.shape[1])[None]), None)[0],
        *[layer("deepseek_v3", *part)() for part in parts],
    )


def llama_rotation():
    from transformers.models.llama import modeling_llama as llama

    def rotate(turns, x):  # of the queries alone, so the keys are empty
        return llama.apply_rotary_pos_emb(x, x[:0], *turns(x, torch.arange(x.shape[2])[None]))[0]

    return Called(rotate, llama.LlamaRotaryEmbedding(hf.LlamaConfig(**WIDE)))


def swin():
    from transformers.models.swin.modeling_swin import SwinLayer, window_partition, window_reverse

    block = SwinLayer(hf.SwinConfig(attn_implementation="sdpa"), 96, (56, 56), 3, shift_size=3)

    def attend(attention, x):  # the layer's own steps, less its norms, sums and MLP
        windows = window_partition(block.cyclic_shift(x), 7).view(-1, 49, 96)
        mixed = attention(windows, block.get_attn_mask(56, 56, x.dtype, x.device))[0]
        return block.cyclic_shift(window_reverse(mixed.view(-1, 7, 7, 96), 7, 56, 56), True)

    return Called(attend, block.attention)


def multihead(call):
    return lambda: Called(call, nn.MultiheadAttention(512, 8, batch_first=True))


# fmt: off
# Each row: the inputs, the call, and what computes the same numbers from those inputs alone.
FUNCTIONS = [
    (TOKENS, "elu()", F.elu), (TOKENS, "gelu()", F.gelu), (TOKENS, "glu()", F.glu),
    (TOKENS, "hardsigmoid()", F.hardsigmoid), (TOKENS, "hardswish()", F.hardswish),
    (TOKENS, "identity()", nn.Identity()), (TOKENS, "leaky_relu()", F.leaky_relu),
    (TOKENS, "log_softmax()", nn.LogSoftmax(-1)), (TOKENS, "softmax()", nn.Softmax(-1)),
    (TOKENS, "mish()", F.mish), (TOKENS, "relu()", F.relu), (TOKENS, "relu6()", F.relu6),
    (TOKENS, "selu()", F.selu), (TOKENS, "sigmoid()", torch.sigmoid), (TOKENS, "silu()", F.silu),
    (TOKENS, "softplus()", F.softplus), (TOKENS, "tanh()", torch.tanh),
    (TOKENS, "quick_gelu()", import_module("transformers.activations").QuickGELUActivation()),
    (PAIR, "add(x, y)", torch.add), (PAIR, "sub(x, y)", torch.sub),
    (PAIR, "mul(x, y)", torch.mul), (PAIR, "div(x, y)", torch.div),
    (ROW, "broadcast_add(x, y)", torch.add), (ROW, "broadcast_mul(x, y)", torch.mul),
    (f"{TOKENS}, y[4, 512, 128]", "matmul(x, y)", torch.matmul),
    (CONTEXT, "einsum(x, y, 'b t d, b s d -> b t s')", lambda x, y: x @ y.mT),
    (f"c[4, 256, 512]:bool, {PAIR}", "where(c, x, y)", torch.where),
    (TOKENS, "clamp(-1, 1)", lambda x: x.clamp(-1, 1)),
    (TOKENS, "scale(0.5)", lambda x: 0.5 * x),
    (TOKENS, "constant(256, 512)", lambda x: torch.zeros(4, 256, 512)),
    (TOKENS, "cast('bfloat16')", lambda x: x.bfloat16()),
    (TOKENS, "dropout(0.1)", nn.Dropout(0.1)),
    (TOKENS, "l2_norm()", lambda x: F.normalize(x, dim=-1)),
    (IMAGE, "instance_norm()", nn.InstanceNorm2d(64)),
    (TOKENS, "amax(1)", lambda x: x.amax(1)), (TOKENS, "sum(1)", lambda x: x.sum(1)),
    (TOKENS, "mean(1)", lambda x: x.mean(1)), (TOKENS, "pool_tokens()", lambda x: x.mean(1)),
    (TOKENS, "chunk(2)", lambda x: x.chunk(2, 1)),
    (TOKENS, "split(56)", lambda x: x.split([56, 200], 1)),
    (PAIR, "concat(x, y)", lambda x, y: torch.cat((x, y), 1)),
    (PAIR, "stack(x, y)", lambda x, y: torch.stack((x, y), 1)),
    (IMAGE, "flatten()", nn.Flatten()), (IMAGE, "reshape(64, None)", lambda x: x.reshape(4, 64, -1)),
    (TOKENS, "narrow(1, 8, 72)", lambda x: x[:, 8:72]), (TOKENS, "select(1, 0)", lambda x: x[:, 0]),
    (IMAGE, "pad(1, 1, 1, 1)", nn.ZeroPad2d(1)),
    (IMAGE, "permute(2, 3, 1)", lambda x: x.permute(0, 2, 3, 1)),
    (TOKENS, "transpose(1, 2)", lambda x: x.transpose(1, 2)),
    (TOKENS, "unsqueeze(1)", lambda x: x.unsqueeze(1)),
    ("x[4, 1, 256, 512]", "squeeze(1)", lambda x: x.squeeze(1)),
    (IMAGE, "rearrange('b c h w -> b (w h) c')", lambda x: einops.rearrange(x, "b c h w -> b (w h) c")),
    (IMAGE, "avg_pool(2)", nn.AvgPool2d(2)), (IMAGE, "max_pool(2)", nn.MaxPool2d(2)),
    (IMAGE, "adaptive_avg_pool(7)", nn.AdaptiveAvgPool2d(7)),
    (IMAGE, "adaptive_max_pool(7)", nn.AdaptiveMaxPool2d(7)),
    (IMAGE, "global_avg_pool()", lambda x: F.adaptive_avg_pool2d(x, 1).flatten(1)),
    (IMAGE, "global_max_pool()", lambda x: F.adaptive_max_pool2d(x, 1).flatten(1)),
    (IMAGE, "pixel_shuffle(2)", nn.PixelShuffle(2)),
    (IMAGE, "pixel_unshuffle(2)", nn.PixelUnshuffle(2)),
    (IMAGE, "channel_shuffle(4)", nn.ChannelShuffle(4)),
    (IMAGE, "upsample(2)", nn.Upsample(scale_factor=2)),
    (LIKE, "resize_like(x, y)", lambda x, y: F.interpolate(x, y.shape[2:])),
    (LIKE, "crop_like(x, y)", lambda x, y: x[:, :, 4:-4, 4:-4]),
    (f"{IMAGE}, y[4, 56, 56, 2]", "grid_sample(x, y)", lambda x, y: F.grid_sample(x, y, align_corners=False)),
    ("x[4, 3, 224, 224]", "patchify(16)", lambda x: F.unfold(x, 16, stride=16).mT),
    ("x[4, 196, 768]", "unpatchify(16, height=224)", lambda x: F.fold(x.mT, 224, 16, stride=16)),
    (f"{TOKENS}, y[4, 256]:int64", "gather_token(x, y)", lambda x, y: x[torch.arange(4), y.argmax(1)]),
]

# Each row: the inputs, the call, and what makes the equivalent layer, with weights of its own.
LAYERS = [
    (TOKENS, "linear(2048)", lambda: nn.Linear(512, 2048)),
    (TOKENS, "prelu()", nn.PReLU),
    ("x[4, 256]:int64", "embedding(30000, 512)", lambda: nn.Embedding(30000, 512)),
    (SOUND, "conv1d(128, 3)", lambda: nn.Conv1d(64, 128, 3)),
    (IMAGE, "conv(128, 3)", lambda: nn.Conv2d(64, 128, 3)),
    (VIDEO, "conv3d(64, 3)", lambda: nn.Conv3d(32, 64, 3)),
    (SOUND, "deconv1d(32, 4, stride=2)", lambda: nn.ConvTranspose1d(64, 32, 4, 2)),
    (IMAGE, "deconv(32, 4, stride=2)", lambda: nn.ConvTranspose2d(64, 32, 4, 2)),
    (VIDEO, "deconv3d(16, 4, stride=2)", lambda: nn.ConvTranspose3d(32, 16, 4, 2)),
    (IMAGE, "batch_norm()", lambda: nn.BatchNorm2d(64)),
    (IMAGE, "group_norm(8)", lambda: nn.GroupNorm(8, 64)),
    (TOKENS, "layer_norm()", lambda: nn.LayerNorm(512)),
    (TOKENS, "rms_norm()", lambda: nn.RMSNorm(512, 1e-6)),
    (TOKENS, "lstm(256)", recurrent(nn.LSTM)),
    (TOKENS, "gru(256)", recurrent(nn.GRU)),
    (TOKENS, "rnn(256)", recurrent(nn.RNN)),
    (TOKENS, "attention(8)", multihead(lambda m, x: m(x, x, x, need_weights=False)[0])),
    (CONTEXT, "cross_attention(x, y, 8)", multihead(lambda m, x, y: m(x, y, y, need_weights=False)[0])),
    (TOKENS, "transformer_block(8)", lambda: nn.TransformerEncoderLayer(512, 8, **BLOCK)),
    (CONTEXT, "decoder_block(x, y, 8, causal=False)", lambda: nn.TransformerDecoderLayer(512, 8, **BLOCK)),
    (TOKENS, "feed_forward(2048)", layer("vit", "ViTMLP", hf.ViTConfig(**WIDE, intermediate_size=2048))),
    (TOKENS, "swiglu(1408)", layer("llama", "LlamaMLP", hf.LlamaConfig(**WIDE, intermediate_size=1408))),
    (TOKENS, "moe(8, 1024, expert_kind='swiglu', bias=False)", mixtral),
    (LONG, "gated_delta_attention(8)", kimi),
    (LONG, "latent_attention(8, 128, qk_rope_head_dim=32)", deepseek),
    (LONG, "mamba2(heads=16, groups=1)", layer("mamba2", "Mamba2Mixer", hf.Mamba2Config(
        hidden_size=512, num_heads=16, state_size=64, n_groups=1, chunk_size=64), 0)),
    ("x[4, 8, 256, 64]", "rope(8)", llama_rotation),
    (GRID, "window_attention(3, 7, shift=3)", swin),
    (GRID, "patch_merging(192)", layer("swin", "SwinPatchMerging", 96,
        call=lambda m, x: m(x.flatten(1, 2), (56, 56)).unflatten(1, (28, 28)))),
    (TOKENS, "drop_path(0.1)", layer("swin", "SwinDropPath", 0.1)),
    ("x[4, 3, 224, 224]", "patch_embed(768, 16)", layer("vit", "ViTPatchEmbeddings", hf.ViTConfig())),
    (IMAGE, "resblock(64)", layer("resnet", "ResNetBasicLayer", 64, 64)),
    (IMAGE, "convnext_block()", layer("convnext", "ConvNextLayer", hf.ConvNextConfig(), 64)),
    (GRID, "grn(dim=-1)", layer("convnextv2", "ConvNextV2GRN", 96)),
    (IMAGE, "inverted_residual(64)", layer("mobilenet_v2", "MobileNetV2InvertedResidual",
        hf.MobileNetV2Config(tf_padding=False), 64, 64, 1)),
    (IMAGE, "squeeze_excite(4, activation='silu')", layer("efficientnet",
        "EfficientNetSqueezeExciteLayer", hf.EfficientNetConfig(), 64, 64)),
    (TOKENS, "layer_scale()", layer("dinov2", "Dinov2LayerScale", hf.Dinov2Config(**WIDE))),
    (SOUND, "snake(64)", layer("dac", "Snake1d", 64)),
]

# Neither library has these as a layer or a function.
WITHOUT_PEER = [
    (f"{TOKENS}, y[4, 512]", "adaln_zero(x, y, gate=False)"),
    (f"{IMAGE}, y[4, 128]", "adaptive_norm(x, y)"),
    ("x[1, 128, 512], y[1, 32, 512]", "joint_attention(x, y, 8)"),
    ("x[4, 128, 32, 32]", "spatial_attention()"),
    (TOKENS, "cls_token()"), (TOKENS, "pos_embed()"), (TOKENS, "hopfield(1024)"),
    (TOKENS, "dy_tanh()"), (TOKENS, "learned_scale()"), (IMAGE, "coordinate_grid(128, 128)"),
    ("x[4, 1024, 2]", "fourier_features(128)"), ("x[256, 1]", "sinusoidal_embed(512)"),
]
# fmt: on

ROWS = {
    call.partition("(")[0]: (inputs, call, make)
    for inputs, call, make in [
        *[(inputs, call, lambda f=f: as_module(f)) for inputs, call, f in FUNCTIONS],
        *LAYERS,
        *[(inputs, call, None) for inputs, call in WITHOUT_PEER],
    ]
}


def as_module(call):
    return call if isinstance(call, nn.Module) else Called(call)


def plan_for(op):
    """The plan of one call of `op`."""
    if op.name in ROWS:
        inputs, call, _ = ROWS[op.name]
        results = "out, second" if op.name in ("chunk", "split", "joint_attention") else "out"
        return opspec.resolve(f"{inputs} -> {results}\n{results} = {call}")
    example = next(example for example in op.spec.examples if not example.error)
    plan = opspec.resolve(f"{example.shape}\n{example.network}", registry=op.registry)
    instance = next(node.instance for node in plan.walk() if node.op == op.name)
    return Case.of(instance, sample_sizes(plan)).resolve("float32")


def reference_for(instance, module):
    """The first of the spec's references that covers the call, on the module's own weights."""
    spec, env = instance.op.spec, namespace(instance.values)
    code = next(r.code for r in spec.reference if applies(r.when, env))
    scope = {name: plain(value) for name, value in env.items() if name.isidentifier()}
    scope |= {"weights": module.state_dict(keep_vars=True), "compute": torch.float32}
    scope |= {port.name: None for port in spec.shape.inputs} | {"training": False}
    names = tuple(sorted(python.names(code)[0] & scope.keys()))
    helpers = tuple([Snippet.of(spec, helper) for helper in spec.verify.helpers])
    compute = function("reference", names, Snippet.of(spec, code), helpers)

    def call(owner, *inputs):
        given = (
            scope | dict(zip(instance.ports, inputs, strict=True)) | {"training": owner.training}
        )
        return compute(*[given[name] for name in names])

    return Called(call, module)


def check_alike(ours, peer, inputs, shares_weights):
    """A ratio means something only if both sides do the same job."""
    counts = [sum(weight.numel() for weight in side.parameters()) for side in (ours, peer)]
    assert abs(counts[0] - counts[1]) <= 0.01 * counts[0], f"parameters differ: {counts}"
    with torch.no_grad():
        outputs = [as_tensors(side.eval()(*inputs)) for side in (ours, peer)]
    for a, b in zip(*outputs, strict=True):
        assert a.shape == b.shape and b.isfinite().all(), f"{a.shape} beside {b.shape}"
        if shares_weights or not counts[0]:
            torch.testing.assert_close(a, b, rtol=1e-3, atol=1e-3, check_dtype=False)


def forward(module, inputs):
    module.eval()
    return lambda: module(*inputs)


def forward_and_backward(module, inputs):
    """None where no output has a gradient."""
    inputs = [tensor.detach().requires_grad_(tensor.is_floating_point()) for tensor in inputs]
    leaves = [tensor for tensor in (*inputs, *module.parameters()) if tensor.requires_grad]
    outputs = as_tensors(module.train()(*inputs))
    seeds = [torch.randn_like(output) for output in outputs]

    def call():
        return torch.autograd.grad(module(*inputs), leaves, seeds, allow_unused=True)

    return call if all(output.requires_grad for output in outputs) else None


def measure(op, budget):
    """Whether the op has a real peer, then (ours, theirs) in seconds for each pass it has."""
    torch.manual_seed(0)
    plan = plan_for(op)
    ours, inputs = plan.build(seed=0)[0], list(sample_inputs(plan).values())
    make = ROWS[op.name][2] if op.name in ROWS else None
    peer = make() if make else reference_for(plan.nodes[0].instance, ours)
    check_alike(ours, peer, inputs, shares_weights=not make)
    times = []
    for prepare in (forward, forward_and_backward):
        with torch.set_grad_enabled(prepare is not forward):
            calls = {"ours": prepare(ours, inputs), "peer": prepare(peer, inputs)}
            if all(calls.values()):
                times.append(tuple(race(calls, budget).values()))
    return make is not None, times


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("ops", nargs="*", metavar="OP", help="all, unless given")
    parser.add_argument("--budget", type=float, default=0.5, help="seconds for each timing")
    options, registry = parser.parse_args(), opspec.Registry()
    if unknown := [name for name in options.ops if name not in registry]:
        parser.error(f"no such op: {', '.join(unknown)}")
    hf.logging.set_verbosity_error()
    print(f"torch {torch.__version__}, float32, threads: {torch.get_num_threads()}")
    titles = "".join(f"{title:>12}{'peer':>10}{'ratio':>7}" for title in ("forward", "+ backward"))
    print(f"{'op':22}{titles}")
    slower, peerless = [], []
    for name in options.ops or registry:
        real, times = measure(registry[name], options.budget)
        if not real:
            peerless.append(name)
        elif any(ours > LIMIT * peer for ours, peer in times):
            slower.append(name)
        cells = "".join(f"{show_time(a):>12}{show_time(b):>10}{a / b:7.2f}" for a, b in times)
        print(f"{name:22}{cells:58}{'' if real else '  no peer'}".rstrip(), flush=True)
    print(f"\nOver {LIMIT} times their peer's time: {', '.join(slower) or 'none'}")
    print(f"With no peer, so timed beside their reference: {', '.join(peerless) or 'none'}")


if __name__ == "__main__":
    main()
