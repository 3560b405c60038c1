import json

import pytest

import opspec
from opspec import cli


def listed(capsys, *words):
    assert cli.main(["ops", *words, "--format", "json"]) == 0
    return [op["name"] for op in json.loads(capsys.readouterr().out)["ops"]]


def test_the_list_has_every_op_under_its_category(capsys):
    assert cli.main(["ops"]) == 0
    text = capsys.readouterr().out
    assert [name for name in opspec.Registry() if f"\n  {name} " not in text] == []
    assert "\n  patch_embed " in text.partition("\nvision\n")[2]


def test_search(capsys):
    assert listed(capsys, "conv") == ["conv"]
    assert {"conv", "conv1d", "deconv"} <= set(listed(capsys, "conv", "--search"))
    assert listed(capsys, "GLOBAL", "avg") == ["global_avg_pool"]
    assert "adaptive_avg_pool" in listed(capsys, "nn.AdaptiveAvgPool2d")
    assert listed(capsys, "patch_e", "--category", "vision") == ["patch_embed"]


def test_a_page_in_the_terminal(capsys):
    assert cli.main(["ops", "patch_embed"]) == 0
    lines = capsys.readouterr().out.splitlines()
    assert lines[0] == "patch_embed(dim=?, patch_size, *, in_channels=?)"
    assert "  0      n0    patch_embed  x=[B, 3, 16, 16]  out=[B, 16, 32]" in lines
    assert "  Parameters: 1,568" in lines


def test_every_built_in_page_prints(capsys):
    for name in opspec.Registry():
        assert cli.main(["ops", name]) == 0
        assert capsys.readouterr().out.startswith(f"{name}(")


@pytest.mark.parametrize("words", [["loud"], ["--category", "mine"]])
def test_control_characters_do_not_reach_the_terminal(tmp_path, capsys, words):
    (tmp_path / "loud.toml").write_text(
        'version = 1\ncategory = "mine"\nsummary = "a\\u001b[31m <b> | *c*"\n'
        'shape = "x[B] -> out[B]"\ntorch.forward = "x"'
    )
    assert cli.main(["ops", *words, "--specs", str(tmp_path)]) == 0
    assert "a [31m <b> | *c*" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("words", "advice"),
    [(["patch_embedd"], "`patch_embed`"), (["--category", "visio"], "`vision`")],
)
def test_a_near_miss_gets_a_suggestion(capsys, words, advice):
    assert cli.main(["ops", *words]) == 1
    assert f"did you mean {advice}" in capsys.readouterr().err
