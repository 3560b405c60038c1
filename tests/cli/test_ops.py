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


def test_an_exact_name_comes_first(capsys):
    assert listed(capsys, "--search", "torch.nn.Conv2d") == ["conv"]
    assert listed(capsys, "patch_embed()") == ["patch_embed"]
    first, *others = listed(capsys, "--search", "sigmoid")
    assert first == "sigmoid" and "hardsigmoid" in others
    assert cli.main(["ops", "Conv2D"]) == 0
    assert capsys.readouterr().out.startswith("Known as Conv2D\n  conv ")


def test_a_page_in_the_terminal(capsys):
    assert cli.main(["ops", "patch_embed"]) == 0
    lines = capsys.readouterr().out.splitlines()
    assert lines[0] == "patch_embed(dim=?, patch_size, *, in_channels=?)"
    assert "  0      n0    patch_embed  x=[B, 3, 16, 16]  out=[B, 16, 32]" in lines
    assert "  Parameters: 1,568" in lines


def test_a_page_has_the_names_in_other_libraries(capsys):
    assert cli.main(["ops", "gelu"]) == 0
    assert "In PyTorch: nn.GELU, F.gelu" in capsys.readouterr().out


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


def test_an_expanded_spec_says_where_each_key_is_from(capsys, registry_of):
    folder = registry_of(mine='extends = ["conv", "_more"]\nargs.bias.default = false').folders[0]
    (folder / "lib").mkdir()
    (folder / "lib/_more.toml").write_text('\ntorch.helpers = "from .gain import GAIN"')
    (folder / "lib/gain.py").write_text("GAIN = 2")
    words = ["ops", "mine", "--expanded", "--specs", str(folder)]
    assert cli.main(words) == 0
    text = capsys.readouterr().out
    assert "\nbias.default = false  # mine.toml:2\n" in text
    assert '\nbias.type = "bool"  # built-in convolution/_filters.args.toml:' in text
    assert '"from .lib.gain import GAIN",  # lib/_more.toml:2\n' in text
    copy = registry_of(copy=text)["copy"].spec
    assert copy.args["bias"].default is False
    assert [file.path.name for file in copy.own_helper_files] == ["gain.py"]

    assert cli.main([*words, "--format", "json"]) == 0
    (found,) = json.loads(capsys.readouterr().out)["ops"]
    assert found["spec"]["args"]["bias"]["default"] is False
    origin = {"key": ["args", "bias", "default"], "file": str(folder / "mine.toml"), "line": 2}
    assert origin in found["origins"]


@pytest.mark.parametrize(("words", "told"), [([], "needs the name"), (["konv"], "mean `conv`")])
def test_expanding_needs_an_op(capsys, words, told):
    assert cli.main(["ops", *words, "--expanded"]) != 0
    assert told in "".join(capsys.readouterr())
