import torch
from calls import adapter

PAD_MODES = {"Reflection": "reflect", "Replication": "replicate", "Circular": "circular"}


@adapter("chunk", "split", "stack", "concat")
def first_axis(call):
    call.spell_out("dim")


@adapter("concat")
def axis_by_name(call):
    if not call.takes("dim"):
        call.rename(dim="axis")


@adapter("split")
def size_or_sizes(call):
    call.rename(split_size_or_sections="size", split_size="size", split_sizes="size")


@adapter("narrow")
def start_and_stop(call):
    start, length = torch.as_tensor(call.take("start")), call.take("length")
    call.need(start.ndim == 0 and start.dtype == torch.int64, "the start is one whole number")
    start = int(start)
    call.need(length >= 0, "a slice has no negative length")
    reaches_end = start < 0 and start + length == 0
    call.need(start >= 0 or start + length <= 0, "a slice from the end cannot pass it")
    call.args |= {"start": start, "stop": None if reaches_end else start + length}


@adapter("reshape")
def sizes_after_the_batch(call):
    call.rename(size="shape")
    shape = tuple(call.take("shape"))
    call.need(shape[:1] == call.input.shape[:1] != (), "axis 0 keeps its size")
    call.args["shape"] = shape[1:]
    if shape[0] == 0 and -1 in shape:
        call.extension = "a size is inferred from one sample, so the batch may be empty"


@adapter("flatten")
def from_axis_zero(call):
    if call.takes("start_dim"):
        call.spell_out("start_dim")
    else:
        call.need(call.take("start_dim") == 1, "it starts at axis 1")


@adapter("pad")
def padding_layers(call):
    call.rename(pad="padding")
    if call.is_layer:
        kind, _, axes = call.name.removeprefix("nn.").partition("Pad")
        call.args["mode"] = PAD_MODES.get(kind, "constant")
        call.args["padding"] = torch.nn.modules.utils._ntuple(2 * int(axes[0]))(call.get("padding"))


@adapter("sum", "mean", "amax", "amin", "vector_norm")
def no_axes_for_all(call):
    if call.get("dim") in ((), []):
        call.drop("dim")
