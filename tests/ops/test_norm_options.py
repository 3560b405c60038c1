"""What generated cases cannot see of the norms: their state across calls."""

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
