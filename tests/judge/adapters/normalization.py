import torch
from calls import adapter


def gain_and_offset(call, size):
    """Gives a function's `weight` and `bias` to the op. One that is left out changes nothing."""
    weight, bias = call.take("weight"), call.take("bias")
    call.args["affine"] = weight is not None or bias is not None
    for tensor in (weight, bias):
        call.need(tensor is None or tensor.shape == size, "the op sizes its own weights")
    if call.args["affine"]:
        call.weights["weight"] = torch.ones(size) if weight is None else weight
    if call.args["affine"] and call.op.name != "rms_norm":
        call.weights["bias"] = torch.zeros(size) if bias is None else bias


@adapter("batch_norm", "instance_norm", "group_norm")
def channel_norms(call):
    if not call.is_layer:
        gain_and_offset(call, call.input.shape[1:2])
    elif call.op.name != "group_norm":
        axes = int(call.name[-2])
        ranks = {axes + 2, 2} if call.name == "nn.BatchNorm1d" else {axes + 2}
        call.need(call.input.ndim in ranks, "the input has no batch axis")


@adapter("batch_norm", "instance_norm")
def running_statistics(call):
    if not call.is_layer:
        call.training = call.take("use_input_stats", call.training)
        call.as_weights("running_mean", "running_var")
        call.defaults["track_running_stats"] = False
        call.args["track_running_stats"] = "running_mean" in call.weights
        if "running_mean" in call.weights:
            call.weights["num_batches_tracked"] = torch.tensor(0)


@adapter("layer_norm", "rms_norm")
def last_axes(call):
    shape = call.take("normalized_shape")
    shape = (shape,) if isinstance(shape, int) else tuple(shape)
    call.rename(elementwise_affine="affine")
    if not call.is_layer:
        gain_and_offset(call, shape)
    if call.get("eps") is None:
        call.args["eps"] = torch.finfo(call.input.dtype).eps
    call.args["normalized_shape"] = shape


@adapter("l2_norm")
def unit_length(call):
    call.spell_out("dim", "eps")
