import json
import posixpath
import re

import pytest

import opspec
from opspec.base.diagnostics import CODES
from opspec.site.markup import page_name
from opspec.site.reference import reference
from opspec.site.render import Templates
from opspec.spec.format.schema import json_schema
from opspec.symbolic.functions import FUNCTIONS, SCOPED_FUNCTIONS


@pytest.fixture(scope="module")
def files():
    return reference(opspec.Registry(), Templates(), None).files


def test_every_op_network_and_code_has_a_page_that_its_index_lists(files):
    sections = {"ops": opspec.Registry(), "networks": opspec.api.zoo_names(), "errors": CODES}
    for folder, names in sections.items():
        for name in names:
            assert f"# {name}" in files[f"{folder}/{name}.md"].splitlines()[:6]
            assert f"]({name}.md)" in files[f"{folder}/index.md"]


def test_every_link_leads_to_a_generated_file(files):
    links = [
        posixpath.normpath(posixpath.join(posixpath.dirname(name), target))
        for name, text in files.items()
        for target in re.findall(r"\]\(([\w./-]+\.(?:md|svg|json))[#)]", text)
    ]
    assert len(links) > len(files)
    assert set(links) <= files.keys()


def test_related_ops_exist():
    registry = opspec.Registry()
    assert [(n, r) for n in registry for r in registry[n].spec.related if r not in registry] == []


def test_an_op_links_to_networks_that_use_it_inside_a_composite(files):
    assert "(../networks/vit_base.md)" in files["ops/attention.md"]
    assert "(../networks/vit_base.md)" not in files["ops/max_pool.md"]


def test_a_network_page_has_source_diagram_and_summary(files):
    page = files["networks/vit_base.md"]
    assert opspec.zoo("vit_base").read_text().strip() in page
    assert "86,396,938" in page and "17,563,657,728" in page
    assert "patch_embed" in files["networks/diagrams/vit_base-1.svg"]


def test_the_format_page_has_every_key_and_a_worked_example_of_every_function(files):
    def keys(schema):
        if isinstance(schema, dict):
            yield from schema.get("properties", ())
            schema = [v for k, v in schema.items() if k != "properties"] + list(
                schema.get("properties", {}).values()
            )
        for part in schema if isinstance(schema, list) else ():
            yield from keys(part)

    page = files["spec-format.md"]
    assert json.loads(files["spec.schema.json"]) == json_schema()
    assert {"binds", "forward"} <= set(keys(json_schema()))
    assert [key for key in keys(json_schema()) if f"\n| `{key}` |" not in page] == []
    for name in FUNCTIONS | SCOPED_FUNCTIONS:
        assert re.search(rf"^\| `{name}` \| .+ \| `{name}\(.+\)` \| `.+` \|$", page, re.M), name
    assert "| `window([32, 20], 3, 2, 1)` | `[16, 10]` |" in page


def test_an_op_named_index_does_not_replace_the_index():
    assert page_name("index") != "index.md"


@pytest.mark.parametrize("text", ["ok\n{% if %}", "ok\n{{ missing }}", "ok\n{{ 1 / 0 }}"])
def test_a_broken_template_is_reported_with_its_line(tmp_path, text):
    (tmp_path / "op.md.jinja").write_text(text)
    with pytest.raises(opspec.Error, match=r"op\.md\.jinja:2"):
        Templates([tmp_path]).render("op.md.jinja")
