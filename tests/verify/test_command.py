"""`opspec new` and `opspec test`, from a user's empty folder."""

import json
import tomllib
from pathlib import Path

import pytest

from opspec import cli

SPEC = Path("ops/squash.toml")


@pytest.fixture
def opspec_(tmp_path, monkeypatch, capsys):
    """Runs the command in an empty folder, and gives its status and all that it printed."""
    monkeypatch.chdir(tmp_path)

    def run(*words):
        status = cli.main(list(map(str, words)))
        return status, "".join(capsys.readouterr())

    return run


@pytest.fixture
def edited(opspec_):
    """Makes a new spec, with pairs of texts replaced."""

    def edit(*pairs):
        assert opspec_("new", SPEC.stem)[0] == 0
        text = SPEC.read_text()
        for old, new in zip(pairs[::2], pairs[1::2], strict=True):
            assert old in text
            text = text.replace(old, new)
        SPEC.write_text(text)
        return text

    return edit


def test_a_new_spec_passes_and_leaves_nothing_else_behind(opspec_, edited):
    text = edited()
    status, printed = opspec_("test", SPEC)
    assert status == 0
    assert printed.startswith("squash  ok  2 examples, ")
    assert sorted(map(str, Path().rglob("*"))) == ["ops", "ops/spec.schema.json", str(SPEC)]
    schema = SPEC.parent / text.splitlines()[0].removeprefix("#:schema ")
    assert json.loads(schema.read_text()) == json.loads(opspec_("new", "--schema")[1])


def test_new_writes_to_the_named_folder_or_else_the_projects(opspec_):
    Path("mine").mkdir()
    Path("pyproject.toml").write_text('[tool.opspec]\nspecs = ["mine"]\n')
    assert opspec_("new", "one")[0] == opspec_("new", "two", "--specs", "a b/c")[0] == 0
    assert Path("mine/one.toml").is_file()
    assert Path("a b/c/two.toml").is_file()
    assert "mine/one.toml" in opspec_("new", "one", "--specs", "other")[1]
    assert opspec_("test", "--examples-only") == (0, "one  ok  2 examples\n1 op passed\n")


@pytest.mark.parametrize(
    "name", ["squash", "range", "ruff", "for", "_part", "2x", "../up", "a-b", "", "é"]
)
def test_new_refuses_a_name_and_writes_nothing(opspec_, edited, name):
    text = edited("One line", "My own line")
    before = sorted(Path().rglob("*"))
    status, printed = opspec_("new", name)
    assert (status, printed[:13]) == (1, "error[E_NAME]")
    assert (sorted(Path().rglob("*")), SPEC.read_text()) == (before, text)


@pytest.mark.parametrize(
    ("old", "new", "shown"),
    [
        ("proj(x))", "proj(x))[..., :1]", ["declared: [2, 4]", "actual: [2, 1]", "fix `shape`"]),
        ("parameters = 36", "parameters = 35", ["declared: 35", "actual: 36", "--update"]),
        ("parameters = 36", 'output = "[B,5]"', ["declared: [B,5]", "actual: [B, 4]"]),
        ("parameters = 36", "macs = 36", ["declared: 36", "actual: 32"]),
        ('"E_CONSTRAINT"', '"E_DTYPE"', ["declared: E_DTYPE", "actual: E_CONSTRAINT"]),
        ("squash(5)", "squash(4)", ["actual: no error"]),
        ("squash()", "squash(3)", ["example 1 does not resolve: E_CONSTRAINT"]),
        ("squash()", "linear()", ["example 1 never calls `squash`"]),
        ("torch.tanh(", "torch.tahn(", ["AttributeError", 'forward = "torch.tahn(proj(x))"']),
        ("2 * torch.sigmoid", "2 * sigmoid", ["`sigmoid` is not defined", "| reference ="]),
        ("2 * torch.sigmoid", "2 * torch.sigmoud", ["its reference fails: AttributeError"]),
        ("summary =", "sumary =", ["did you mean `summary`?"]),
    ],
)
def test_a_wrong_example_or_spec_fails_with_its_place(opspec_, edited, old, new, shown):
    edited(old, new)
    status, printed = opspec_("test", "ops", "--examples-only")
    assert status == 1
    assert printed.count("error[E_SPEC]") == 1
    assert all(text in printed for text in [*shown, f"{SPEC}:", "1 failed: squash"]), printed


def test_json_has_each_test_and_the_failure(opspec_, edited, capsys):
    text = edited('"prod(L) * D * K"', '"D * K"', "proj(x))", "print('noise') or proj(x))")
    assert cli.main(["test", str(SPEC), "--format", "json"]) == 1
    report = json.loads(capsys.readouterr().out)
    tests = report["ops"][0]["tests"]
    assert [(t["name"], t["ok"]) for t in tests] == [
        ("example1", False),
        ("example2", True),
        ("generated", False),
    ]
    failure = tests[0]["failure"]
    assert (failure["key"], failure["declared"], failure["actual"]) == ("macs", 32, 64)
    assert text.splitlines()[failure["line"] - 1].startswith("macs")
    assert (report["ok"], len(report["diagnostics"])) == (False, 1)


def test_targets_are_names_files_folders_or_fragments(opspec_, edited):
    Path("ops").mkdir()
    Path("ops/_base.toml").write_text('related = ["relu"]\n')
    edited("version = 1", 'extends = "_base"\nversion = 1')
    opspec_("new", "other")

    def tested(*words):
        report = json.loads(opspec_("test", "--examples-only", "--format", "json", *words)[1])
        return [op["op"] for op in report["ops"]]

    assert tested("relu", SPEC, "relu") == ["relu", "squash"]
    assert tested("ops") == tested("--specs", "ops") == ["other", "squash"]
    assert tested("ops/_base.toml") == ["squash"]


def test_a_spec_among_unrelated_toml_files_is_tested(opspec_, edited):
    Path("loose.toml").write_text(edited("squash", "loose"))
    for folder in ("a", "b"):
        Path(folder).mkdir()
        Path(folder, "Cargo.toml").touch()
    assert opspec_("test", "loose.toml", "--examples-only")[0] == 0


@pytest.mark.parametrize(
    ("target", "shown"),
    [
        ("rellu", "did you mean `relu`?"),
        ("empty", "defines no op"),
        ("notes.txt", "is not a spec"),
        ("relu.toml", "relu.toml: `version`: is missing"),
        ("x" * 300, "error["),
    ],
)
def test_a_wrong_target_is_named(opspec_, target, shown):
    Path("empty").mkdir()
    Path("notes.txt").touch()
    Path("relu.toml").touch()
    status, printed = opspec_("test", target)
    assert status == 1
    assert shown in printed


EXAMPLES = """\
[[examples]]  # the first
  shape   = 'x[B, 8] -> out'
  network = '''
squash(4)
'''
  parameters   = 1  # stale

# The second.
[[examples]]
shape = "x[B, 8] -> out[B, 4]"
error = "E_DTYPE"
network = "squash(5)"

[[examples]]
shape = "x[B, T, 8] -> out[B, T, 2]"
network = "squash()"  # no newline follows"""
UPDATED = (
    EXAMPLES.replace("1  # stale", '36  # stale\n  output = "[B, 4]"\n  macs = 32')
    .replace("E_DTYPE", "E_CONSTRAINT")
    .replace("follows", "follows\nparameters = 18")
)


@pytest.mark.parametrize(("newline", "encoding"), [("\n", "utf-8"), ("\r\n", "utf-8-sig")])
def test_update_changes_the_values_and_no_other_byte(opspec_, edited, newline, encoding):
    head = edited().partition("[[examples]]")[0]
    SPEC.write_text(head + EXAMPLES, encoding, newline=newline)
    status, printed = opspec_("test", SPEC, "--update", "--examples-only")
    assert status == 0
    assert "updated example 1: parameters = 36" in printed
    assert SPEC.read_bytes() == (head + UPDATED).replace("\n", newline).encode(encoding)
    assert "updated" not in opspec_("test", SPEC, "--update", "--examples-only")[1]


def test_update_fills_in_inline_examples(opspec_, edited):
    line = 'examples = [{ shape = "x[B, 8] -> out[B, 4]", network = "squash()" }]\n'
    SPEC.write_text(line + edited().partition("[[examples]]")[0])
    assert opspec_("test", SPEC, "--update", "--examples-only")[0] == 0
    assert tomllib.loads(SPEC.read_text())["examples"][0]["parameters"] == 36


def test_update_never_makes_an_example_start_or_stop_failing(opspec_, edited):
    text = edited("squash()", "squash(3)", "squash(5)", "squash(4)")
    assert opspec_("test", SPEC, "--update", "--examples-only")[0] == 1
    assert SPEC.read_text() == text


def test_update_keeps_examples_that_other_tables_separate_in_place(opspec_, edited):
    second = '[[examples]]\ndoc = "A width that'
    text = edited(second, f'[unsupported]\nonnx = "No."\n\n{second}', "= 36", "= 1\nmacs = 32")
    status, printed = opspec_("test", SPEC, "--update", "--examples-only")
    assert (status, SPEC.read_text()) == (1, text)
    assert "without moving its lines" in printed
