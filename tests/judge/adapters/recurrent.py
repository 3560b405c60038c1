import torch
from calls import adapter

# The layers take `*args`, so their signatures do not have these.
ORDER = ("input_size", "hidden_size", "num_layers")
DEFAULTS = {"batch_first": False, "proj_size": 0}


@adapter("rnn", "gru", "lstm")
def recurrent_layers(call):
    call.args |= dict(zip(ORDER, call.take("args", ()), strict=False))
    call.defaults |= DEFAULTS
    call.rename(input_size="in_features", hidden_size="hidden", num_layers="layers")
    call.need(isinstance(call.input, torch.Tensor), "a network has no packed sequences")
    is_time_first = not call.take("batch_first") and call.input.ndim == 3

    def batch_first(tensor):
        return tensor.transpose(0, 1) if is_time_first else tensor

    call.args["input"] = batch_first(call.input)
    call.results = lambda result: batch_first(result[0])
