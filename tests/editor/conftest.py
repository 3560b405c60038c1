import pytest

import opspec
from opspec.editor.document import Document

SPEC = """\
version = 1
category = "mine"
summary = "Widen the last axis."
shape = "x[*L, D] -> out[*L, factor * D]"
body = "linear(factor * D)"

[args]
factor = { type = "int", min = 1, default = 2, positional = true, doc = "How many times." }

[[examples]]
doc = "Twice as wide."
shape = "x[B, 4] -> out[B, 8]"
network = \"\"\"
widen()
\"\"\"
parameters = 40
"""


@pytest.fixture
def spec():
    """The text of `widen.toml`."""
    return SPEC


@pytest.fixture
def at(tmp_path):
    """A document in `tmp_path`, and the place of the `|` in its text."""

    def split(text, registry=None, **options):
        before, _, after = text.partition("|")
        place = before.count("\n") + 1, len(before.rpartition("\n")[2]) + 1
        file = str(tmp_path / "net.opnet")
        return Document(before + after, file, registry or opspec.Registry(), **options), place

    return split
