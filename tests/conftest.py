import pytest

import opspec


@pytest.fixture
def refused():
    """Resolves a network that must fail, and gives its error."""

    def resolve(text, **options):
        with pytest.raises(opspec.Error) as caught:
            opspec.resolve(text, **options)
        return caught.value

    return resolve


@pytest.fixture
def registry_of(tmp_path):
    """Writes specs, given by name, into a folder outside the checkout and gives their registry."""

    def make(**specs):
        folder = tmp_path / "my ops"
        folder.mkdir(exist_ok=True)
        for name, text in specs.items():
            (folder / f"{name}.toml").write_text(text, encoding="utf-8")
        return opspec.Registry(folder)

    return make
