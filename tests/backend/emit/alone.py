"""Runs exported files against what their models gave, where opspec cannot be imported."""

import json
import runpy
import sys
import traceback
from pathlib import Path

import torch
from torch.testing import assert_close

sys.modules["opspec"] = None


def same(actual, expected):
    assert_close(actual, expected, rtol=0, atol=0, equal_nan=True)


def compare(file, record):
    make = runpy.run_path(str(file))["Model"]
    torch.manual_seed(0)
    model = make()
    assert list(model.state_dict()) == list(record["first"])
    same(model.state_dict(), record["first"])
    assert {k: p.requires_grad for k, p in model.named_parameters()} == record["trainable"]
    model.load_state_dict(record["weights"], strict=True)
    for inputs, training, expected in record["runs"]:
        torch.manual_seed(1)
        same(model.train(training)(**inputs), expected)
    same(model.state_dict(), record["last"])
    for inputs in record["refused"]:
        try:
            model(*inputs)
        except ValueError as caught:
            assert "must be" in str(caught) or "the model needs" in str(caught)
        else:
            raise AssertionError(f"it takes {[list(tensor.shape) for tensor in inputs]}")


def outcome(file):
    try:
        compare(file, torch.load(file.with_suffix(".pt")))
    except Exception:
        return traceback.format_exc()
    return "same"


print(json.dumps({file.name: outcome(file) for file in Path(sys.argv[1]).glob("*.py")}))
