"""The JSON Schema agrees with the loader."""

import tomllib

import jsonschema
import pytest

import opspec
from opspec.base import resources
from opspec.spec.format.schema import json_schema

VALIDATOR = jsonschema.Draft7Validator(json_schema())
HEAD = 'version = 1\ncategory = "test"\nsummary = "A test."\nshape = "x[B] -> out[B]"\n'
BODY = '\n[torch]\nforward = "x"\n'


def test_it_is_a_valid_schema_with_help_for_every_key():
    jsonschema.Draft7Validator.check_schema(json_schema())
    assert all(key["description"] for key in json_schema()["properties"].values())


def test_every_built_in_spec_meets_it():
    paths = sorted(resources.OPS.rglob("*.toml"))
    assert len(paths) >= len(opspec.Registry())
    for path in paths:
        table = tomllib.loads(path.read_text("utf-8"))
        # A fragment may lack keys, as a file that extends one may.
        table = {"extends": [], **table} if path.name.startswith("_") else table
        assert [problem.message for problem in VALIDATOR.iter_errors(table)] == [], path.name


@pytest.mark.parametrize(
    ("text", "valid"),
    [
        (HEAD, True),
        (HEAD + 'relations = "B > 1"\nmacs = 0', True),
        (HEAD + 'relations = ["B > 1", { require = "B < 9", stricter = true }]', True),
        (HEAD + 'args.n = { type = "float", min = 0.5, default = 1 }', True),
        (HEAD.replace("version = 1", ""), False),
        (HEAD.replace("version = 1", 'version = "1"'), False),
        (HEAD + 'sumary = "x"', False),
        (HEAD + "macs = 1.5", False),
        (HEAD + 'relations = [{ when = "B > 1" }]', False),
        (HEAD + 'args.n = { type = "integer" }', False),
        (HEAD + "args.n = { min = 1 }", False),
        (HEAD + 'args.n = { type = "int", minimum = 1 }', False),
        (HEAD + 'weights.proj.weight = "[B]"', False),
        (HEAD + 'examples = [{ shape = "x[B] -> out" }]', False),
        (HEAD + 'examples = [{ shape = "x[B] -> out", network = "a()", error = "E_NO" }]', False),
    ],
)
def test_it_judges_a_spec_as_the_loader_does(registry_of, text, valid):
    assert VALIDATOR.is_valid(tomllib.loads(text + BODY)) is valid
    registry = registry_of(sample=text + BODY)
    if valid:
        assert registry["sample"].name == "sample"
    else:
        with pytest.raises(opspec.Error):
            registry["sample"]
