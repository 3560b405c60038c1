import torch
from calls import adapter

# The layers take `*args`, so their signatures do not have these.
ORDER = ("input_size", "hidden_size", "num_layers")
DEFAULTS = {"batch_first": False, "proj_size": 0}


def parts(state):
    return state if isinstance(state, tuple) else (state,)


@adapter("rnn", "gru", "lstm")
def recurrent_layers(call):
    call.args |= dict(zip(ORDER, call.take("args", ()), strict=False))
    call.defaults |= DEFAULTS
    call.need(isinstance(call.input, torch.Tensor), "a network has no packed sequences")
    call.args["batched"] = call.input.ndim != 2
    is_time_first = not call.take("batch_first") and call.input.ndim == 3

    def batch_first(tensor):
        return tensor.transpose(0, 1) if is_time_first else tensor

    call.args["input"] = batch_first(call.input)
    call.args |= dict(zip(("h0", "c0"), parts(call.take("hx")), strict=False), return_state=True)
    call.results = lambda result: (batch_first(result[0]), *parts(result[1]))


@adapter("rnn_cell", "gru_cell", "lstm_cell")
def cells(call):
    call.args |= dict(zip(("h", "c"), parts(call.take("hx")), strict=False))
