"""Where commands write: no file is lost, a suffix tells the truth, and streams may fail."""

import json
import os
import shlex
import stat
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import opspec
from opspec.base.files import replacing


def shell(line, **settings):
    line = f"{shlex.quote(sys.executable)} -m opspec {line}"
    return subprocess.run(["bash", "-c", line], env=os.environ | settings, capture_output=True)


def contents():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


@pytest.fixture
def model(command):
    """Fills the folder with each kind of file that a command reads."""
    built = opspec.network(Path("a.opnet"))
    Path("weights").mkdir()
    for name in ("best.safetensors", "last.safetensors", "trained", "weights/1.safetensors"):
        opspec.save(built, name)
    torch.save(built.state_dict(), "pickled")
    Path("weights/config.json").write_text("{}")
    Path("b.hndl").write_text("relu()")
    Path("b.json").write_text('{"input_shape": ["B", 3]}')
    Path("layers").mkdir()
    Path("c.opnet").write_text("x[B, 4] -> out\nfrom layers import outer\nouter()")
    Path("layers/outer.opnet").write_text("x[B, 4] -> out\nfrom parts import n\nlinear(n)")
    Path("layers/parts.opnet").write_text("n = 3")
    Path("keys.toml").write_text("[weights]")
    Path("pyproject.toml").write_text('[tool.opspec]\nspecs = ["ops"]')
    assert command("new mine")[0] == 0
    return built


@pytest.mark.parametrize("link", [os.link, os.symlink])
@pytest.mark.parametrize(
    ("line", "read"),
    [
        ("summary a.opnet", "a.opnet"),
        ("graph a.opnet", "a.opnet"),
        ("export a.opnet", "a.opnet"),
        ("summary b.hndl", "b.json"),
        ("graph a.opnet", "ops/mine.toml"),
        ("graph a.opnet", "pyproject.toml"),
        ("export trained", "trained"),
        ("export a.opnet --weights weights", "weights/1.safetensors"),
        ("export a.opnet --weights weights", "weights/config.json"),
        ("export a.opnet --weights trained --keymap keys.toml", "keys.toml"),
    ],
)
def test_no_input_is_replaced_under_any_name(command, model, line, read, link):
    link(read, "other")
    before = contents()
    for output in (read, "other"):
        status, text = command(f"{line} -o {output}")
        assert status == 1 and "which it is made from" in text
    assert contents() == before


@pytest.mark.parametrize("read", ["layers/outer.opnet", "layers/parts.opnet"])
def test_no_imported_file_is_replaced_under_any_name(command, model, read):
    lines = [("graph", "a.svg"), ("summary", "a.md"), ("export", "a.onnx"), ("export", "a.py")]
    for link, (verb, output) in zip([os.link, os.symlink] * 2, lines, strict=True):
        link(read, output)
        before = contents()
        status, text = command(f"{verb} c.opnet -o {output}")
        assert status == 1 and "which it is made from" in text
        assert command(f"{verb} c.opnet -o {read}")[0] == 1
        assert contents() == before


@pytest.mark.parametrize(
    ("line", "status"),
    [
        ("export best.safetensors last.safetensors", 2),
        ("export best.safetensors -o last.safetensors", 1),
        ("export best.safetensors -o trained", 1),
        ("export best.safetensors -o pickled", 1),
        ("export best.safetensors -o new.pt", 1),
        ("graph a.opnet -o g.png", 1),
        ("graph a.opnet -o g.png --format svg", 1),
        ("graph a.opnet -o g.svg --format mermaid", 1),
        ("summary a.opnet -o s.json --format csv", 1),
        ("summary a.opnet -o s.html", 1),
        ("summary a.opnet -o last.safetensors --format text", 1),
    ],
)
def test_a_name_that_promises_something_else_is_refused(command, model, line, status):
    before = contents()
    assert (command(line)[0], contents()) == (status, before)


@pytest.mark.parametrize(
    ("options", "kind"),
    [
        ("s.JSON", "json"),
        ("s.csv", "csv"),
        ("s.md", "markdown"),
        ("s.txt", "text"),
        ("s", "text"),
        ("s.dat --format csv", "csv"),
    ],
)
def test_the_suffix_decides(command, options, kind):
    assert command(f"summary a.opnet -o {options}") == (0, "")
    written = Path(options.split()[0]).read_text("utf-8")
    assert written == command(f"summary a.opnet --format {kind}")[1]


def test_a_read_only_file_is_kept(command, model):
    spec = Path("ops/mine.toml")
    spec.write_text(spec.read_text().replace("= 36", "= 35"))
    Path("kept").write_text("mine")
    for path in (spec, Path("kept")):
        path.chmod(0o444)
    before = contents()
    for line in [f"{name} a.opnet -o kept" for name in ("summary", "graph", "export")]:
        assert command(line)[0] == 1 and "read-only" in command(line)[1]
    assert "read-only" in command("test mine --update --examples-only")[1]
    for write in (opspec.save, opspec.export_onnx):
        with pytest.raises(opspec.Error, match="read-only"):
            write(model, "kept")
    assert contents() == before


def test_a_pipe_is_written_through(command, model):
    os.mkfifo("pipe")
    with os.fdopen(os.open("pipe", os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        assert command("summary a.opnet -o pipe")[0] == 0
        assert reader.read().decode() == command("summary a.opnet")[1]
        opspec.save(model, "pipe")
        Path("received").write_bytes(reader.read())
        with pytest.raises(KeyError), replacing("pipe") as scratch:
            scratch.write_text("half")
            raise KeyError
        assert reader.read() == b""
    torch.testing.assert_close(opspec.load("received").state_dict(), model.state_dict())
    assert Path("pipe").is_fifo()


def test_a_device_stays_one(command):
    try:
        os.mknod("null", stat.S_IFCHR | 0o666, os.makedev(1, 3))
        os.mknod("full", stat.S_IFCHR | 0o666, os.makedev(1, 7))
        Path("null").write_text("")
    except PermissionError:
        pytest.skip("devices cannot be made here")
    assert command("summary a.opnet -o null") == (0, "")
    assert "No space left" in command("summary a.opnet -o full")[1]
    assert Path("null").is_char_device() and Path("full").is_char_device()


def test_an_open_file_is_added_to(command):
    Path("log").write_text("first\n")
    with Path("log").open("a") as log:
        assert command(f"summary a.opnet --format csv -o /dev/fd/{log.fileno()}")[0] == 0
    assert shell("summary a.opnet --format csv -o /dev/stdout >> log").returncode == 0
    assert Path("log").read_text() == "first\n" + 2 * command("summary a.opnet --format csv")[1]


def test_the_file_on_standard_input_is_an_input(command):
    Path("net").write_text(text := Path("a.opnet").read_text())
    assert (shell("summary - -o net < net").returncode, Path("net").read_text()) == (1, text)


@pytest.mark.slow
def test_onnx_on_standard_output_is_only_onnx(command):
    import onnx

    done = shell("export a.opnet -o - > piped")
    assert b"Wrote" in done.stderr
    onnx.checker.check_model(onnx.load("piped"))


def test_a_redirected_document_is_utf8(command):
    expected = command("graph a.opnet")[1]
    assert not expected.isascii()
    assert shell("graph a.opnet", PYTHONIOENCODING="cp1252").stdout.decode() == expected


@pytest.mark.slow
@pytest.mark.parametrize(
    "line",
    [
        *(f"{name} a.opnet" for name in ("check", "summary", "graph")),
        *("check gone --format json", "ops", "errors", "new --schema", "--version"),
        "test relu --examples-only",
    ],
)
def test_a_closed_or_failing_output_gives_no_traceback(command, line):
    closed, failing = shell(f"{line} >&-"), shell(f"{line} 1< a.opnet")
    assert (closed.returncode, closed.stderr) == (int("gone" in line), b"")
    assert failing.returncode == 1 and failing.stderr.startswith(b"error[E_ARGUMENT]")
    assert failing.stderr.count(b"Bad file descriptor") == 1


def test_closed_streams(command):
    assert b"standard input: it is closed" in shell("check - <&-").stderr
    assert shell("check gone <&- >&- 2>&-").returncode == 1
    assert shell("summary a.opnet -o s.json >&-").returncode == 0
    assert json.loads(Path("s.json").read_text())["ok"]


def test_new_makes_the_projects_folder_and_may_replace_a_builtin(command):
    Path("pyproject.toml").write_text('[tool.opspec]\nspecs = ["src/ops", "more"]')
    status, text = command("new relu")
    assert status == 0 and "takes the place of the built-in `relu`" in text
    assert Path("src/ops/relu.toml").is_file() and command("check a.opnet")[0] == 0
    assert "already an op" in command("new relu")[1]
