import sys

import pytest

import opspec
from opspec.cli import main
from opspec.spec.folders import discover

SPEC = """
version = 1
category = "mine"
summary = "Twice its input."
shape = "x[...] -> out[...]"
torch.forward = "2 * x"
"""


def write(path, text=""):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, encoding="utf-8")


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Puts a package with one spec on the import path, with an entry point of this value."""

    def make(value):
        site = tmp_path / "site"
        write(site / "my_pack" / "__init__.py", "raise SystemExit('imported')")
        write(site / "my_pack" / "ops" / "double.toml", SPEC)
        write(site / "my_pack-1.dist-info" / "METADATA", "Name: my-pack\nVersion: 1\n")
        write(site / "my_pack-1.dist-info" / "entry_points.txt", f"[opspec.specs]\nops = {value}\n")
        monkeypatch.syspath_prepend(site)
        return site / "my_pack" / "ops"

    return make


def test_the_nearest_project_names_folders_relative_to_itself(tmp_path):
    write(tmp_path / "pyproject.toml", '\ufeff[tool.opspec]\r\nspecs = ["my ops"]')
    write(tmp_path / "my ops" / "double.toml", SPEC)
    write(tmp_path / "other" / "pyproject.toml", "not TOML, and not ours")
    assert discover(tmp_path / "a" / "b") == [tmp_path / "my ops"]
    assert discover(tmp_path / "other") == []


def test_python_and_the_command_both_see_the_projects_ops(tmp_path, monkeypatch):
    write(tmp_path / "pyproject.toml", 'tool.opspec.specs = "ops"')
    write(tmp_path / "ops" / "double.toml", SPEC)
    write(tmp_path / "net.opnet", "x[B, 2] -> out\ndouble()")
    monkeypatch.chdir(tmp_path)
    assert opspec.resolve(tmp_path / "net.opnet").nodes[0].op == "double"
    assert main(["check", "net.opnet"]) == main(["check", "net.opnet", "--specs", "ops"]) == 0
    assert "double" not in opspec.Registry()


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ('[tool.opspec]\nspec = ["ops"]', "did you mean `specs`"),
        ("[tool.opspec]\nspecs = [1]", "list of folders"),
        ('[tool.opspec]\nspecs = ["gone"]', "no folder `gone`"),
        ('[tool.opspec]\nspecs = ["a\\u0000"]', "no folder"),
        ("[tool]\nopspec = 3", "must be a table"),
        ("[tool.opspec", "is not TOML"),
    ],
)
def test_a_wrong_setting_names_its_file(tmp_path, text, words):
    write(tmp_path / "pyproject.toml", text)
    with pytest.raises(opspec.Error) as caught:
        discover(tmp_path)
    assert caught.value.code == "E_SPEC"
    assert words in str(caught.value) and "pyproject.toml" in str(caught.value)


def test_an_entry_point_gives_a_folder_without_an_import(tmp_path, install):
    folder = install("my_pack.ops")
    assert discover(tmp_path) == [folder] and "my_pack" not in sys.modules


@pytest.mark.parametrize("value", ["my_pack.gone", "no_such_pack", "my_pack:ops"])
def test_a_wrong_entry_point_names_its_package(tmp_path, install, value):
    install(value)
    with pytest.raises(opspec.Error, match="of my-pack does not name a folder"):
        discover(tmp_path)


def test_a_clash_shows_both_files(tmp_path, install, monkeypatch, capsys):
    folder = install("my_pack.ops")
    write(tmp_path / "mine" / "double.toml", SPEC)
    monkeypatch.chdir(tmp_path)
    assert main(["check", "vit_base", "--specs", "mine"]) == 1
    message = capsys.readouterr().err
    assert str(folder / "double.toml") in message and str(tmp_path / "mine") in message
