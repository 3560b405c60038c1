import re

from calls import adapter


@adapter("avg_pool", "max_pool", "adaptive_avg_pool", "adaptive_max_pool")
def axes_in_the_name(call):
    """One op serves 1, 2 and 3 axes, so a size for each says how many torch's name has."""
    axes = int(re.search(r"(\d)d", call.name)[1])
    name = "output_size" if "adaptive" in call.op.name else "kernel_size"
    if isinstance(call.get(name), int):
        call.args[name] = [call.get(name)] * axes
    call.need(len(call.get(name)) == axes, "the sizes say how many axes it pools")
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


@adapter("upsample")
def interpolation(call):
    if not call.get("recompute_scale_factor"):
        call.drop("recompute_scale_factor")
    if call.name == "nn.UpsamplingBilinear2d":
        call.args |= {"mode": "bilinear", "align_corners": True}
