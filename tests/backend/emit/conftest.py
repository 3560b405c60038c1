import copy
import itertools
import json
import subprocess
import sys
import traceback
from pathlib import Path

import pytest
import torch

import opspec
from opspec.backend.model.samples import sample_inputs
from opspec.backend.onnx.check_sizes import refused_shapes, sizes_to_check

STRICT = ["--line-length", "100", "--select", "E,F,W,I,B,UP,SIM,C4,RUF"]


def record_of(plan):
    """What the built model starts with, gives at several sizes in both modes, and refuses."""
    model = plan.build(seed=0)
    record = {"first": copy.deepcopy(model.state_dict()), "runs": []}
    record["trainable"] = {key: p.requires_grad for key, p in model.named_parameters()}
    generator = torch.Generator().manual_seed(1)
    with torch.no_grad():
        for parameter in model.parameters():
            parameter.add_(0.05 * torch.randn(parameter.shape, generator=generator))
    record["weights"] = copy.deepcopy(model.state_dict())
    first, *others = [sample_inputs(plan, sizes) for sizes in sizes_to_check(plan)[:3]]
    for inputs in others:  # an example may count its labels from 1
        for tensor in inputs.values():
            if tensor.dtype is torch.int64 and tensor.any():
                tensor[tensor == 0] = tensor.max()
    for inputs, training in [(first, False), (first, True), *[(own, False) for own in others]]:
        torch.manual_seed(1)
        record["runs"].append((inputs, training, model.train(training)(**inputs)))
    record["last"] = model.state_dict()
    record["refused"] = [
        [old.new_zeros(shape) for old, shape in zip(first.values(), shapes, strict=True)]
        for shapes in itertools.islice(refused_shapes(plan), 6)
    ]
    return record


def complaints(folder, *options):
    command = [sys.executable, "-m", "ruff", "check", "--isolated", "--no-cache", *options]
    done = subprocess.run(
        [*command, "--target-version", "py311", "--output-format", "json", folder],
        capture_output=True,
        check=False,
    )
    for entry in json.loads(done.stdout):
        place = f"line {entry['location']['row']}"
        yield Path(entry["filename"]).name, f"{entry['code']}, {place}: {entry['message']}"


@pytest.fixture(scope="session")
def exported(tmp_path_factory):
    """Exports plans, runs them in one process without opspec, and lints them.

    For each name it gives the outcome, ruff's complaints, and the file's text.
    """

    def run(makers):
        folder, results = tmp_path_factory.mktemp("exported"), {}
        files = {name: folder / f"net{number}.py" for number, name in enumerate(makers)}
        for name, file in files.items():
            try:
                plan = makers[name]()
                torch.save(record_of(plan), file.with_suffix(".pt"))
                opspec.export_python(plan, file)
            except Exception:
                results[name] = traceback.format_exc(), [], ""
        script = Path(__file__).with_name("alone.py")
        done = subprocess.run([sys.executable, script, folder], capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        outcomes = json.loads(done.stdout)
        found = [*complaints(folder), *complaints(folder, *STRICT)]
        for name in files.keys() - results.keys():
            file = files[name]
            own = [text for where, text in found if where == file.name]
            results[name] = outcomes[file.name], own, file.read_text(encoding="utf-8")
        return results

    return run


@pytest.fixture
def source_of(tmp_path):
    def export(network, **options):
        opspec.export_python(opspec.resolve(network, **options), tmp_path / "net.py")
        return (tmp_path / "net.py").read_text(encoding="utf-8")

    return export
