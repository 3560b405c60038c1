"""`opspec docs`, run as a user would in a folder that holds only their specs."""

import socket
import subprocess
import sys
from pathlib import Path

import pytest

import opspec
from opspec import cli
from opspec.site.project import Project

DOCS = ["docs", "--specs", "my ops", "--no-plots"]


def test_pages_are_written_without_torch_and_follow_the_specs(ops):
    script = f"import sys, opspec.cli as c; c.main({DOCS}); assert 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", script], check=True)
    pages = Path("opspec-docs/docs/reference/ops")
    assert "Input `['B', 5]` → output `['B', 10]`" in (pages / "mirror.md").read_text("utf-8")
    assert "(reference/ops/mirror.md)" in Path("opspec-docs/docs/index.md").read_text("utf-8")

    (pages / "notes.md").write_text("mine")
    (ops / "mirror.toml").unlink()
    assert cli.main(DOCS) == 0
    assert not (pages / "mirror.md").exists()
    assert (pages / "notes.md").read_text() == "mine"


def test_the_projects_specs_are_used_wherever_the_site_goes(ops, tmp_path_factory):
    Path("pyproject.toml").write_text('[tool.opspec]\nspecs = ["my ops"]')
    out = tmp_path_factory.mktemp("elsewhere")
    assert cli.main(["docs", "--no-plots", "--out", str(out)]) == 0
    assert (out / "docs/reference/ops/mirror.md").exists()


def test_every_broken_spec_is_reported_and_nothing_written(ops, capsys):
    for name in ("first", "second"):
        (ops / f"{name}.toml").write_text("version = 1")
    assert cli.main(DOCS) == 1
    assert capsys.readouterr().err.count("error[E_SPEC]") == 2
    assert not Path("opspec-docs").exists()


@pytest.mark.parametrize(
    ("config", "options", "message"),
    [
        ("plugins: [opspec", [], "not valid YAML"),
        ("plugins: [{opspec: {specs: ops}}]", [], "lists of folders"),
        ("plugins: [{opspec: {specs: [nowhere]}}]", [], "nowhere does not exist"),
        ("site_name: Mine", ["--templates", "nowhere"], "nowhere does not exist"),
        ("site_name: Mine", ["--out", "."], "will not replace mkdocs.yml"),
    ],
)
def test_bad_settings_are_named(ops, capsys, config, options, message):
    Path("mkdocs.yml").write_text(config)
    assert cli.main([*DOCS, *options]) == 1
    assert message in capsys.readouterr().err
    assert Path("mkdocs.yml").read_text() == config


@pytest.mark.slow
def test_build_makes_a_site_and_keeps_the_users_files_in_it(ops):
    site = Path("opspec-docs/site")
    site.mkdir(parents=True)
    (site / "CNAME").write_text("mine")
    (ops / "how it works.svg").write_text("<svg/>")
    spec = ops / "mirror.toml"
    spec.write_text('description = "![How](<how it works.svg>)"' + spec.read_text())
    assert cli.main([*DOCS, "--build"]) == 0
    assert "Follow the features" in (site / "reference/ops/mirror/index.html").read_text("utf-8")
    assert (site / "CNAME").read_text() == "mine"
    assert [path.read_text() for path in site.glob("reference/ops/files/*")] == ["<svg/>"]


def test_a_taken_port_is_reported_before_anything_is_written(ops, capsys):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = str(taken.getsockname()[1])
        assert cli.main([*DOCS, "--serve", "--port", port]) == 1
    assert f"cannot serve on port {port}" in capsys.readouterr().err
    assert not Path("opspec-docs").exists()


def test_a_zensical_file_of_the_users_is_not_replaced(tmp_path):
    (tmp_path / "zensical.yml").write_text("site_name: Mine")
    with pytest.raises(opspec.Error, match="will not replace"):
        Project.find(tmp_path, [], [], False).write_zensical_config()
    assert (tmp_path / "zensical.yml").read_text() == "site_name: Mine"
