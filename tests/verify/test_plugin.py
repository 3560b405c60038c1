"""The pytest plugin, in a project of its own."""

import os
import subprocess
import sys

from opspec import Registry
from opspec.verify.scaffold import create


def run_pytest(folder, *words):
    command = [sys.executable, "-m", "pytest", "-p", "opspec.verify.plugin", *words]
    env = os.environ | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "PYTEST_ADDOPTS": ""}
    return subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True)


def project(folder):
    (folder / "pyproject.toml").write_text('[tool.opspec]\nspecs = ["ops"]\n')
    (folder / "settings.toml").write_text("unrelated = true\n")
    return create("good", folder / "ops", Registry())


def test_each_example_and_the_generated_cases_are_a_test(tmp_path):
    good = project(tmp_path)
    wrong = good.read_text().replace("good", "bad").replace("= 36", "= 35")
    good.with_name("bad.toml").write_text(wrong)
    good.with_name("_fragment.toml").write_text("version = 1\n")
    done = run_pytest(tmp_path, "-v", "--strict-markers", "-m", "opspec")
    assert "1 failed, 5 passed" in done.stdout, done.stdout
    for line in ("ops/bad.toml::example1 FAILED", "ops/good.toml::generated PASSED", "actual: 36"):
        assert line in done.stdout
    assert "Traceback" not in done.stdout


def test_a_spec_that_does_not_load_is_a_collection_error(tmp_path):
    good = project(tmp_path)
    good.write_text(good.read_text().replace("summary =", "sumary ="))
    done = run_pytest(tmp_path)
    assert done.returncode == 2
    assert "did you mean `summary`?" in done.stdout


def test_another_project_collects_and_imports_nothing(tmp_path):
    (tmp_path / "pyproject.toml").write_text('[project]\nname = "other"\n')
    (tmp_path / "settings.toml").write_text("not even TOML")
    (tmp_path / "test_it.py").write_text(
        "import sys\n"
        "def test_it():\n"
        "    assert not {'torch', 'hypothesis', 'z3', 'numpy', 'jinja2'} & set(sys.modules)\n"
    )
    done = run_pytest(tmp_path)
    assert (done.returncode, "collected 1 item" in done.stdout) == (0, True), done.stdout


def test_nothing_of_another_project_is_loaded_however_broken(tmp_path):
    (tmp_path / "pytest.ini").write_text("")
    entry = tmp_path / "other-1.dist-info"
    entry.mkdir()
    (entry / "METADATA").write_text("Name: other\nVersion: 1\n")
    (entry / "entry_points.txt").write_text("[opspec.specs]\nother = gone.ops\n")
    (data := tmp_path / "data").mkdir()
    (data / "pyproject.toml").write_text('# [tool.opspec]\ndependencies = ["opspec"\n')
    for number in range(1000):
        (data / f"{number}.toml").touch()
    (tmp_path / "test_it.py").write_text(
        "import sys\n"
        "def test_it():\n"
        "    loaded = {name for name in sys.modules if name.startswith('opspec.')}\n"
        "    assert loaded == {'opspec.verify', 'opspec.verify.plugin'}\n"
    )
    done = run_pytest(tmp_path)
    assert (done.returncode, "1 passed" in done.stdout) == (0, True), done.stdout


def test_each_spelling_of_the_table_is_found(tmp_path):
    (tmp_path / "pytest.ini").write_text("")
    spellings = [
        "[ tool . 'opspec' ]\nspecs = 'ops'",
        "tool.opspec.specs = 'ops'",
        "[tool]\nopspec = { specs = 'ops' }",
        "[tool]\nopspec.specs = 'ops'",
    ]
    for number, text in enumerate(spellings):
        create("good", tmp_path / str(number) / "ops", Registry())
        (tmp_path / str(number) / "pyproject.toml").write_text(text)
    assert run_pytest(tmp_path, "--collect-only", "-q").stdout.count("::generated") == 4
