import torch
from calls import adapter
from torch import nn


@adapter("ctc_loss")
def lengths_as_tensors(call):
    for name in ("input_lengths", "target_lengths"):
        call.args[name] = torch.as_tensor(call.get(name))


@adapter("triplet_margin_with_distance_loss")
def named_distance(call):
    if isinstance(between := call.get("distance_function"), nn.PairwiseDistance):
        call.need((between.norm, between.eps) == (2, 1e-6), "the distance has no name")
        call.args["distance_function"] = "euclidean"


@adapter("linear_cross_entropy")
def classifier(call):
    call.weights.pop("weight", None)  # the layer's buffer is the op's input
    if options := call.take("options"):
        call.args["batch_chunk_size"] = options.batch_chunk_size
    if not call.is_layer:
        weight, bias = call.take("linear_weight"), call.take("linear_bias")
        call.need(weight.ndim >= 2, "the op sizes its own weights")
        call.need(bias is None or bias.shape == weight.shape[:-1], "the op sizes its own weights")
        classes, *others, width = weight.shape
        call.args |= {"num_classes": classes, "out_features": others, "in_features": width}
        call.args["bias"] = bias is not None
        call.weights["linear.weight"] = weight.flatten(0, -2)
        if bias is not None:
            call.weights["linear.bias"] = bias.flatten()
