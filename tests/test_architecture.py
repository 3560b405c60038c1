"""The rules that hold the parts apart."""

import ast
import graphlib
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

import opspec

SOURCE = Path(opspec.__file__).parent
TREES = {
    path.relative_to(SOURCE).as_posix(): ast.parse(path.read_text(encoding="utf-8"))
    for path in sorted(SOURCE.rglob("*.py"))
}
ORDER = [
    *("base", "symbolic", "spec", "frontend", "ir", "infer", "explain", "report", "plan"),
    *("backend", "api.py", "verify", "site", "editor", "cli", "__init__.py", "__main__.py"),
]
MOST_FILES_IN_A_FOLDER = 12


def file_of(module):
    """The file that a dotted name, or a name in it, is in."""
    parts = module.split(".")[1:]
    for count in range(len(parts), 0, -1):
        stem = "/".join(parts[:count])
        if found := [name for name in (f"{stem}.py", f"{stem}/__init__.py") if name in TREES]:
            return found[0]
    return "__init__.py"


def imported_files(tree):
    """Wherever the import stands: at the top, in a function or under `TYPE_CHECKING`."""
    for node in ast.walk(tree):
        if isinstance(node, ast.ImportFrom):
            assert node.level == 0
            names = [f"{node.module}.{alias.name}" for alias in node.names]
        else:
            names = [alias.name for alias in node.names] if isinstance(node, ast.Import) else []
        yield from (file_of(name) for name in names if name.partition(".")[0] == "opspec")


IMPORTS = {name: set(imported_files(tree)) for name, tree in TREES.items()}


def part(name):
    return name.partition("/")[0]


def test_each_part_imports_only_from_those_above_it():
    pairs = [(name, other) for name, others in IMPORTS.items() for other in others]
    assert [pair for pair in pairs if ORDER.index(part(pair[1])) > ORDER.index(part(pair[0]))] == []


def test_no_files_import_each_other():
    graphlib.TopologicalSorter(IMPORTS).prepare()


def test_reports_and_back_ends_read_only_the_ir():
    found = [
        (name, other)
        for name, others in IMPORTS.items()
        for other in others
        if part(name) in ("report", "backend", "site") and part(other) in ("infer", "explain")
    ]
    assert found == []


def test_a_folder_can_be_taken_in_at_a_glance():
    counts = Counter(name.rpartition("/")[0] for name in TREES if "__init__" not in name)
    assert {folder: n for folder, n in counts.items() if n > MOST_FILES_IN_A_FOLDER} == {}


def test_no_op_is_named_in_the_engine():
    names, of_numbers = set(opspec.Registry()), {"abs", "ceil", "floor", "round", "sqrt"}
    # Beside the operators' table, these files use an op's name as a word with another meaning.
    exempt = {
        "frontend/calls/operators.py": names,
        "frontend/constants.py": of_numbers,
        "frontend/measures.py": of_numbers,
        "symbolic/functions.py": {"sum", "prod"},
        # A kind of size: a division that rounds down.
        **{f"symbolic/{n}.py": {"floor"} for n in ("size", "search", "condition", "show/printer")},
        "frontend/calls/options.py": {"mean", "std", "leaky_relu"},  # torch.nn.init's arguments
        "backend/freeze/kernels.py": {"add"},
        "backend/freeze/native/code.py": {"add", "sub", "mul"},  # LLVM's instructions
        # An argument of torch's attention, and one of its GELU.
        **{f"backend/freeze/native/{n}.py": {"scale"} for n in ("attention", "programs/lowering")},
        "backend/freeze/native/formulas.py": {"tanh"},
        "backend/freeze/graph/tracing.py": {"chunk"},  # a tensor's method
        "infer/dtypes.py": {"any"},  # a family of dtypes
        "base/dtypes.py": {"any", "complex", "real"},
        **{f"backend/{n}.py": {"complex"} for n in ("emit/programs", "weights/differences")},
        **{f"infer/sizes/{n}.py": {"sign"} for n in ("conditions", "open_sizes")},
        **{name: {"diff"} for name in ("__init__.py", "api.py", "cli/__init__.py")},
        "spec/evaluate/stretching.py": {"all"},
        "cli/ops.py": {"identity"},
        # The names of torch's functions and of Python's, which these watch.
        **{f"verify/behaviour/{name}.py": names for name in ("devices", "tracing")},
        "verify/checks/watched_model.py": {"buffer", "parameter"},  # the kinds of weight
    }
    found = [
        (name, node.value)
        for name, tree in TREES.items()
        for node in ast.walk(tree)
        if isinstance(node, ast.Constant) and isinstance(node.value, str)
        if node.value in names - exempt.get(name, set())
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


def is_flag(node):
    match node:
        case ast.Compare() | ast.UnaryOp(ast.Not()):
            return True
        case ast.Call(ast.Name(name)):
            return name in ("bool", "isinstance", "hasattr", "any", "all")
    return False


def is_disguised_if(node):
    match node:
        case ast.For(body=[*_, ast.Raise()]):
            return True
        case ast.BinOp(left, ast.Mult(), right):
            return is_flag(left) or is_flag(right)
        case ast.Slice(lower, upper):
            ends = [end for end in (lower, upper) if end]
            terms = [[end.left, end.right] if isinstance(end, ast.BinOp) else [end] for end in ends]
            return any(is_flag(term) for own in terms for term in own)
    return False


@pytest.mark.parametrize(
    "code",
    ["for a in b: raise a", "'s' * (n > 1)", "[a] * bool(a)", "(not a) * b", "a[: 1 + (b == c)]"],
)
def test_a_disguised_if_is_seen(code):
    assert any(map(is_disguised_if, ast.walk(ast.parse(code))))


def test_a_choice_is_written_with_if():
    found = [
        f"{name}:{node.lineno}"
        for name, tree in TREES.items()
        for node in ast.walk(tree)
        if is_disguised_if(node)
    ]
    assert found == []
