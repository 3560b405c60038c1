from calls import adapter


@adapter("softmax")
def over_channels(call):
    if call.name == "nn.Softmax2d":
        call.args["dim"] = -3


@adapter("prelu")
def slopes(call):
    call.rename(init="init_slope")
    if not call.is_layer:
        weight = call.take("weight")
        call.args["num_parameters"] = weight.numel()
        call.weights["weight"] = weight.flatten()
        call.need(weight.ndim <= 1, "the slopes are a vector")


@adapter("dropout")
def rate(call):
    call.spell_out("p")
