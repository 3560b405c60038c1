"""Every op's examples and every zoo network, as files that run without opspec."""

import re
from functools import partial

import pytest

import opspec
from opspec.api import zoo_names

SMALL = {
    **{"width": 8, "depth": 3, "depths": [1, 3, 4], "heads": 2, "kv_heads": 1, "hidden": 12},
    **{"vocabulary": 19, "max_frames": 64, "levels": 3, "stages": 2, "classes": 5},
}


def small(name):
    own = re.findall(r"^(\w+) = [\d[]", opspec.zoo(name).read_text(encoding="utf-8"), re.M)
    return opspec.resolve(opspec.zoo(name), constants={k: SMALL[k] for k in SMALL.keys() & own})


EXAMPLES = {
    f"{name}-{number}": partial(opspec.resolve, one.network, shape=one.shape, dtype=one.dtype)
    for name, op in opspec.Registry().items()
    for number, one in enumerate(op.spec.examples, 1)
    if one.error is None
}
CASES = EXAMPLES | {name: partial(small, name) for name in zoo_names()}
FEW = [*list(EXAMPLES)[::40], "gpt2", "resnet50", "unet"]
REST = [name for name in CASES if name not in FEW]


@pytest.mark.parametrize(
    "names",
    [
        pytest.param(FEW, id="few"),
        *(
            pytest.param(REST[half::2], id=f"half {half + 1}", marks=pytest.mark.slow)
            for half in range(2)
        ),
    ],
)
def test_every_file_is_its_model_and_passes_ruff(exported, names):
    results = exported({name: CASES[name] for name in names})
    wrong = [
        f"{name}: {outcome}\n{complaints}"
        for name, (outcome, complaints, _) in sorted(results.items())
        if (outcome, complaints) != ("same", [])
    ]
    assert len(results) == len(names) > 10
    assert not wrong, "\n".join(wrong)


@pytest.mark.slow
def test_zoo_networks_at_their_full_size(exported):
    names = ["resnet50", "whisper_tiny", "dit_small"]
    results = exported({name: partial(opspec.resolve, opspec.zoo(name)) for name in names})
    assert [results[name][:2] for name in names] == [("same", [])] * len(names)
