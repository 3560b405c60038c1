"""Complex values and bags of embeddings."""

from calls import adapter


@adapter("complex")
def parts(call):
    call.rename(input="real", other="imag")


@adapter("embedding_bag")
def bags(call):
    if not call.is_layer:
        call.rename(input="weight", weight="input")  # torch's samples give the table first
        call.as_weights("weight")
        call.need(call.weights["weight"].ndim == 2, "the table is a matrix")
        call.args["num_embeddings"], call.args["embedding_dim"] = call.weights["weight"].shape
