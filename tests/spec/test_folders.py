import json
import sys

import pytest
import torch

import opspec
from opspec.cli import main
from opspec.spec.folders import project_folders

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


def test_the_nearest_project_names_folders_relative_to_itself(tmp_path):
    write(tmp_path / "pyproject.toml", '\ufeff[tool.opspec]\r\nspecs = ["my ops"]')
    write(tmp_path / "my ops" / "double.toml", SPEC)
    write(tmp_path / "other" / "pyproject.toml", "not TOML, and not ours")
    assert project_folders(tmp_path / "a" / "b") == [tmp_path / "my ops"]
    assert project_folders(tmp_path / "other") == []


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
        ("[tool.opspec", "is not valid TOML"),
    ],
)
def test_a_wrong_setting_names_its_file(tmp_path, text, words):
    write(tmp_path / "pyproject.toml", text)
    with pytest.raises(opspec.Error) as caught:
        project_folders(tmp_path)
    assert caught.value.code == "E_SPEC"
    assert words in str(caught.value) and "pyproject.toml" in str(caught.value)


def test_an_entry_point_gives_a_folder_without_an_import(install):
    folder = install("my_pack", double=SPEC)
    assert opspec.Registry().path("double") == folder / "double.toml"
    assert "my_pack" not in sys.modules


def test_a_registry_of_a_folder_has_the_ops_that_the_command_has(install, registry_of, capsys):
    install("my_pack", double=SPEC)
    registry = registry_of(triple=SPEC)
    assert main(["ops", "--specs", str(registry.folders[0]), "--format", "json"]) == 0
    listed = [op["name"] for op in json.loads(capsys.readouterr().out)["ops"]]
    assert listed == list(registry) and {"double", "triple"} < set(listed)


@pytest.mark.parametrize("value", ["my_pack.gone", "no_such_pack", "my_pack:ops"])
def test_a_wrong_entry_point_fails_only_a_network_with_an_unknown_op(install, refused, value):
    install("my_pack", value, double=SPEC)
    assert opspec.resolve("x[B, 2] -> out\nrelu()").nodes[0].op == "relu"
    assert "of my-pack does not name a folder" in str(refused("x[B, 2] -> out\ndouble()"))


def test_two_packages_with_one_name_fail_only_the_networks_that_use_it(install, refused, capsys):
    first, second = install("one", double=SPEC), install("two", double=SPEC.replace("2 *", "3 *"))
    assert main(["check", "vit_base"]) == main(["ops"]) == 0
    assert "two specs are named `double`" in capsys.readouterr().out
    problem = refused("x[B, 2] -> out\ndouble()")
    assert problem.code == "E_SPEC" and str(first) in str(problem) and str(second) in str(problem)
    chosen = opspec.network("x[B, 2] -> out\ndouble()", registry=opspec.Registry(second))
    assert chosen(torch.ones(1, 2)).tolist() == [[3, 3]]


def test_a_clash_with_a_package_shows_both_files(install, registry_of, refused):
    folder = install("my_pack", double=SPEC)
    registry = registry_of(double=SPEC.replace("2 *", "3 *"))
    message = str(refused("x[B, 2] -> out\ndouble()", registry=registry))
    assert str(folder / "double.toml") in message and str(registry.folders[0]) in message


def test_each_package_extends_its_own_fragment(install):
    install("one", _base=SPEC, first='extends = "_base"')
    install("two", _base=SPEC.replace("2 *", "3 *"), second='extends = "_base"')
    assert opspec.network("x[B] -> out\nfirst()\nsecond()")(torch.ones(1)).item() == 6


def test_an_edited_added_or_removed_spec_counts_in_the_same_process(tmp_path, monkeypatch, refused):
    def value(call):
        return opspec.network(f"x[B] -> out\n{call}()")(torch.ones(1)).item()

    monkeypatch.chdir(tmp_path)
    assert value("relu") == 1
    write(tmp_path / "pyproject.toml", 'tool.opspec.specs = "ops"')
    write(tmp_path / "ops" / "_base.toml", SPEC)
    write(tmp_path / "ops" / "times.toml", 'extends = "_base"')
    assert value("times") == 2
    earlier = opspec.resolve("x[B] -> out\ntimes()")
    write(tmp_path / "ops" / "_base.toml", SPEC.replace("2 *", "3 *"))
    write(tmp_path / "ops" / "deep" / "relu.toml", SPEC)
    assert (value("times"), value("relu")) == (3, 2)
    write(tmp_path / "ops" / "_base.toml", SPEC.replace("2 *", "4 *"))
    assert value("times") == 4
    assert earlier.at(B=1).build()(torch.ones(1)).item() == 2
    (tmp_path / "ops" / "times.toml").unlink()
    assert refused("x[B] -> out\ntimes()").code == "E_NAME"
