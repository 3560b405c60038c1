"""The rules that hold the parts apart."""

import ast
import subprocess
import sys
from pathlib import Path

import pytest

import opspec

SOURCE = Path(opspec.__file__).parent
FILES = sorted(SOURCE.rglob("*.py"))
ORDER = [
    *("diagnostics", "resources", "files", "expr", "spec", "language", "solve", "plan"),
    *("runtime", "api", "verify", "site", "cli", "__init__", "__main__"),
]


def relative(path):
    return str(path.relative_to(SOURCE))


def imported_parts(tree):
    for node in ast.walk(tree):
        if isinstance(node, ast.ImportFrom):
            assert node.level == 0
            names = [f"{node.module}.{alias.name}" for alias in node.names]
        else:
            names = [alias.name for alias in node.names] if isinstance(node, ast.Import) else []
        for first, second, *_ in [f"{name}.__init__".split(".") for name in names]:
            if first == "opspec":
                yield second if second in ORDER else "__init__"


def test_each_part_imports_only_from_those_above_it():
    upward = [
        (relative(path), part)
        for path in FILES
        for part in imported_parts(ast.parse(path.read_text(encoding="utf-8")))
        if ORDER.index(part) > ORDER.index(path.relative_to(SOURCE).parts[0].removesuffix(".py"))
    ]
    assert upward == []


def test_no_op_is_named_in_the_engine():
    names = set(opspec.Registry())
    # Beside the operators' table, these files use an op's name as a word with another meaning.
    exempt = {
        "language/operators.py": names,
        "expr/functions.py": {"sum"},
        "language/options.py": {"mean", "leaky_relu"},  # torch.nn.init's arguments
        "runtime/freeze/kernels.py": {"add"},
        "runtime/freeze/tracing.py": {"chunk"},  # a tensor's method
        "cli/ops.py": {"identity"},
    }
    found = [
        (relative(path), node.value)
        for path in FILES
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8")))
        if isinstance(node, ast.Constant) and isinstance(node.value, str)
        if node.value in names - exempt.get(relative(path), set())
    ]
    assert found == []


@pytest.mark.parametrize(
    "work",
    [
        "[op.Args for op in opspec.Registry().values()]",
        "p = opspec.resolve(opspec.zoo('vit_base')); str(p), p.macs, str(p.summary()), p.to_json()",
        "assert main(['summary', 'gpt2']) == main(['check', 'unet', '--explain']) == 0",
        "assert main(['graph', 'resnet50']) == main(['ops', 'attention']) == 0",
        "assert main(['check', 'vit_base', '--set', 'heads=7']) == 1",
    ],
)
def test_checking_imports_neither_torch_nor_z3(work):
    loaded = "{'torch', 'z3', 'numpy'} & set(sys.modules)"
    code = f"import sys, opspec\nfrom opspec.cli import main\n{work}\nassert not {loaded}, {loaded}"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
