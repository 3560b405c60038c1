import torch
from calls import adapter
from torch.utils._pytree import tree_leaves


@adapter("cast")
def casting(call):
    """`to` takes a dtype, a device or a tensor with both, in many orders."""
    x, *others = call.args.values()
    if call.name != "Tensor.to":
        others = [getattr(torch, call.name.removeprefix("Tensor."))]
    dtypes = [getattr(other, "dtype", other) for other in (*tree_leaves(others), x)]
    call.args = {"input": x, "dtype": next(d for d in dtypes if isinstance(d, torch.dtype))}


@adapter("constant")
def filled(call):
    size = call.take("size")
    call.need(size[:1] == call.input.shape[:1] != (), "the first size is the input's batch")
    call.rename(fill_value="value")
    call.args["shape"] = size[1:]


@adapter("einsum")
def spaced_equation(call):
    equation, operands = call.take("args")
    call.args["operands"] = operands
    call.args["equation"] = " ".join(equation).replace("- >", "->").replace(". . .", "...")


@adapter("einsum", "broadcast_tensors")
def two_of_a_list(call):
    tensors = call.take("operands" if "operands" in call.args else "tensors")
    if any(port.variadic for port in call.op.spec.shape.inputs):
        call.args["tensors"] = tensors
    else:
        call.args |= dict(zip("abcdefgh", tensors, strict=False))


@adapter("masked_fill")
def number_in_a_tensor(call):
    value = call.get("value")
    if isinstance(value, torch.Tensor) and value.ndim == 0:
        call.args["value"] = value.item()
