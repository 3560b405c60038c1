"""Holds each release to what earlier ones wrote: saved files, argument names and weights' keys.

`python tests/backend/weights/test_compatibility.py` adds what is new to the fixtures. It changes an
op's record only when the op's version has been raised, and never rewrites a saved model.
"""

import json
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file, save_file
from torch.testing import assert_close

import opspec
from opspec.backend.model.samples import sample_inputs
from opspec.spec.upgrades import reaches_present

FOLDER = Path(__file__).parent / "fixtures"
SNAPSHOT = FOLDER / "ops.json"
RECORDS = json.loads(SNAPSHOT.read_text(encoding="utf-8"))
REGISTRY = opspec.Registry()
MODELS = {
    "tied_decoder": """
        ids[B, T]:int64 -> out
        embedding(7, 4, name="tokens")
        pos_embed(8, trainable=False)
        transformer_block(2, causal=True, rope=True, norm="rms_norm", ffn_kind="swiglu", hidden=4)
        linear(7, bias=False, tie={"weight": "tokens.weight"})
    """,
    "residual_convnet": """
        x[B, 2, H, W] -> out[B, 3]
        def residual(x):
            return x + conv(relu(batch_norm(x)), kernel_size=3, padding="same")
        residual()
        max_pool(2, ceil_mode=True)
        global_avg_pool()
        linear()
    """,
    "masked_encoder": """
        x[B, T, 4], mask[B, T]:bool -> states, pooled
        gru(x, 2, bidirectional=True)
        states = transformer_block(2, post_norm=True, mlp_ratio=1, mask=mask)
        pooled = mean(1)
    """,
    "zero_centered": """
        x[B, T, 4], context[B, 3, 4] -> out
        gemma = {"norm": "rms_norm", "zero_centered": True, "qk_norm": "rms_norm", "hidden": 2}
        transformer_block(x, 2, **gemma)
        decoder_block(1, **gemma, context=context)
    """,
}


def outputs_of(model, inputs):
    result = model(**inputs)
    tensors = result if isinstance(result, tuple) else [result]
    return {f"output{index}": tensor.detach().contiguous() for index, tensor in enumerate(tensors)}


def arguments_of(op):
    """Each keyword with its default, on which a stored network that leaves it out relies."""
    defaults = {
        keyword: argument.default if argument.default_from is None else str(argument.default_from)
        for name, argument in op.spec.args.items()
        for keyword in (name, *argument.aliases)
    }
    return json.loads(json.dumps(defaults))


def positional_of(op):
    return [name for name, argument in op.spec.args.items() if argument.positional]


def weights_of(text):
    state = opspec.network(text, device="meta").state_dict()
    return " ".join(sorted(f"{key}{list(t.shape)}".replace(" ", "") for key, t in state.items()))


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("saved_again", [False, True])
def test_an_old_file_gives_its_old_outputs(name, saved_again, tmp_path):
    model = opspec.load(FOLDER / f"{name}.safetensors")
    if saved_again:
        opspec.save(model, tmp_path / "again.safetensors")
        model = opspec.load(tmp_path / "again.safetensors")
    run = load_file(FOLDER / f"{name}.run.safetensors")
    inputs = {port: run.pop(port) for port in model.plan.input_shapes}
    assert_close(outputs_of(model, inputs), run, rtol=1e-4, atol=1e-5)
    planned = model.plan.build()
    assert [(k, p.requires_grad) for k, p in model.named_parameters()] == [
        (k, p.requires_grad) for k, p in planned.named_parameters()
    ]


@pytest.mark.parametrize("name", RECORDS)
def test_an_op_keeps_its_arguments_and_keys(name):
    op, record = REGISTRY[name], RECORDS[name]
    assert op.spec.version == record["version"], "record the new version: see this file's docstring"
    assert reaches_present(op.spec, 1), "add an entry to the spec's `upgrades`"
    assert positional_of(op)[: len(record["positional"])] == record["positional"]
    assert {k: v for k, v in arguments_of(op).items() if k in record["arguments"]} == record[
        "arguments"
    ]
    assert {text: weights_of(text) for text in record["weights"]} == record["weights"]


def record_ops():
    for name, op in REGISTRY.items():
        old = RECORDS.get(name, {})
        old = old if old.get("version") == op.spec.version else {}
        texts = [f"{e.shape}\n{e.network.strip()}" for e in op.spec.examples if not e.error]
        weights = {text: weights_of(text) for text in texts if op.spec.weights != {}}
        RECORDS[name] = {
            "version": op.spec.version,
            "positional": old.get("positional") or positional_of(op),
            "arguments": arguments_of(op) | old.get("arguments", {}),
            "weights": weights | old.get("weights", {}),
        }
    SNAPSHOT.write_text(json.dumps(dict(sorted(RECORDS.items())), indent=1) + "\n", "utf-8")


def record_model(name):
    torch.manual_seed(0)
    model = opspec.network(MODELS[name])
    inputs = sample_inputs(model.plan)
    model(**inputs)  # moves the running statistics off their first values
    for parameter in model.parameters():
        parameter.data.add_(0.2 * torch.randn_like(parameter))
    opspec.save(model.eval(), FOLDER / f"{name}.safetensors")
    save_file(inputs | outputs_of(model, inputs), FOLDER / f"{name}.run.safetensors")


if __name__ == "__main__":
    record_ops()
    for name in MODELS:
        if not (FOLDER / f"{name}.safetensors").exists():
            record_model(name)
