"""`opspec lsp` as a process. The tests share one, which must end cleanly and without torch."""

import runpy
import subprocess
import sys
from pathlib import Path

import pytest

import opspec

Client = runpy.run_path(str(Path(__file__).with_name("client.py")))["Client"]
WIDENED = "x[B, 4] -> out\nwiden()\n"


@pytest.fixture(scope="module")
def named_specs(tmp_path_factory):
    return tmp_path_factory.mktemp("named")


@pytest.fixture(scope="module")
def server(tmp_path_factory, named_specs):
    client = Client(tmp_path_factory.mktemp("root"), "--stdio", "--specs", str(named_specs))
    yield client
    assert client.stop() == "imported: []\n"


@pytest.fixture
def client(server):
    yield server
    for uri in list(server.versions):
        server.close(uri)
        server.diagnostics(uri)


@pytest.fixture
def net(tmp_path):
    return tmp_path / "my nét.opnet"


@pytest.fixture
def ops(tmp_path):
    (tmp_path / "pyproject.toml").write_text('[tool.opspec]\nspecs = ["ops"]\n')
    (tmp_path / "ops").mkdir()
    return tmp_path / "ops"


def shapes(client, file):
    return [hint["label"] for hint in client.hints(file)]


def saying(words):
    return lambda found: any(words in each["message"] for each in found)


def none(found):
    return not found


def fixed(text, action, line_end="\n"):
    """The text after a quick fix of one line, counted in UTF-16."""
    ((edit,),) = action["edit"]["changes"].values()
    start, end = edit["range"]["start"], edit["range"]["end"]
    lines = text.split(line_end)
    units = lines[start["line"]].encode("utf-16-le")
    before, after = units[: 2 * start["character"]], units[2 * end["character"] :]
    lines[start["line"]] = before.decode("utf-16-le") + edit["newText"] + after.decode("utf-16-le")
    return line_end.join(lines)


@pytest.mark.parametrize(("start", "line_end"), [("", "\n"), ("\ufeff", "\r\n"), ("", "\r")])
def test_places_are_in_utf_16_whatever_ends_the_lines(client, net, start, line_end):
    lines = [f"{start}x[B, 4]:flot32 -> out", "# \f\u2028", 'a = "😀é"; linaer(3)', ""]
    text = line_end.join(lines)
    for _ in range(2):
        client.write(net, text)
        text = fixed(text, client.fixes(net)[0], line_end)
    assert text == line_end.join(lines).replace("flot", "float").replace("aer", "ear")
    client.write(net, text)
    assert [hint["position"] for hint in client.hints(net)] == [{"line": 2, "character": 20}]
    assert client.at(net, "hover", 2, 11)["range"]["start"] == {"line": 2, "character": 11}
    assert client.at(net, "signatureHelp", 2, 17) is None
    assert client.at(net, "signatureHelp", 2, 18)["activeParameter"] == 1
    assert client.at(net, "hover", 99, 99) is None


def test_a_new_line_ends_as_the_others_do(client, net):
    text = "x[B, 3, 4] -> out[B, 5]\r\nlinear()\r\n"
    client.write(net, text)
    assert client.fixes(net, 0, 0) == []
    assert fixed(text, client.fixes(net, 1, 1)[0], "\r\n") == text.replace("li", "flatten()\r\nli")


def test_a_mistake_gets_its_advice_and_its_other_lines(client, net):
    client.write(net, "x[B, 12] -> out[B, 4, 5]\nlinear(18)\nrelu()\nreshape(4)\n")
    (found,) = client.diagnostics(net, saying("help: `out_features` = 20"))
    assert (found["code"], found["range"]["start"]["line"]) == ("E_CONSTRAINT", 3)
    assert 1 in [each["location"]["range"]["start"]["line"] for each in found["relatedInformation"]]
    client.close(net)
    client.diagnostics(net, none)


def test_hints_survive_each_letter_of_a_new_line(client, net):
    client.write(net, "x[B, 4] -> out[B, 2]\nlinear(6)\nlinear()\n")
    before = shapes(client, net)
    line = "h = dropout(p=0.1"
    for cut in range(1, len(line) + 1):
        client.write(net, f"x[B, 4] -> out[B, 2]\nlinear(6)\n{line[:cut]}\nlinear()\n")
        assert shapes(client, net) == before == ["[B, 6]", "out_features=2", "[B, 2]"]


def test_a_burst_of_edits_ends_with_the_last_one_s_answer(client, net):
    text = opspec.zoo("resnet50").read_text()
    for width in range(30):
        client.write(net, f"{text}\nlinear({width}, in_features=7)\n")
    client.write(net, f"{text}\nnothing()\n")
    (found,) = client.diagnostics(net)
    assert "`nothing`" in found["message"]


def test_an_op_s_page_comes_with_the_chosen_completion(client, net):
    client.write(net, "x[B, 4] -> out\nlin")
    (item,) = [i for i in client.at(net, "completion", 1, 3) if i["label"] == "linear"]
    assert item["textEdit"]["range"]["start"] == {"line": 1, "character": 0}
    page = client.request("completionItem/resolve", **item)["documentation"]["value"]
    assert "learned matrix" in page


def test_a_text_with_no_file_is_served(client):
    client.write("untitled:1", "x[B, 4] -> out\ndef f(x):\n    linear(2)\nf()")
    assert client.at("untitled:1", "definition", 3, 0)["uri"] == "untitled:1"
    assert shapes(client, "untitled:1") == ["[B, 2]", "[B, 2]"]


def test_an_import_counts_as_the_editor_has_it(client, net, tmp_path):
    parts = tmp_path / "parts.opnet"
    client.write(net, "x[B, 4] -> out\nfrom parts import f\nf()\n")
    client.diagnostics(net, saying("there is no file"))
    refreshes = client.refreshes
    parts.write_text("def f(x):\n    linear(2)\n")
    client.diagnostics(net, none)  # with no word from the editor
    client.write(parts, "\n\ndef f(x):\n    linaer(3)\n")
    client.diagnostics(net, saying("in parts.opnet, line 4"))
    assert list(client.fixes(net)[0]["edit"]["changes"]) == [parts.as_uri()]
    assert client.at(net, "definition", 2, 0)["range"]["start"] == {"line": 2, "character": 4}
    client.close(parts)
    assert shapes(client, net) == ["[B, 2]"]
    assert client.refreshes > refreshes


def test_a_project_s_specs_are_followed_as_they_change(client, net, ops, spec):
    file = ops / "widen.toml"
    client.write(net, WIDENED)
    client.diagnostics(net, saying("no op named `widen`"))
    file.write_text(spec)
    assert shapes(client, net) == ["[B, 8]"]
    assert client.at(net, "definition", 1, 0)["uri"] == file.as_uri()
    file.write_text(spec.replace("default = 2", "default = 3"))
    assert shapes(client, net) == ["[B, 12]"]
    client.write(file, spec.replace("default = 2", "default = 4"))
    assert shapes(client, net) == ["[B, 16]"]
    client.diagnostics(file, saying("16"))
    client.write(file, spec.replace("summary", "sumary"))
    client.diagnostics(net, saying("in widen.toml, line 3"))
    client.close(file)
    file.unlink()
    client.diagnostics(net, saying("no op named `widen`"))


def test_a_spec_counts_before_it_is_first_saved(client, net, ops, spec):
    client.write(ops / "widen.toml", spec)
    client.write(net, WIDENED)
    assert shapes(client, net) == shapes(client, ops / "widen.toml") == ["[B, 8]"]


def test_a_project_reached_through_a_link_is_the_same(client, ops, spec, tmp_path_factory):
    link = tmp_path_factory.mktemp("elsewhere") / "link"
    link.symlink_to(ops.parent)
    (ops / "widen.toml").write_text(spec)
    client.write(link / "ops" / "widen.toml", spec.replace("default = 2", "default = 3"))
    client.write(link / "net.opnet", WIDENED)
    assert shapes(client, link / "net.opnet") == ["[B, 12]"]
    assert client.at(link / "net.opnet", "definition", 1, 0)["uri"].startswith(link.as_uri())


def test_a_broken_project_is_reported_until_it_is_mended(client, net, ops):
    ops.rmdir()
    client.write(net, "x[B, 4] -> out\nrelu()\n")
    client.diagnostics(net, saying("there is no folder `ops`"))
    ops.mkdir()
    client.diagnostics(net, none)


def test_a_folder_on_the_command_line_serves_every_file(client, net, named_specs, spec):
    (named_specs / "wide.toml").write_text(spec)
    client.write(net, "x[B, 4] -> out\nwide()\n")
    assert shapes(client, net) == ["[B, 8]"]


def test_only_toml_that_is_a_spec_is_checked(client, tmp_path, spec):
    (tmp_path / "_base.toml").write_text("related = []")
    client.write(other := tmp_path / "Cargo.toml", "[package]\nname =")
    client.write(loose := tmp_path / "widen.toml", f'extends = "_base"\n{spec}')
    assert client.diagnostics(loose) == []
    client.write(loose, "version =")
    client.diagnostics(loose, saying("not valid TOML"))
    assert client.hints(other) is None
    assert other.as_uri() not in client.published


def test_a_text_past_the_limits_is_refused(client, net):
    client.write(net, "x[B, 4] -> out\n" + "#" * 2**22)
    assert [found["code"] for found in client.diagnostics(net)] == ["E_LIMIT"]
    assert client.hints(net) == []


@pytest.mark.slow
def test_it_ends_when_the_editor_is_gone():
    command = [sys.executable, "-m", "opspec", "lsp"]
    done = subprocess.run(command, input=b"", capture_output=True, timeout=60)
    assert (done.returncode, done.stdout, done.stderr) == (0, b"", b"")
