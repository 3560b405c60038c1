"""A traceback through a spec's code has the lines of its file, however the code is quoted."""

import traceback

import pytest
import torch

import opspec
from opspec.backend.snippets import Snippet, function

HEAD = 'version = 1\ncategory = "test"\nsummary = "Fails."\nshape = "x[...] -> out[...]"\n'
STATEMENTS = ["y = x + 1", "y = y.view(  # (", "    -1)", "return y.view(7)"]
HELPER = ["def fail(x):", "    y = x + 1", "", "    return y.view(7)"]
QUOTINGS = {
    "escapes": lambda lines: '"\\n' + "\\n".join(lines) + '"',
    "lines": lambda lines: '"""\n\n' + "\n".join(lines) + '\n"""',
    "both": lambda lines: '"""\n' + "\\n".join(lines[:3]) + "\n" + lines[3] + '\n"""',
}


def failing_line(registry, run):
    with pytest.raises(RuntimeError) as caught:
        run(torch.ones(2))
    path = registry["bad"].spec.path
    frame = [f for f in traceback.extract_tb(caught.tb) if f.filename == str(path)][-1]
    return path.read_text().split("\n")[frame.lineno - 1]


@pytest.mark.parametrize("quoted", QUOTINGS.values(), ids=QUOTINGS)
@pytest.mark.parametrize("in_helper", [False, True])
def test_the_failing_line_is_shown(registry_of, quoted, in_helper):
    code = f"torch.forward = {quoted(STATEMENTS)}"
    if in_helper:
        code = f'torch.forward = "fail(x)"\ntorch.helpers = {quoted(HELPER)}'
    registry = registry_of(bad=HEAD + code + "\n# after" * 6)
    spec = registry["bad"].spec
    model = opspec.resolve("x[2] -> out\nbad()", registry=registry).build(device="cpu")
    snippet = Snippet.of(spec, spec.torch.forward.code)
    for run in (model, function("run", ("x",), snippet, Snippet.helpers(spec, "torch"))):
        assert "y.view(7)" in failing_line(registry, run)
