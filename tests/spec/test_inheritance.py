"""Parents, groups of arguments, and the rules that keep built-in specs easy to follow."""

import re
import tomllib

import pytest
import torch

import opspec
from opspec.spec.expanded import expanded_text
from opspec.spec.format import python
from opspec.spec.format.files import parse_toml
from opspec.spec.format.helpers import helper_files
from opspec.spec.format.inheritance import is_group
from opspec.spec.format.statements import statements

HEAD = 'version = 1\ncategory = "test"\nsummary = "A test."\nshape = "x[...] -> out[...]"\n'
BASE = HEAD + 'args.gain = { type = "int", default = 1 }\ntorch.forward = "x * gain"\n'
GROUP = """relations = [{ require = "low <= high", message = "{low} is above {high}" }]
args.low = { type = "int", default = 0 }
args.high = { type = "int", default = 2 }
verify.samples.high = [2, 5]
"""
CLIP = HEAD + 'takes.limits = ["low", "high"]\ntorch.forward = "x.clamp(low, high)"\n'
BUILTINS = opspec.Registry()


def value(registry, call="mine()"):
    plan = opspec.resolve(f"x[B, 1] -> out\n{call}", registry=registry)
    return plan.build()(torch.full((1, 1), 3.0)).item()


def refusal(registry):
    with pytest.raises(opspec.Error) as caught:
        registry["mine"]
    assert caught.value.code == "E_SPEC"
    return caught.value.diagnostics[0]


def places(diagnostic):
    return [(label.span.file.rpartition("/")[2], label.span.line) for label in diagnostic.labels]


def test_a_group_brings_arguments_with_their_relations_and_samples(registry_of, refused):
    registry = registry_of(**{"_limits.args": GROUP}, mine=CLIP + "args.high.default = 1")
    assert (value(registry), value(registry, "mine(high=2)")) == (1, 2)
    assert registry["mine"].spec.verify.samples == {"high": (2, 5)}
    assert "4 is above 1" in str(refused("x[B, 1] -> out\nmine(low=4)", registry=registry))
    assert "_limits.args" not in registry


@pytest.mark.parametrize(
    ("group", "spec", "file", "words"),
    [
        (GROUP, CLIP.replace("takes.limits", "takes.limit"), "mine", "no group of arguments"),
        (GROUP, CLIP.replace('"high"]', '"hihg"]'), "mine", "did you mean `high`"),
        (GROUP + 'macs = "0"', CLIP, "_limits.args", "may only have"),
    ],
)
def test_a_bad_group_is_refused_on_its_line(registry_of, group, spec, file, words):
    found = refusal(registry_of(**{"_limits.args": group}, mine=spec))
    assert found.span.file.endswith(f"{file}.toml")
    assert found.span.line == 5
    assert words in found.render()


@pytest.mark.parametrize(
    ("other", "line"),
    [
        ("args.gain.default = 2", "gain.default = 2"),
        ('args.gain = { type = "int", default = 1, min = 1 }', "gain.min = 1"),
        ('torch.forward.code = "x * 2"', 'forward = { code = "x * 2" }'),
        ('category = "other"', 'category = "other"'),
    ],
)
def test_parents_that_disagree_are_refused_with_the_line_that_settles_it(registry_of, other, line):
    mine = 'extends = ["_a", "_b"]\n'
    found = refusal(registry_of(_a=BASE, _b=f"\n{other}", mine=mine))
    assert [file for file, _ in places(found)] == ["_a.toml", "_b.toml"]
    assert places(found)[1][1] == 2
    table, fix = re.search(r"add (?:under (\S+)|at its top): (.*)", found.helps[0]).groups("")
    assert fix == line
    assert value(registry_of(mine=f"{mine}{table}\n{fix}")) in (3, 6)


def test_parents_may_not_define_a_helper_differently(registry_of):
    helper = "torch.helpers = '''\nSPARE = 1\ndef f(x):\n    return x * {}\n'''\n"
    mine = HEAD + 'extends = ["_a", "_b"]\ntorch.forward = "f(x)"\n'
    found = refusal(registry_of(_a=helper.format(2), _b="\n" + helper.format(3), mine=mine))
    assert "the helper `f`" in found.message
    assert places(found) == [("_a.toml", 3), ("_b.toml", 4)]
    assert value(registry_of(mine=mine + helper.format(4))) == 12
    assert value(registry_of(_b=helper.format(2), mine=mine)) == 6


@pytest.mark.parametrize("parents", ['"_a", "_b"', '"_b", "_a"', '"_base", "_a"', '"_a", "_base"'])
def test_overriding_a_shared_ancestor_is_no_disagreement(registry_of, parents):
    registry = registry_of(
        _base=BASE + 'relations = "gain > 0"',
        _a='extends = "_base"\nargs.gain.default = 2',
        _b='extends = "_base"\nmacs = "0"',
        mine=f"extends = [{parents}]",
    )
    assert (value(registry), len(registry["mine"].spec.relations)) == (6, 1)


def test_a_saved_model_opens_although_its_parents_disagree(registry_of, tmp_path):
    outer = HEAD + 'body = "mine()"'
    registry_of(_a=BASE, _b="args.gain.default = 2", mine=BASE, outer=outer)
    registry = registry_of(mine='extends = ["_a", "_b"]\nargs.gain.default = 2')
    model = opspec.resolve("x[B, 1] -> out\nmine()\nouter()", registry=registry).build()
    opspec.save(model, tmp_path / "model.safetensors")
    registry = registry_of(mine='extends = ["_a", "_b"]')
    loaded = opspec.load(tmp_path / "model.safetensors", registry=registry)
    assert loaded(torch.ones(1, 1)).item() == 4


@pytest.mark.parametrize("name", BUILTINS)
def test_a_builtin_has_one_parent_and_names_its_arguments(name):
    spec = BUILTINS[name].spec
    family = [file for file in spec.files if not is_group(file)]
    assert all(isinstance(parse_toml(file).get("extends", ""), str) for file in family)
    named = set()
    for file in family:
        table = parse_toml(file)
        arguments = {
            *table.get("args", ()),
            *(a for g in table.get("takes", {}).values() for a in g),
        }
        assert not (arguments and file.name.startswith("_")), "a fragment hides arguments"
        named |= arguments
    assert named == set(spec.args)


def test_a_builtin_file_imports_the_helpers_that_it_calls_and_defines_none():
    for op in BUILTINS.values():
        spec = op.spec
        tables = [(spec.verify.helpers, [reference.code for reference in spec.reference])]
        if spec.torch:
            codes = [code for _, code in python.snippets(spec.torch)] + [spec.torch.forward]
            tables.append((spec.torch.helpers, [code.code for code in codes if code]))
        for helpers, codes in tables:
            imported = [(spec.file_of(h), s) for h in helpers for s in statements(h)]
            assert all(statement.imports for _, statement in imported)
            names = {statement.binds[0] for _, statement in imported}
            for code in codes:
                own = {s.binds[0] for file, s in imported if file == spec.file_of(code)}
                assert python.names(code)[0] & names <= own, op.name


def test_every_builtin_expands_to_a_spec_that_means_the_same(registry_of):

    texts = {name: expanded_text(op.spec) for name, op in BUILTINS.items()}
    for name, op in registry_of(**texts).items():
        spec = BUILTINS[name].spec
        assert not {"extends", "takes"} & tomllib.loads(texts[name]).keys()
        assert list(op.spec.args.items()) == list(spec.args.items())
        assert helper_files(op.spec) == helper_files(spec)
        for key in ("relations", "let", "weights", "body", "reference", "examples", "description"):
            assert getattr(op.spec, key) == getattr(spec, key), (name, key)
