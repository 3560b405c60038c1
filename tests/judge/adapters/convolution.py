from calls import adapter


def bias_of(call, size):
    """Gives a function's `weight` and `bias` to the op."""
    call.as_weights("weight", "bias")
    bias = call.weights.get("bias")
    call.need(bias is None or bias.shape == (size,), "the op sizes its own bias")
    call.need(bias is None or bias.dtype == call.input.dtype, "weights have the plan's dtype")
    call.args["bias"] = bias is not None


@adapter("conv1d", "conv", "conv3d", "deconv1d", "deconv", "deconv3d")
def filters(call):
    if not call.is_layer:
        call.need(call.get("weight").ndim > 2, "the op shapes its own weight")
        whole, share, *kernel = call.get("weight").shape
        sizes = whole, share * call.get("groups")
        outputs, inputs = reversed(sizes) if "transpose" in call.name else sizes
        call.args |= {"in_channels": inputs, "out_channels": outputs, "kernel_size": kernel}
        bias_of(call, outputs)
    call.args["batched"] = call.input.ndim != int(call.name[-2]) + 1
    if call.get("padding") == "same":
        call.extension = '`padding="same"` with a stride'


@adapter("linear")
def matrix(call):
    if not call.is_layer:
        call.need(call.get("weight").ndim == 2, "the weight is a matrix")
        outputs, inputs = call.get("weight").shape
        call.args |= {"in_features": inputs, "out_features": outputs}
        bias_of(call, outputs)


@adapter("bilinear")
def form(call):
    if not call.is_layer:
        call.need(call.get("weight").ndim == 3, "the weight has three axes")
        names = "out_features", "in1_features", "in2_features"
        call.args |= dict(zip(names, call.get("weight").shape, strict=True))
        bias_of(call, call.args["out_features"])
