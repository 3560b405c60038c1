"""Holds one op to one of torch's samples."""

import re
from dataclasses import dataclass
from functools import partial

import torch
from calls import Call, UnwritableError, dtype_name
from samples import reseed
from torch.utils._pytree import tree_leaves

import opspec

# Of the verdicts of several ops on one sample, the first in this order counts.
KINDS = ("wrong", "accepted", "apart", "refused", "unwritable")
# These come from an op's patterns, relations, arguments and dtypes, which its page shows.
STATED = {"E_CONSTRAINT", "E_ARGUMENT", "E_DTYPE", "E_AMBIGUOUS"}
TOO_MANY_AXES = "in the contract: a tensor has at most"
MOST_OUTPUTS = 8
MISCOUNT = r"cannot unpack|must be a tensor, not"


@dataclass(frozen=True)
class Verdict:
    kind: str
    reason: str = ""
    network: str = ""


def judge(ops, sample):
    """The verdict on a sample, which any of the ops may accept and none may get wrong."""
    if "out" in sample.call.kwargs:
        return Verdict("apart", "out=")
    if any(tensor.device.type != "cpu" for tensor in sample.tensors()):
        return Verdict("apart", "devices")
    try:
        result = sample.run()
    except Exception as refusal:  # torch raises errors of every class
        if not sample.must_fail:
            return Verdict("wrong", f"torch fails on its own sample: {_first_line(refusal)}")
        verdict_of = partial(_on_bad_sample, refusal=refusal)
    else:
        if sample.must_fail:  # copies of its tensors share no memory
            return Verdict("apart", "memory overlap")
        verdict_of = partial(_on_good_sample, result=result)
    verdicts = []
    for op in ops:
        try:
            verdicts.append(verdict_of(op, sample))
        except UnwritableError as reason:
            verdicts.append(Verdict("unwritable", str(reason)))
        except Exception as crash:  # of an adapter, or of the check
            verdicts.append(Verdict("wrong", f"{type(crash).__name__}: {_first_line(crash)}"))
    best = min(verdicts, key=lambda verdict: KINDS.index(verdict.kind))
    if best.kind == "unwritable":
        return Verdict(best.kind, "; ".join(dict.fromkeys(each.reason for each in verdicts)))
    return best


def _on_good_sample(op, sample, result):
    call = Call(op, sample)
    inputs, text = call.written()
    expected = [leaf for leaf in tree_leaves(call.results(result)) if leaf is not None]
    network = _network(op, inputs, text, len(expected))
    try:
        plan = _resolve(call, network, inputs)
    except opspec.Error as refusal:
        if _miscounts(refusal):
            return Verdict("unwritable", "it has another number of outputs", network)
        return _refused(refusal, network)
    try:
        _compare(plan, call, inputs, expected)
    except Exception as difference:
        return Verdict("wrong", _first_line(difference), network)
    return Verdict("accepted")


def _compare(plan, call, inputs, expected):
    promised = list(zip(plan.output_shapes.values(), plan.output_dtypes.values(), strict=True))
    for (shape, dtype), tensor in zip(promised, expected, strict=True):
        sizes = zip(shape, tensor.shape, strict=False)
        # A size that depends on the data is a name in the plan.
        fits = len(shape) == tensor.ndim and all(a == b or isinstance(a, str) for a, b in sizes)
        assert fits, f"the plan has the shape {list(shape)}, and torch {list(tensor.shape)}"
        assert dtype == dtype_name(tensor.dtype), f"the plan has {dtype}, and torch {tensor.dtype}"
    model = plan.build().train(call.training)
    own = model.state_dict().keys()
    weights = {f"op.{name}": value for name, value in call.weights.items()}
    # A loss keeps as buffers what its op takes as inputs.
    model.load_state_dict(weights if own else {})
    reseed()
    outputs = tree_leaves(model(*[tensor.clone() for tensor in inputs.values()]))
    torch.testing.assert_close(outputs, expected, rtol=1e-4, atol=1e-4, equal_nan=True)


def _on_bad_sample(op, sample, refusal):
    call = Call(op, sample)
    inputs, text = call.written()
    for count in range(1, MOST_OUTPUTS + 1):  # torch gave no result to count
        network = _network(op, inputs, text, count)
        try:
            _resolve(call, network, inputs)
        except opspec.Error as ours:
            if not _miscounts(ours):
                return _refused(ours, network)
        else:
            if call.extension:
                return Verdict("apart", call.extension)
            if _runs_on_other_values(sample):
                return Verdict("apart", "tensor values")
            return Verdict("wrong", f"torch refuses it: {_first_line(refusal)}", network)
    return Verdict("wrong", "no number of outputs fits", network)


def _runs_on_other_values(sample):
    for value in (0, 1):
        try:
            sample.run(partial(torch.full_like, fill_value=value))
        except Exception:
            continue
        return True
    return False


def _network(op, inputs, text, count):
    ports = [f"{name}{list(x.shape)}:{dtype_name(x.dtype)}" for name, x in inputs.items()]
    outputs = ", ".join(f"y{index}" for index in range(count))
    names = f"[{outputs}]" if any(port.variadic for port in op.spec.shape.outputs) else outputs
    return f"{', '.join(ports)} -> {outputs}\n{names} = {text}".lstrip()


def _resolve(call, network, inputs):
    floats = [tensor.dtype for tensor in inputs.values() if tensor.is_floating_point()]
    dtype = floats[0] if floats and not call.is_layer else torch.float32
    return opspec.resolve(network, dtype=dtype, registry=call.op.registry)


def _miscounts(refusal):
    return any(re.search(MISCOUNT, diagnostic.message) for diagnostic in refusal.diagnostics)


def _refused(refusal, network):
    first = refusal.diagnostics[0]
    kind = "refused" if first.code in STATED or first.message.startswith(TOO_MANY_AXES) else "wrong"
    return Verdict(kind, f"{first.code}: {first.message}", network)


def _first_line(error):
    return " ".join(str(error).split())[:200] or type(error).__name__
