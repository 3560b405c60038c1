"""Modules as people write them for themselves."""

import math
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import nn
from torch.nn.utils import parametrizations, parametrize, prune
from torch.utils.checkpoint import checkpoint

from .cases import own


class Written(nn.Module):
    """`function(self, ...)` is its forward. A plain tensor among the parts is a buffer."""

    def __init__(self, function, **parts):
        super().__init__()
        self.function = function
        for name, part in parts.items():
            if type(part) is torch.Tensor:
                self.register_buffer(name, part)
            else:
                setattr(self, name, part)

    def forward(self, **inputs):
        return self.function(self, **inputs)


def written(inputs, shape=None, **parts):
    """Adds the function as a family. Each of the parts is a function that makes it."""

    def add(function):
        def module():
            return Written(function, **{name: make() for name, make in parts.items()})

        own(function.__name__, module, inputs, shape)

    return add


def layer(name, make, inputs, shape=None):
    own(name, lambda: Written(lambda self, x: self.net(x), net=make()), inputs, shape)


def rows(b, n):
    return {"x": torch.randn(b, 8)}


def series(b, n):
    return {"x": torch.randn(b, 6 + 3 * n, 8)}


def images(b, n):
    return {"x": torch.randn(b, 3, 16 + 8 * n, 24)}


def ids(b, n):
    return {"x": torch.randint(1, 20, (b, 6 + 3 * n))}


def graph(b, n):
    return {"x": torch.randn(7 + n, 8), "edges": torch.randint(7, (2, 12 + 5 * n))}


def weight(*shape):
    return lambda: nn.Parameter(torch.randn(shape))


def linear(wide=8, narrow=8):
    return lambda: nn.Linear(wide, narrow)


def conv(wide=3, narrow=4):
    return lambda: nn.Conv2d(wide, narrow, 3, padding=1)


def table():
    return nn.Embedding(20, 8, padding_idx=0)


SERIES, IMAGES, IDS, GRAPH = "x[B, T, 8]", "x[B, 3, H, W]", "x[B, T]", "x[N, 8], edges[2, E]"


@written(
    lambda b, n: ids(b, n) | {"targets": ids(b, n)["x"]},
    "x[B, T], targets[B, T]",
    wte=table,
    wpe=table,
    qkv=linear(8, 24),
    bias=lambda: torch.ones(20, 20).tril().view(1, 1, 20, 20),
)
def nano_gpt(self, x, targets):
    batch, length = x.size()
    assert length <= 20
    h = self.wte(x) + self.wpe(torch.arange(0, length, dtype=torch.long, device=x.device))
    q, k, v = (t.view(batch, length, 2, 4).transpose(1, 2) for t in self.qkv(h).split(8, dim=2))
    scores = (q @ k.transpose(-2, -1)) * (1.0 / math.sqrt(k.size(-1)))
    scores = scores.masked_fill(self.bias[:, :, :length, :length] == 0, float("-inf"))
    h = (scores.softmax(-1) @ v).transpose(1, 2).contiguous().view(batch, length, 8)
    logits = F.linear(h, self.wte.weight)
    return logits[:, [-1], :], F.cross_entropy(
        logits.view(-1, 20), targets.view(-1), ignore_index=-1
    )


@written(
    ids,
    IDS,
    embed=table,
    encoder=lambda: nn.LSTM(8, 4, 2, batch_first=True, bidirectional=True, dropout=0.1),
    decoder=lambda: nn.GRUCell(16, 8),
    head=linear(8, 20),
)
def greedy_seq2seq(self, x):
    memory, (h, _) = self.encoder(self.embed(x))
    state, token = torch.cat([h[-2], h[-1]], 1), x.new_ones(x.size(0))
    outputs = torch.zeros(3, x.size(0), 20)
    for step in range(3):
        context = torch.bmm(torch.bmm(state[:, None], memory.mT).softmax(-1), memory)[:, 0]
        state = self.decoder(torch.cat([self.embed(token), context], 1), state)
        outputs[step] = self.head(state)
        token = outputs[step].argmax(1)
    return outputs


@written(
    lambda b, n: series(b, n) | {"lengths": torch.tensor([4, 6 + 3 * n, 2])[-b:]},
    "x[B, T, 8], lengths[B]",
    rnn=lambda: nn.LSTM(8, 4, batch_first=True),
)
def packed_lstm(self, x, lengths):
    packed = nn.utils.rnn.pack_padded_sequence(x, lengths.cpu(), True, enforce_sorted=False)
    out, (h, _) = self.rnn(packed)
    return nn.utils.rnn.pad_packed_sequence(out, batch_first=True)[0], h[-1]


@written(graph, GRAPH, lin=linear())
def gcn(self, x, edges):
    loops = torch.arange(x.size(0)).repeat(2, 1)
    row, col = torch.cat([edges, loops], 1)
    degree = torch.zeros(x.size(0)).scatter_add_(0, col, torch.ones(col.size(0))).pow(-0.5)
    degree[degree == float("inf")] = 0
    messages = (degree[row] * degree[col]).view(-1, 1) * self.lin(x)[row]
    return torch.zeros_like(x).index_add_(0, col, messages)


@written(graph, GRAPH, score=linear(16, 1))
def gat(self, x, edges):
    source, target = edges[0], edges[1]
    scores = F.leaky_relu(self.score(torch.cat([x[source], x[target]], -1)), 0.2).squeeze(-1)
    most = scores.new_zeros(x.size(0)).scatter_reduce(0, target, scores, "amax", include_self=False)
    shares = (scores - most[target]).exp()
    shares = shares / shares.new_zeros(x.size(0)).index_add(0, target, shares)[target]
    return x.new_zeros(x.shape).index_put_((target,), shares[:, None] * x[source], accumulate=True)


@written(graph, GRAPH, lin=linear())
def graph_sage(self, x, edges):
    counts = torch.bincount(edges[1], minlength=x.size(0)).clamp(min=1)
    total = torch.zeros_like(x).index_add(0, edges[1], x[edges[0]])
    return F.normalize(self.lin(total / counts[:, None]), dim=-1)


@written(graph, GRAPH, lin=linear())
def sparse_gcn(self, x, edges):
    size = x.size(0)
    adjacency = torch.sparse_coo_tensor(edges, torch.ones(edges.size(1)), (size, size))
    return torch.sparse.mm(adjacency, self.lin(x))


@written(series, SERIES, lin=linear(16))
def edge_conv(self, x):
    nearest = torch.cdist(x, x).topk(3, largest=False).indices
    others = x[torch.arange(x.size(0))[:, None, None], nearest]
    return self.lin(torch.cat([others - x[:, :, None], others], -1)).max(dim=2)[0]


@written(images, IMAGES, conv=conv(3, 6))
def yolo_head(self, x):
    y = self.conv(x).permute(0, 2, 3, 1).contiguous().sigmoid_()
    ys, xs = torch.meshgrid(torch.arange(x.shape[2]), torch.arange(x.shape[3]), indexing="ij")
    y[..., 0:2] = (y[..., 0:2] * 2 - 0.5 + torch.stack((xs, ys), 2)) * 8
    y[..., 2:4] **= 2
    return y.view(x.size(0), -1, 6)


@dataclass
class Posterior:
    mean: torch.Tensor
    sample: torch.Tensor
    extras: dict


@written(rows, lin=linear())
def distribution_vae(self, x):
    mean, raw = self.lin(x).chunk(2, -1)
    posterior = torch.distributions.Normal(mean, F.softplus(raw))
    divergence = torch.distributions.kl_divergence(posterior, torch.distributions.Normal(0.0, 1.0))
    return Posterior(mean, posterior.rsample(), {"kl": divergence.sum(-1), "name": "vae"})


@written(rows, lin=linear())
def categorical_policy(self, x):
    policy = torch.distributions.Categorical(logits=self.lin(x))
    return policy.log_prob(policy.probs.argmax(-1)), policy.entropy()


@written(rows, lin=linear())
def sampling_policy(self, x):
    policy = torch.distributions.Categorical(logits=self.lin(x))
    action = policy.sample()
    return action, policy.log_prob(action)


@written(rows, lin=linear())
def beta_policy(self, x):
    a, b = (F.softplus(self.lin(x)) + 1).chunk(2, -1)
    policy = torch.distributions.Beta(a, b)
    return policy.log_prob(x[:, :4].sigmoid()), policy.entropy()


@written(rows, lin=linear())
def gumbel(self, x):
    return F.gumbel_softmax(self.lin(x), tau=0.5, hard=True)


@written(series, SERIES, codes=table)
def vq_vae(self, x):
    flat, codes = x.reshape(-1, 8), self.codes.weight
    distances = flat.pow(2).sum(1, keepdim=True) + (codes**2).sum(1) - 2 * flat @ codes.t()
    chosen = torch.zeros(flat.shape[0], 20).scatter_(1, distances.argmin(1).unsqueeze(1), 1)
    near = (chosen @ codes).view_as(x)
    return x + (near - x).detach(), F.mse_loss(near.detach(), x)


@written(
    series, SERIES, gate=linear(8, 3), experts=lambda: nn.ModuleList(linear()() for _ in "abc")
)
def looped_experts(self, x):
    flat = x.view(-1, 8)
    shares, chosen = self.gate(flat).softmax(-1).topk(2)
    out = torch.zeros_like(flat)
    for number, expert in enumerate(self.experts):
        token, rank = torch.where(chosen == number)
        out[token] += shares[token, rank, None] * expert(flat[token])
    return out.view_as(x)


@written(
    series, SERIES, gate=linear(8, 3), experts=lambda: nn.ModuleList(linear()() for _ in "abc")
)
def masked_experts(self, x):
    chosen, out = self.gate(x).argmax(-1), torch.zeros_like(x)
    for number, expert in enumerate(self.experts):
        mask = chosen == number
        if mask.any():
            out[mask] = expert(x[mask])
    return out


@written(series, SERIES, turns=lambda: torch.polar(torch.ones(20, 4), torch.randn(20, 4)))
def complex_rope(self, x):
    pairs = torch.view_as_complex(x.float().reshape(*x.shape[:-1], -1, 2))
    return torch.view_as_real(pairs * self.turns[: x.shape[1]]).flatten(2).type_as(x)


@written(images, IMAGES, modes=lambda: nn.Parameter(torch.randn(3, 4, 2, 2, dtype=torch.cfloat)))
def fourier_operator(self, x):
    spectrum = torch.fft.rfft2(x)
    out = torch.zeros(x.size(0), 4, x.size(2), x.size(3) // 2 + 1, dtype=torch.cfloat)
    out[:, :, :2, :2] = torch.einsum("bixy,ioxy->boxy", spectrum[:, :, :2, :2], self.modes)
    return torch.fft.irfft2(out, s=x.shape[-2:])


@written(
    lambda b, n: {"x": torch.randn(b, 64 + 16 * n)},
    "x[B, T]",
    gain=weight(9, 1),
    window=lambda: torch.hann_window(16),
)
def spectral_mask(self, x):
    spectrum = torch.stft(x, 16, 4, window=self.window, return_complex=True)
    return torch.istft(spectrum * self.gain.sigmoid(), 16, 4, window=self.window)


@written(images, IMAGES, locate=linear(3, 6))
def spatial_transformer(self, x):
    grid = F.affine_grid(self.locate(x.mean((2, 3))).view(-1, 2, 3), x.size(), align_corners=False)
    return F.grid_sample(x, grid, align_corners=False)


@written(images, IMAGES, kernel=weight(1, 4, 3, 3, 3), style=linear(3, 3))
def modulated_conv(self, x):
    batch, _, height, width = x.shape
    kernel = self.kernel * self.style(x.mean((2, 3))).view(batch, 1, 3, 1, 1)
    kernel = kernel * torch.rsqrt(kernel.pow(2).sum([2, 3, 4], keepdim=True) + 1e-8)
    out = F.conv2d(x.view(1, -1, height, width), kernel.view(-1, 3, 3, 3), padding=1, groups=batch)
    return out.view(batch, 4, height, width)


@written(images, IMAGES, conv=conv())
def antialiased(self, x):
    return self.conv(F.interpolate(x, size=(7, 9), mode="bicubic", antialias=True))


@written(images, IMAGES, conv=conv())
def corner_pool(self, x):
    x = self.conv(x)
    return x.cummax(2)[0] + x.flip(3).cummin(3).values.flip(3)


@written(series, SERIES, lin=linear())
def robust_scaling(self, x):
    spread = x.quantile(0.75, 1, keepdim=True) - x.quantile(0.25, 1, keepdim=True)
    return self.lin((x - x.median(1, keepdim=True).values) / spread)


@written(series, SERIES)
def strided_frames(self, x):
    batch, length, width = x.shape
    return (x * 2).as_strided((batch, length - 2, 3, width), (length * width, width, width, 1))


@written(ids, IDS, embed=table)
def hashed_bits(self, x):
    bits = (x[..., None] >> torch.arange(8)) & 1
    return self.embed(((x * 31) ^ (x << 2)) % 20) + bits


@written(rows, mix=weight(8, 8))
def invertible_mix(self, x):
    return x @ self.mix, torch.slogdet(self.mix)[1], x @ torch.inverse(self.mix)


@written(ids, IDS, embed=table, moves=weight(8, 8))
def linear_recurrence(self, x):
    gates = F.logsigmoid(self.embed(x)).cumsum(1)
    return (gates + torch.logcumsumexp(self.embed(x) @ self.moves - gates, 1)).exp()


@written(ids, IDS, bag=lambda: nn.EmbeddingBag(20, 8), embed=table)
def dlrm(self, x):
    fields = torch.cat([self.bag(x)[:, None], self.embed(x[:, :3])], 1)
    first, second = torch.triu_indices(4, 4, 1)
    return torch.bmm(fields, fields.transpose(1, 2))[:, first, second]


@written(rows, centres=weight(5, 8))
def arc_face(self, x):
    cosine = F.linear(F.normalize(x), F.normalize(self.centres)).clamp(-1 + 1e-7, 1 - 1e-7)
    pairs = (x @ x.T).masked_fill(torch.eye(len(x), dtype=torch.bool), -9e3)
    return torch.cos(cosine.acos() + 0.5), F.cross_entropy(pairs, torch.arange(len(x)))


@written(series, SERIES, lin=linear())
def checkpointed(self, x):
    places = torch.zeros(x.size(1), 8)
    angles = torch.arange(x.size(1))[:, None] * torch.exp(torch.linspace(0, -9, 4))
    places[:, 0::2], places[:, 1::2] = angles.sin(), angles.cos()
    return checkpoint(self.lin, x + places, use_reentrant=False)


@written(rows, net=lambda: nn.Sequential(nn.Linear(8, 4), nn.Tanh(), nn.Linear(4, 1)))
def autocast(self, x):
    with torch.autocast("cpu", torch.bfloat16):
        return self.net(x).float()


def hooked():
    net = nn.Sequential(nn.Linear(8, 6), nn.ReLU(inplace=True), nn.Linear(6, 2))
    net[0].register_forward_hook(lambda _, args, out: out * 2 + args[0][:, :6])
    net[2].register_forward_pre_hook(lambda _, args: args[0].flip(1))
    return net


class Symmetric(nn.Module):
    def forward(self, matrix):
        return matrix.triu() + matrix.triu(1).transpose(-1, -2)


def convs(wrap):
    return lambda: nn.Sequential(
        wrap(conv()()), nn.LeakyReLU(0.2), wrap(nn.ConvTranspose2d(4, 2, 2))
    )


def in_dtype(dtype):
    layers = lambda: nn.TransformerEncoderLayer(8, 2, 12, batch_first=True).to(dtype)  # noqa: E731
    layer(str(dtype), layers, lambda b, n: {"x": series(b, n)["x"].to(dtype)}, SERIES)


layer("hooks", hooked, rows)
layer("weight_norm", convs(parametrizations.weight_norm), images, IMAGES)
layer("old_weight_norm", convs(nn.utils.weight_norm), images, IMAGES)
layer("spectral_norm", convs(parametrizations.spectral_norm), images, IMAGES)
layer("old_spectral_norm", convs(nn.utils.spectral_norm), images, IMAGES)
layer("pruned", convs(lambda conv: prune.l1_unstructured(conv, "weight", 0.5)), images, IMAGES)
layer("orthogonal", lambda: parametrizations.orthogonal(nn.Linear(8, 8)), rows)
layer(
    "symmetric",
    lambda: parametrize.register_parametrization(linear()(), "weight", Symmetric()),
    rows,
)
layer("data_parallel", lambda: nn.DataParallel(nn.Linear(8, 3)), rows)
for dtype in (torch.float16, torch.bfloat16, torch.float64):
    in_dtype(dtype)
