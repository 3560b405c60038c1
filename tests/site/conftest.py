import textwrap

import markdown
import pytest
import yaml

import opspec
from opspec.base import resources
from opspec.site.op_page import OpPage
from opspec.site.reference import op_files
from opspec.site.render import Templates

MIRROR = """
version = 1
category = "shape"
summary = "Follow the features with their reverse."
shape = "x[B, D] -> out[B, E]"
relations = ["E == 2 * D"]
macs = "0"
weights = {}
torch.forward = "torch.cat([x, x.flip(1)], dim=1)"

[[examples]]
shape = "x[B, 5] -> out"
network = "mirror()"
"""


@pytest.fixture
def ops(tmp_path, monkeypatch):
    """A folder with one spec, inside an otherwise empty working directory."""
    monkeypatch.chdir(tmp_path)
    folder = tmp_path / "my ops"
    folder.mkdir()
    (folder / "mirror.toml").write_text(MIRROR)
    return folder


@pytest.fixture
def page(ops):
    """The Markdown of an op's page, after writing its spec if one is given."""

    def page(name, spec=None, **options):
        if spec:
            (ops / f"{name}.toml").write_text(textwrap.dedent(spec), encoding="utf-8")
        files = op_files(OpPage(name, opspec.Registry(ops)), Templates(), **options)
        return next(iter(files.values()))

    return page


@pytest.fixture(scope="session")
def to_html():
    """Converts Markdown with the site's own extensions."""
    theme = yaml.safe_load((resources.TEMPLATES / "project" / "theme.yml").read_text())
    names = [e if isinstance(e, str) else next(iter(e)) for e in theme["markdown_extensions"]]
    converter = markdown.Markdown(extensions=names)
    return lambda text: converter.reset().convert(text)
