"""What generated cases cannot see of the norms: their state across calls."""

import pytest
import torch
from torch import nn
from torch.testing import assert_close

import opspec


def test_frozen_batch_norm_acts_as_in_eval_mode_and_keeps_its_statistics():
    torch.manual_seed(0)
    trained, x = nn.BatchNorm2d(3), torch.randn(2, 3, 4, 5)
    trained(3 * x + 1)
    model = opspec.network("x[B, 3, H, W] -> out\nbatch_norm(frozen=True, name='norm')")
    model["norm"].load_state_dict(trained.state_dict())
    model = nn.SyncBatchNorm.convert_sync_batchnorm(model).train()
    assert_close(model(x), trained.eval()(x))
    assert_close(model["norm"].state_dict(), trained.state_dict())


@pytest.mark.parametrize(
    ("call", "layer"),
    [
        ("batch_norm(momentum=None", nn.BatchNorm1d(3, momentum=None)),
        (
            "instance_norm(track_running_stats=True, momentum=0.3",
            nn.InstanceNorm1d(3, momentum=0.3, track_running_stats=True),
        ),
    ],
)
def test_running_statistics_move_as_torchs_do(call, layer):
    model = opspec.network(f"x[B, 3, T] -> out\n{call}, name='norm')")
    for x in torch.randn(3, 2, 3, 5, generator=torch.Generator().manual_seed(0)):
        assert_close(model(x), layer(x))
    assert_close(model["norm"].state_dict(), layer.state_dict())
