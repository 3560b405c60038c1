"""Rows that build, load and run models."""

import tempfile
import time
from functools import partial
from pathlib import Path

import by_hand
import hndl
import hndl.torch
import networks
import torch
from results import ahead, line, within
from safetensors.torch import load_file, save_file
from timing import medians, race, seconds, show_time

import opspec

# Each model's name in the zoo, its text for hndl, and its maker by hand.
MODELS = {
    "ViT-Base": ("vit_base", networks.vit(), by_hand.ViT),
    "ResNet-50": ("resnet50", networks.resnet50(), by_hand.resnet50),
    "GPT-2": ("gpt2", networks.gpt2(), by_hand.GPT2),
    "tiny MLP": (None, networks.tiny_mlp(), by_hand.tiny_mlp),
}
SQUARE = 1536


def clock():
    """The time at which all work so far is done."""
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return time.perf_counter()


def ours(name, device):
    zoo_name, network, _ = MODELS[name]
    if zoo_name is None:
        return opspec.network(network.text, **network.contract, device=device)
    return opspec.network(opspec.zoo(zoo_name), device=device)


def hndls(name, device):
    network = MODELS[name][1]
    return hndl.torch.build(hndl.resolve(network.text, **network.contract), device=device)


def example(name, batch, device):
    network = MODELS[name][1]
    shape = batch, *network.input_shape[1:]
    return (torch.randint(50257, shape) if network.input_dtype else torch.randn(shape)).to(device)


def build(device):
    """Build ViT-Base from its file."""

    def ours_at(n):
        constants = {"width": 768 + 12 * n}
        return opspec.network(opspec.zoo("vit_base"), constants=constants, device=device)

    makers = {"opspec": ours_at, "by hand": lambda n: by_hand.ViT(768 + 12 * n).to(device)}
    trials = {k: lambda n, f=f: seconds(partial(f, n), 1, clock) for k, f in makers.items()}
    found = medians(trials, 15)
    within("Build ViT-Base", found["opspec"], "by hand", found["by hand"], 1.1)


@torch.no_grad()
def load(device):
    """Load a saved ViT-Base and run it once."""
    x = example("ViT-Base", 1, device)
    with tempfile.TemporaryDirectory() as folder:
        saved, weights = Path(folder, "model.safetensors"), Path(folder, "weights.safetensors")
        opspec.save(ours("ViT-Base", device), saved)
        save_file(by_hand.ViT().state_dict(), weights)

        def manually():
            model = by_hand.ViT()
            model.load_state_dict(load_file(weights))
            model.to(device).eval()(x)

        calls = {"opspec": lambda: opspec.load(saved, device=device).eval()(x), "by hand": manually}
        found = race(calls, 1, 15, clock)
    ahead("Load ViT-Base and run it once", found["opspec"], "by hand", found["by hand"], 2)


def eager(device):
    """A forward pass and a training step, on a batch of one."""
    for name, (zoo_name, network, maker) in MODELS.items():
        models = {"opspec": ours(name, device), "hndl": hndls(name, device)}
        models["by hand"] = maker().to(device)
        pairs = {"hndl": ("opspec", 1), "by hand": ("opspec", 1.03 if zoo_name else 1.1)}
        if name == "GPT-2":  # hndl cannot tie the head, so it meets a model from its own text
            models["untied"] = opspec.network(network.text, **network.contract, device=device)
            pairs["hndl"] = "untied", 1
        sizes = {k: sum(p.numel() for p in model.parameters()) for k, model in models.items()}
        if any(sizes[peer] != sizes[own] for peer, (own, _) in pairs.items()):
            raise RuntimeError(f"the models of {name} differ in size: {sizes}")
        x = example(name, 1, device)
        with torch.no_grad():
            forward = race({k: partial(m.eval(), x) for k, m in models.items()}, 6, 31, clock)
        step = race({k: training_step(m.train(), x) for k, m in models.items()}, 10, 15, clock)
        for work, found in ((f"{name}, forward", forward), (f"{name}, training step", step)):
            for peer, (own, most) in pairs.items():
                within(work, found[own], peer, found[peer], most)


def training_step(model, x):
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-4)

    def step():
        optimizer.zero_grad()
        model(x).square().mean().backward()
        optimizer.step()

    return step


@torch.no_grad()
def frozen(name, device):
    model, peer = ours(name, device).eval(), hndls(name, device).eval()
    session = onnx_session(model, example(name, 2, device)) if device == "cpu" else None
    network = MODELS[name][1]
    macs = opspec.resolve(network.text, **network.contract).macs
    floor = "its multiply-adds at the peak rate"
    for batch in (1, 8):
        x, start = example(name, batch, device), clock()
        fast = opspec.freeze(model, x)
        took = clock() - start
        calls = {"opspec": partial(fast, x), "hndl eager": partial(peer, x)}
        if session:
            feed = {session.get_inputs()[0].name: x.numpy()}
            calls["onnxruntime"] = partial(session.run, None, feed)
        if session and macs > SQUARE**3:
            calls[floor] = large_product()
        found, work = race(calls, 5, 5, clock), f"Frozen {name}, batch {batch}"
        ahead(work, found["opspec"], "hndl eager", found["hndl eager"])
        if session:
            within(work, found["opspec"], "onnxruntime", found["onnxruntime"], 1)
        if floor in found:
            at_best = found[floor] * batch * macs / SQUARE**3
            within(work, found["opspec"], floor, at_best, 1.1)
        line(f"{work}: time to freeze", show_time(took))


def large_product():
    """A square matrix product on its fastest kernel, which runs at nearly the peak rate."""
    x = torch.randn(SQUARE, SQUARE)
    return partial(opspec.freeze(torch.nn.Linear(SQUARE, SQUARE, False), x), x)


def onnx_session(model, x):
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    # Its threads would otherwise spin on after a run, while the next contender is timed.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    with tempfile.TemporaryDirectory() as folder:
        opspec.export_onnx(model, Path(folder, "model.onnx"), x)
        return onnxruntime.InferenceSession(Path(folder, "model.onnx"), options)
