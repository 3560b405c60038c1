"""Runs the manual's recipe under torchrun, with two CPU processes on loopback."""

import os
import re
import socket
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from torch.testing import assert_close

import opspec

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("error:every weight is saved")]
PAGE = (Path(__file__).parents[2] / "docs" / "scaling.md").read_text(encoding="utf-8")
RECIPE = re.search(r'title="train.py"\n(.*?)```', PAGE, re.S)[1]
FROM_CHECKPOINT = RECIPE.replace(
    "model.reset_parameters(seed=0)", "opspec.load_weights(model, plan.build(seed=0).state_dict())"
).replace("model.checkpoint_blocks()", "")


def train(folder, mode, script=RECIPE, gpu=""):
    """The losses, and the outputs of the model that was saved."""
    (folder / "train.py").write_text(script, encoding="utf-8")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    torchrun = (
        f"-m torch.distributed.run --nproc-per-node {1 if gpu else 2} "
        f"--master-addr 127.0.0.1 --master-port {port}"
    )
    loopback = "lo0" if sys.platform == "darwin" else "lo"
    sockets = {"GLOO_SOCKET_IFNAME": loopback, "NCCL_SOCKET_IFNAME": loopback}
    done = subprocess.run(
        [sys.executable, *torchrun.split() * (mode != "single"), "train.py", mode],
        cwd=folder,
        env=os.environ | sockets | {"CUDA_VISIBLE_DEVICES": gpu},
        capture_output=True,
        text=True,
        timeout=500,
    )
    assert done.returncode == 0, done.stderr
    model = opspec.load(folder / f"{mode}.safetensors")
    assert model["head"].weight is model["tokens"].weight
    losses = [float(loss) for loss in re.findall(r"loss (\S+)", done.stdout)]
    return losses, model(torch.arange(16)[None])


@pytest.fixture(scope="module")
def single(tmp_path_factory):
    losses, outputs = train(tmp_path_factory.mktemp("single"), "single")
    assert len(losses) == 5 and losses[-1] < 0.9 * losses[0]
    return losses, outputs


@pytest.mark.parametrize(
    ("mode", "script"),
    [("ddp", RECIPE), ("fsdp", RECIPE), ("fsdp", FROM_CHECKPOINT)],
    ids=["ddp", "fsdp", "fsdp from a checkpoint"],
)
def test_two_processes_give_the_losses_of_one(mode, script, single, tmp_path):
    losses, outputs = train(tmp_path, mode, script)
    assert losses == pytest.approx(single[0], rel=1e-4)
    assert_close(outputs, single[1], rtol=0, atol=1e-2)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
@pytest.mark.parametrize("mode", ["ddp", "fsdp"])
def test_one_gpu_gives_the_losses_of_the_cpu(mode, single, tmp_path):
    losses, outputs = train(tmp_path, mode, gpu="0")
    assert losses == pytest.approx(single[0], rel=1e-4)
    assert_close(outputs, single[1], rtol=0, atol=1e-2)
