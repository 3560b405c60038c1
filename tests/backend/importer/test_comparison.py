"""Wrong imports that a lazy example would hide, and what is spared on a large module."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext

import pytest
import torch
from torch import nn
from torch.nn import functional as F
from torch.testing import assert_close

import opspec
from opspec.backend.importer.capture import exporting
from opspec.backend.importer.capture.borrowing import borrowed
from opspec.backend.importer.capture.examples import example_of
from opspec.backend.importer.capture.survey import Survey
from opspec.backend.importer.check import short_inputs

pytestmark = pytest.mark.slow

FORGETS_THE_MASK = """
version = 1
category = "mine"
summary = "Stands for a module that it is not."
shape = "x[...], mask[...]:bool -> out[...]"
torch.forward = "x.clone()"
stands_for.modules.Masked = "op(x, mask)"
"""


class Masked(nn.Module):
    def __init__(self, hides):
        super().__init__()
        self.hides = hides

    def forward(self, x, mask):
        return x.masked_fill(mask == self.hides, 0)


@pytest.mark.parametrize("hides", [True, False])
@pytest.mark.parametrize("shape", [None, "x[2, 5], mask[2, 5]"])
def test_a_mask_that_hides_nothing_in_the_example_is_varied(tmp_path, hides, shape):
    (tmp_path / "forgets.toml").write_text(FORGETS_THE_MASK)
    inputs = torch.randn(2, 5), torch.full((2, 5), not hides)
    with pytest.raises(opspec.Error, match="does not compute what the module does"):
        opspec.from_torch(Masked(hides), *inputs, shape=shape, registry=opspec.Registry(tmp_path))


def test_a_gain_of_zero_does_not_hide_what_training_does():
    class Gated(nn.Module):
        def __init__(self):
            super().__init__()
            self.gain = nn.Parameter(torch.zeros(3))

        def forward(self, x):
            return x + self.gain * (x.sin() if self.training else x.cos())

    with pytest.raises(opspec.Error, match="cannot say some of what Gated does in training"):
        opspec.from_torch(Gated(), torch.randn(2, 3))


def test_an_example_that_gives_only_nan_is_warned_of():
    with pytest.warns(UserWarning, match="gives only NaN"):
        opspec.from_torch(nn.Tanh(), torch.full((2, 3), torch.nan))


class Reader(nn.Module):
    """It notes the inputs that it really runs on, and has other dropout past `limit` tokens."""

    def __init__(self, runs, limit=1000):
        super().__init__()
        self.table, self.limit, self.note = nn.Embedding(9, 4), limit, runs.append

    def forward(self, ids):
        if not torch.compiler.is_exporting():
            self.note((self.training, *ids.shape))
        x = self.table(ids)
        return (
            x * 2
            if self.training and ids.shape[1] > self.limit
            else F.dropout(x, 0.3, self.training)
        )


@pytest.fixture
def all_are_large(monkeypatch):
    monkeypatch.setattr(short_inputs, "_LARGE", 0)


@pytest.mark.usefixtures("all_are_large")
def test_a_large_module_runs_once_on_the_whole_example_and_still_trains():
    runs, ids = [], torch.randint(9, (4, 40))
    module = Reader(runs).eval()
    model = opspec.from_torch(module, ids, shape="ids[B, T]")
    assert [run for run in runs if run[1:] == (4, 40)] == [(False, 4, 40)]
    results = []
    for each in (model, module):
        torch.manual_seed(0)
        results.append(each.train()(ids))
    assert_close(*results)


@pytest.mark.usefixtures("all_are_large")
def test_shorter_inputs_do_not_stand_in_where_the_module_chooses_by_length():
    with pytest.raises(opspec.Error, match="cannot say some of what Reader does in training"):
        opspec.from_torch(Reader([], limit=20), torch.randint(9, (4, 40)), shape="ids[B, T]")


def test_repeated_calls_are_captured_as_torch_would(monkeypatch):
    class Writer(nn.Module):
        def forward(self, x):
            y = x.exp()
            y.transpose(0, 1)[..., 1:3].mul_(2)
            return y.contiguous() + x.to(x.dtype)

    layer = nn.TransformerEncoderLayer(8, 2, 12, dropout=0.0, batch_first=True)
    module = nn.Sequential(Writer(), layer, Writer(), layer)
    example = example_of(module, [torch.randn(3, 5, 8)], {}, "x[B, T, 8]")

    def calls():
        with borrowed(module) as loan:
            graph = exporting.exported(loan, example, example.sizes, [Survey()]).graph
        values = [(n.target, n.meta.get("val")) for n in graph.nodes]
        tensors = [(call, t) for call, t in values if isinstance(t, torch.Tensor)]
        memory = [t.untyped_storage()._cdata for _, t in tensors]
        return [
            str((call, t.dtype, t.shape, t.stride(), t.storage_offset(), memory.index(own)))
            for (call, t), own in zip(tensors, memory, strict=True)
        ]

    spared = calls()
    monkeypatch.setattr(exporting, "repeats_spared", nullcontext)
    assert spared == calls()


def test_imports_in_several_threads_all_hold_and_leave_torch_as_it_was():
    call, x = torch._ops.OpOverload.__call__, torch.randn(2, 4)
    modules = [nn.Sequential(*[nn.Linear(4, 4) for _ in range(6)]) for _ in range(4)]
    with ThreadPoolExecutor(len(modules)) as pool:
        models = list(pool.map(lambda module: opspec.from_torch(module, x), modules))
    assert torch._ops.OpOverload.__call__ is call
    for model, module in zip(models, modules, strict=True):
        torch.testing.assert_close(model(x), module(x))
        assert model.plan.sizes == ("B",)
