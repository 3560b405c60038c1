import math

import torch
from calls import adapter


@adapter("full")
def sizes_and_value(call):
    call.rename(size="shape", fill_value="value")
    call.args.setdefault("value", int(call.name == "torch.ones"))


@adapter("multinomial")
def several_leading_axes(call):
    if call.input.ndim > 2:
        call.extension = "any number of leading axes"


@adapter("vector_norm", "masked_fill", "full_like", "full")
def infinity_as_a_word(call):
    for name, value in call.args.items():
        if isinstance(value, float) and math.isinf(value):
            call.args[name] = str(value)


@adapter("any", "all")
def always_a_mask(call):
    call.need(call.input.dtype != torch.uint8, "it gives bool, where torch keeps uint8")


@adapter("arange")
def end_alone(call):
    if "start" not in call.args:
        call.rename(end="start")


@adapter("nonzero")
def one_tensor(call):
    call.defaults["as_tuple"] = False  # torch's schema does not have it


@adapter("clamp")
def bounds_as_tensors(call):
    for number, port in (("min", "low"), ("max", "high")):
        if isinstance(call.args.get(number), torch.Tensor):
            call.rename(**{number: port})


@adapter("sort")
def positions_alone(call):
    if call.name == "torch.argsort":
        call.results = lambda indices: (call.input.gather(call.get("dim"), indices), indices)


@adapter("tensor_split")
def cuts_in_a_tensor(call):
    if "tensor_indices_or_sections" in call.args:
        call.args["sections"] = call.take("tensor_indices_or_sections").tolist()
