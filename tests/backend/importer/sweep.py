"""Imports many models, or torch's own samples of its layers, and prints the share that comes in.

    python tests/backend/importer/sweep.py models [NAME ...]
    python tests/backend/importer/sweep.py layers [NAME ...]

Each import is compared with its original here too, on inputs that it has not seen. The exit status
is 1 if any is wrong. It takes some minutes.
"""

import sys
import warnings
from collections import Counter
from collections.abc import Mapping
from dataclasses import is_dataclass
from functools import partial

import torch
from families import FAMILIES
from torch.testing import assert_close
from torch.utils._pytree import tree_map_only

import opspec

SAMPLES_OF_A_LAYER = 12
ROUNDING = {torch.float16: (4e-3, 4e-3), torch.bfloat16: (3e-2, 3e-2)}  # four last places


def tensors_in(value):
    value = vars(value) if is_dataclass(value) and not isinstance(value, Mapping) else value
    if isinstance(value, Mapping | tuple | list):
        items = value.values() if isinstance(value, Mapping) else value
        return [tensor for item in items for tensor in tensors_in(item)]
    return [value] if isinstance(value, torch.Tensor) else []


def assert_same(model, module, *args, **kwargs):
    given = tensors_in((args, kwargs))
    torch.manual_seed(0)
    found = tensors_in(model(*[tensor.clone() for tensor in given]))
    args, kwargs = tree_map_only(torch.Tensor, torch.clone, (args, kwargs))
    torch.manual_seed(0)
    expected = tensors_in(module(*args, **kwargs))
    rtol, atol = ROUNDING.get(expected[0].dtype, (1e-3, 1e-4))
    assert_close(found, expected, rtol=rtol, atol=atol, equal_nan=True)


def check_family(name, is_open=True):
    """Raises `opspec.Error` if it is refused, and `AssertionError` if it is wrong.

    Unless `is_open`, no size is named, and the new inputs have the example's sizes.
    """
    torch.manual_seed(0)
    case = FAMILIES[name]()
    module = case.module.eval()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "In training")
        model = opspec.from_torch(module, shape=case.shape if is_open else None, **case.inputs(0))
    with torch.no_grad():
        for number in range(3):
            assert_same(model, module, **case.inputs(number if is_open else 0))
    return model


def check_model(name):
    """Gives why it came in only at the example's sizes, if it did."""
    try:
        check_family(name)
    except opspec.Error as caught:
        check_family(name, is_open=False)
        return caught.diagnostics[0].message


def layers():
    from torch.testing._internal.common_modules import module_db

    return {info.name: info for info in module_db}


def samples_of(info, training, most=SAMPLES_OF_A_LAYER):
    """Evenly spaced ones, each as a module that has run once, and its arguments."""
    torch.manual_seed(0)
    options = {"device": "cpu", "dtype": torch.float32, "requires_grad": False}
    samples = list(info.module_inputs_func(info, training=training, **options))
    for sample in [s for s in samples if s.forward_input][:: -(-len(samples) // most)]:
        made, given = sample.constructor_input, sample.forward_input
        module = info.module_cls(*made.args, **made.kwargs).train(training)
        args, kwargs = tree_map_only(torch.Tensor, torch.clone, (given.args, given.kwargs))
        try:
            module(*args, **kwargs)
        except RuntimeError:  # a few samples run only in float64
            continue
        yield module, given.args, given.kwargs


def check_layer(module, args, kwargs):
    model = opspec.from_torch(module, *args, **kwargs)
    assert_same(model, module, *args, **kwargs)


def checks(kind, names):
    if kind == "models":
        yield from ((name, partial(check_model, name)) for name in names or FAMILIES)
        return
    for name, info in layers().items():
        for training in (False, True) if info.train_and_eval_differ else (False,):
            for sample in samples_of(info, training) if name in names or not names else ():
                yield f"{name} {sample[0].extra_repr()}", partial(check_layer, *sample)


def main(kind, *names):
    counts = Counter()
    for name, check in checks(kind, names):
        try:
            why = check()
        except opspec.Error as caught:
            first = caught.diagnostics[0]
            verdict, why = "refused", "; ".join([first.message, *first.notes])
        except AssertionError as caught:
            verdict, why = "wrong", " ".join(str(caught).split())
        else:
            verdict = "narrow" if why else "right"
        counts[verdict] += 1
        if why:
            print(f"{name}: {verdict}: {why:.300}", flush=True)
    came = counts["right"] + counts["narrow"]
    print(f"{came} of {counts.total()} came in ({came / counts.total():.1%})", end=", ")
    print(f"{counts['narrow']} of them only at some sizes", end="; ")
    print(f"{counts['refused']} refused, {counts['wrong']} wrong")
    return 1 if counts["wrong"] else 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]) if sys.argv[1:2] in (["models"], ["layers"]) else __doc__)
