"""The autoencoders and the graph network, against the same models written in torch."""

import pytest
import torch
from torch import nn
from torch.distributions import Normal, kl_divergence
from torch.nn import functional as F
from torch.testing import assert_close

import opspec


@pytest.fixture(autouse=True)
def repeatable():
    torch.manual_seed(0)


def assert_twins(name, constants, theirs, *batches):
    """Both list their weights in one order. Each output and its own gradients must agree."""
    ours = opspec.network(opspec.zoo(name), constants=constants, dtype="float64")
    with torch.no_grad():
        for own, other in zip(ours.parameters(), theirs.double().parameters(), strict=True):
            other.copy_(own.add_(0.1 * torch.randn_like(own)))

    def run(model, inputs):
        torch.manual_seed(1)
        result, weights = model(*inputs), list(model.parameters())
        losses = [out.sin().sum() for out in (result if isinstance(result, tuple) else [result])]
        return result, [
            torch.autograd.grad(loss, weights, retain_graph=True, materialize_grads=True)
            for loss in losses
            if loss.requires_grad
        ]

    for training in (True, False):
        for inputs in batches:
            assert_close(run(ours.train(training), inputs), run(theirs.train(training), inputs))


class VAE(nn.Module):
    def __init__(self):
        super().__init__()
        self.encoder, self.mu, self.log_var = nn.Linear(784, 9), nn.Linear(9, 20), nn.Linear(9, 20)
        self.decoder = nn.Sequential(nn.Linear(20, 9), nn.ReLU(), nn.Linear(9, 784))

    def forward(self, x):
        h = self.encoder(x).relu()
        mu, log_var = self.mu(h), self.log_var(h)
        code = Normal(mu, log_var.exp().sqrt())
        return self.decoder(code.rsample()), mu, log_var, kl_divergence(code, Normal(0, 1)).sum(1)


def test_vae():
    assert_twins("vae", {"width": 9}, VAE(), [torch.rand(5, 784).double()])


class Residual(nn.Sequential):
    def __init__(self):
        super().__init__(nn.ReLU(), nn.Conv2d(6, 6, 3, 1, 1), nn.ReLU(), nn.Conv2d(6, 6, 1))

    def forward(self, x):
        return x + super().forward(x)


class VQVAE(nn.Module):
    def __init__(self):
        super().__init__()
        self.encoder = nn.Sequential(
            *(nn.Conv2d(3, 6, 4, 2, 1), nn.ReLU(), nn.Conv2d(6, 6, 4, 2, 1)),
            *(Residual(), Residual(), nn.ReLU(), nn.Conv2d(6, 4, 1)),
        )
        self.codebook = nn.Embedding(50, 4)
        self.decoder = nn.Sequential(
            *(nn.Conv2d(4, 6, 3, 1, 1), Residual(), Residual(), nn.ReLU()),
            *(nn.ConvTranspose2d(6, 6, 4, 2, 1), nn.ReLU(), nn.ConvTranspose2d(6, 3, 4, 2, 1)),
        )

    def forward(self, x):
        z = self.encoder(x).permute(0, 2, 3, 1)
        tokens = torch.cdist(z, self.codebook.weight).argmin(-1)
        assert len(tokens.unique()) > 1
        codes = self.codebook(tokens)
        loss = F.mse_loss(codes, z.detach()) + 0.25 * F.mse_loss(z, codes.detach())
        return self.decoder((z + (codes - z).detach()).permute(0, 3, 1, 2)), tokens, loss


def test_vq_vae():
    batches = [[4 * torch.randn(2, 3, *size).double()] for size in [(32, 32), (8, 20)]]
    assert_twins("vq_vae", {"width": 6, "vocabulary": 50, "code_width": 4}, VQVAE(), *batches)


class GCN(nn.Module):
    def __init__(self):
        super().__init__()
        self.weights = nn.ParameterList(map(torch.empty, [(16,), (16, 1433), (7,), (7, 16)]))

    def forward(self, x, edges):
        first_bias, first, last_bias, last = self.weights
        adjacency = torch.eye(len(x), dtype=x.dtype)
        adjacency[edges[1], edges[0]] = 1
        roots = adjacency.sum(1).rsqrt().diag()
        mixing = roots @ adjacency @ roots
        h = F.linear(mixing @ F.dropout(x, 0.5, self.training), first, first_bias).relu()
        return F.linear(mixing @ F.dropout(h, 0.5, self.training), last, last_bias)


def test_gcn():
    links = [torch.rand(nodes, nodes) < 0.15 for nodes in (6, 21)]
    graphs = [[torch.rand(len(a), 1433).double(), (a | a.T).nonzero().T] for a in links]
    assert_twins("gcn", {}, GCN(), *graphs)
