import ast
import re

import pytest
import torch
from torch import nn

import opspec


def advised_skip(message):
    found = re.search(r"skip=(\[.*\])", message)
    return ast.literal_eval(found[1]) if found else []


def test_advice_names_what_is_lost_and_nothing_that_is_stored(classifier, fails):
    trained = {k: v + 1 for k, v in classifier.state_dict().items() if "num_batches" not in k}
    for key, tensor in trained.items():
        absent = {k: v for k, v in trained.items() if k != key}
        resized = trained | {key: torch.cat([tensor, tensor])}
        for stored in (absent, resized):
            assert advised_skip(fails("E_WEIGHTS", opspec.load_weights, classifier, stored)) == [
                key
            ]


@pytest.mark.parametrize(
    "change",
    [
        lambda stored: stored.update({"head.kernel": stored.pop("head.weight")}),
        lambda stored: stored.update({"head.qweight": stored.pop("head.weight")[:1].int()}),
        lambda stored: stored.update({"head.weight": stored["head.weight"].T}),
        lambda stored: stored.update({"head.weight": stored["head.weight"][:, :2].byte()}),
        lambda stored: stored.update({"head.weight_v": stored.pop("head.weight")}),
        lambda stored: stored.update(
            {"head.parametrizations.weight.original": stored.pop("head.weight")}
        ),
        lambda stored: stored.update({"head.lora_A.weight": torch.ones(1, 4)}),
    ],
)
def test_a_weight_stored_in_another_form_is_neither_dropped_nor_paired(change, classifier, fails):
    stored = classifier.state_dict()
    change(stored)
    message = fails("E_WEIGHTS", opspec.load_weights, classifier, stored)
    assert advised_skip(message) == [] and "may be the stored" not in message


def test_weights_that_could_be_each_other_are_not_paired(fails):
    model = nn.ModuleDict({"q_proj": nn.Linear(2, 2), "k_proj": nn.Linear(2, 2)})
    stored = nn.ModuleDict({"key": nn.Linear(2, 2), "query": nn.Linear(2, 2)}).state_dict()
    message = fails("E_WEIGHTS", opspec.load_weights, model, stored)
    assert "may be the stored" not in message and "keymap=" in message


def test_a_network_of_another_size_is_not_told_to_skip_itself(language_model, fails):
    stored = {key: torch.cat([v, v]) for key, v in language_model.state_dict().items()}
    message = fails("E_WEIGHTS", opspec.load_weights, language_model, stored)
    assert advised_skip(message) == [] and "sizes" in message


def test_a_prefix_on_every_key_is_named(classifier, fails):
    trained = classifier.plan.build(seed=1).state_dict()
    stored = {"state_dict": {f"net.{key}": tensor for key, tensor in trained.items()}}
    stored["callbacks"] = {"best": {"score": torch.tensor(0.5)}}
    message = fails("E_WEIGHTS", opspec.load_weights, classifier, stored)
    opspec.load_weights(classifier, stored, ast.literal_eval(re.search(r"\{.*\}", message)[0]))
    torch.testing.assert_close(classifier.state_dict(), trained, rtol=0, atol=0)
