"""A layer that torch refuses to make comes with no input. These give it one that fits.

Adapters run in the order of their files' names, and these must be first.
"""

import torch
from calls import adapter


def give_input(call, *shape):
    call.args = {"input": torch.zeros(shape), **call.args}


@adapter("rnn", "gru", "lstm")
def sequence(call):
    call.need(isinstance(call.get("batch_first", True), bool), "no argument `batch_first`")
    if "input" not in call.args:
        if any(isinstance(size, float) and size.is_integer() for size in call.get("args")):
            call.extension = "in a network, a whole float is that number"
        give_input(call, 2, 4, max(int(call.get("args")[0]), 1))


@adapter("group_norm")
def channels(call):
    if "input" not in call.args:
        give_input(call, 2, call.get("num_channels"), 4)
