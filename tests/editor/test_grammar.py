"""The VS Code extension's grammar, run by VS Code's own engine."""

import io
import json
import subprocess
import tokenize
from pathlib import Path

import pytest

from opspec.base import resources

MODULES = Path(__file__).parents[2] / "editors" / "vscode" / "node_modules"
pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not MODULES.is_dir(), reason="needs `npm install` in editors/vscode"),
]
SAMPLE = """\
ids[B, T]:int64, # tokens
    keep?[B, ?]:bool,
    x[B] -> out[B, 2 * (T - 1)]  # the contract
def f(x, k=1e-5):
    rearrange("b (h w) -> b h w # no comment", h=None)
ids[:, 0]
relu(name="unfinished
y1 = 3
from zoo import unet"""


def tokens(*texts):
    command = ["node", str(Path(__file__).with_name("tokens.js"))]
    return json.loads(subprocess.check_output(command, input=json.dumps(texts).encode()))


def test_each_kind_of_word_has_its_scope():
    (lines,) = tokens(SAMPLE)
    found = {(n, text, scopes[-1]) for n, line in enumerate(lines, 1) for text, scopes in line}
    wanted = [
        (1, "ids", "variable.parameter.port"),
        (1, "T", "entity.name.type.size"),
        (1, "int64", "storage.type.dtype"),
        (2, "?", "keyword.operator.optional"),
        (2, "?", "constant.language"),
        (3, "->", "keyword.operator.arrow"),
        (3, "# the contract", "comment.line.number-sign"),
        (9, "import", "keyword.control"),
        (4, "f", "entity.name.function"),
        (4, "1e-5", "constant.numeric"),
        (5, "rearrange", "support.function"),
        (5, '"b (h w) -> b h w # no comment"', "string.quoted.double"),
        (5, "h", "variable.parameter"),
        (5, "None", "constant.language"),
        (6, "ids[:, ", "source"),
        (8, "3", "constant.numeric"),
    ]
    assert {(n, text, f"{scope}.opnet") for n, text, scope in wanted} - found == set()


def test_the_zoo_is_read_as_python_reads_it():
    texts = [path.read_text("utf-8") for path in sorted(resources.NETWORKS.glob("*.opnet"))]
    kinds = {tokenize.COMMENT: "comment", tokenize.STRING: "string", tokenize.NUMBER: "constant.n"}
    for text, lines in zip(texts, tokens(*texts), strict=True):
        python = list(tokenize.generate_tokens(io.StringIO(text).readline))
        found = [(word, scopes[-1]) for line in lines for word, scopes in line]
        for kind, scope in kinds.items():
            expected = [token.string for token in python if token.type == kind]
            assert [word for word, own in found if own.startswith(scope)] == expected
        (arrow,) = [token.start[0] for token in python if token.string == "->"]
        in_contract = [n for n, line in enumerate(lines, 1) if "meta.contract.opnet" in line[0][1]]
        assert in_contract[-1] == arrow
