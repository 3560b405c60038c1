import re

from calls import adapter


@adapter("avg_pool", "max_pool", "adaptive_avg_pool", "adaptive_max_pool")
@adapter("lp_pool", "max_unpool", "fractional_max_pool")
def axes_in_the_name(call):
    """One op serves 1, 2 and 3 axes, so a size for each says how many torch's name has."""
    axes = int(re.search(r"(\d)d", call.name)[1])
    name = "output_size" if "adaptive" in call.op.name else "kernel_size"
    if isinstance(call.get(name), int):
        call.args[name] = [call.get(name)] * axes
    call.need(len(call.get(name)) == axes, "the sizes say how many axes it pools")
    if call.input.ndim == axes + 1:
        call.args["batched"] = False
    for name in ("stride", "padding"):
        if isinstance(sizes := call.get(name), list | tuple) and len(sizes) == 1:
            call.args[name] = sizes[0]
    if call.get("stride") in ([], ()):
        call.drop("stride")
    if call.get("stride") == 0:
        call.extension = "`stride=0` for the default"
    if call.get("dilation") in ((1,) * axes, [1] * axes):
        call.args["dilation"] = 1


@adapter("adaptive_avg_pool", "adaptive_max_pool")
def kept_sizes(call):
    """Torch's None keeps a size, and a network's infers it."""
    sizes = call.get("output_size")
    kept = call.input.shape[-len(sizes) :]
    if None in sizes:
        call.args["output_size"] = [b if a is None else a for a, b in zip(sizes, kept, strict=True)]


@adapter("max_unpool")
def whole_shape_as_size(call):
    """Torch takes the batch and the channels too, and ignores them."""
    axes, sizes = len(call.get("kernel_size")), call.get("output_size")
    if sizes is not None and len(sizes) == axes + 2:
        call.args["output_size"] = sizes[2:]


@adapter("fractional_max_pool")
def draws(call):
    call.weights.pop("_random_samples", None)  # the layer's buffer is the op's input
    call.rename(_random_samples="random_samples")


@adapter("upsample")
def interpolation(call):
    if isinstance(factor := call.get("scale_factor"), float) and not factor.is_integer():
        call.rename(scale_factor="ratio")
    if call.name == "nn.UpsamplingBilinear2d":
        call.args |= {"mode": "bilinear", "align_corners": True}
