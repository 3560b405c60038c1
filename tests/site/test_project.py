"""`opspec docs`, run as a user would in a folder that holds only their specs."""

import socket
import subprocess
import sys
import time
import urllib.request
from contextlib import suppress
from pathlib import Path

import pytest

from opspec import cli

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
    assert cli.main([*DOCS, "--build"]) == 0
    assert "Follow the features" in (site / "reference/ops/mirror/index.html").read_text("utf-8")
    assert (site / "CNAME").read_text() == "mine"


@pytest.mark.slow
def test_serve_needs_no_whole_build_for_an_edited_spec_or_template(ops, tmp_path):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def wait_for(text):
        for _ in range(1500):
            assert server.poll() is None, log.read_text()
            address = f"http://127.0.0.1:{port}/reference/ops/mirror/"
            with suppress(OSError), opener.open(address, timeout=300) as reply:
                if text in reply.read().decode():
                    return
            time.sleep(0.2)
        pytest.fail(f"{text!r} never appeared\n{log.read_text()}")

    Path("theme").mkdir()
    log, spec = tmp_path / "log", ops / "mirror.toml"
    options = ["--serve", "--port", str(port), "--templates", "theme"]
    with log.open("w") as output:
        server = subprocess.Popen([sys.executable, "-m", "opspec", *DOCS, *options], stderr=output)
    try:
        wait_for("Follow the features")
        spec.write_text(spec.read_text().replace("Follow the", "Chase the"))
        wait_for("Chase the features")
        Path("theme/op.md.jinja").write_text("# Overridden {{ op.name }}")
        wait_for("Overridden mirror")
        time.sleep(2)  # a loop would have begun its next build by now
        assert log.read_text().count("Building documentation...") == 1
    finally:
        server.terminate()
        server.wait()
