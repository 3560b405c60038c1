"""Keys and code are found by parsing, whatever else in the file looks like them."""

import tomllib
from pathlib import Path

import pytest

import opspec
from opspec.base import resources
from opspec.base.toml_places import places
from opspec.spec.format.files import File

TRICKY = '''# eps = 1 [args]
description = """
[args]
eps = \\""" ' """"
literal = \'\'\'[[examples]] \\\'\'\'\'
when = 1979-05-27 07:32:00.5Z  # ] }
numbers = [ 1.5e-3, -inf, # "
  { eps = 0x1f }, [ "]", '#' ],
]
[ other . "a.b" ]
eps = "x"
[args]
"e\\u0070s" . default = 1.0
'dim'={type="int",doc="eps = 2",deep.eps=true}
[[examples]]
doc = ""
[[examples]]
[[examples.steps]]
[examples.more]
doc = \'\'
'''
HEAD = 'version = 1\ncategory = "test"\nsummary = "A test."\nshape = "x[B, D] -> out[B, D]"\n'


def keys_in(value, key=()):
    children = value.items() if isinstance(value, dict) else ()
    for part, child in enumerate(value) if isinstance(value, list) else children:
        yield (*key, part)
        yield from keys_in(child, (*key, part))


def test_the_keys_are_those_that_tomllib_reads():
    texts = [path.read_text(encoding="utf-8") for path in resources.OPS.parent.rglob("*.toml")]
    for text in (TRICKY, TRICKY.replace("\n", "\r\n"), *texts):
        assert set(places(text)) == set(keys_in(tomllib.loads(text)))


@pytest.mark.parametrize(
    ("key", "line", "column"),
    [
        (("args",), 12, 2),
        (("args", "eps", "default"), 13, 14),
        (("args", "eps", "absent"), 13, 1),
        (("args", "dim", "deep", "eps"), 14, 38),
        (("other", "a.b", "eps"), 11, 1),
        (("numbers", 2, "eps"), 8, 5),
        (("examples", 1), 17, 3),
        (("examples", 1, "more", "doc"), 20, 1),
    ],
)
def test_a_key_is_found_where_it_is(key, line, column):
    assert File(Path("a.toml"), TRICKY).locate(key).start == (line, column)


@pytest.mark.parametrize(
    "encode", [str.encode, lambda t: t.replace("\n", "\r\n").encode("utf-8-sig")]
)
@pytest.mark.parametrize(
    ("text", "line"),
    [
        ('description = "return oops"\n[torch]\nforward = """\ny = x\nreturn oops\n"""', 9),
        ('[torch]\nforward = "y = x\\ny = y\\nreturn oops"\nsetup = "pass"', 6),
        ('[torch]\nforward = """y = \\\n\n   x\\u000ay = "\\\\n"\nreturn oops"""', 9),
        ("[torch]\nforward = '''\n\n  \n    y = '\\n'\n    return (x +\n      1 1)\n'''", 10),
        ('[torch]\nforward = "x"\nhelpers = [\n  "a = 1",\n  """\nb = 1\nc = = 2\n""",\n]', 11),
        ('[torch]\nforward = "x"\nbuffers.a = "oops = 1; return 1"\nbuffers.b = "oops"', 8),
        (
            'relations = [\n"D > 0",\n# D > E\n{ require = "D > E" },\n]\ntorch.forward = "x"',
            8,
        ),
        ('[let]\ntype = "1"\n[args]\n# a.type\nb.type = "int"\na = { type = "in" }', 10),
    ],
)
def test_a_mistake_is_shown_on_its_own_line(tmp_path, encode, text, line):
    (tmp_path / "mine.toml").write_bytes(encode(HEAD + text))
    with pytest.raises(opspec.Error) as caught:
        opspec.Registry(tmp_path)["mine"]
    assert caught.value.diagnostics[0].line == line


def test_the_same_code_in_two_places_has_two_places(registry_of):
    base = HEAD + 'reference = "x * 2"\ntorch.forward = "x * 2"\nlet.a = "D // 0"'
    own = '# D // 0\nextends = "_base"\ntorch.buffers.b = "1"\n'
    spec = registry_of(_base=base, mine=own + 'torch.buffers.c = "1"')["mine"].spec
    codes = [spec.reference[0], spec.torch.forward, *spec.torch.buffers.values()]
    spans = [*(spec.find(code.code) for code in codes), spec.find("a = D // 0")]
    found = [(Path(span.file).stem, span.line) for span in spans]
    assert found == [("_base", 5), ("_base", 6), ("mine", 3), ("mine", 4), ("_base", 7)]
