import gc
import os

import pytest

import opspec

# No site that a test builds fetches or copies the playground's packages, unless the test asks.
os.environ["OPSPEC_PLAYGROUND"] = "off"


def pytest_collection_finish():
    """Searching the imports and the collected tests for cycles would take much of a run."""
    gc.freeze()
    gc.set_threshold(20_000)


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


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Puts a package with these specs and an entry point on the import path."""

    def make(package, entry_point=None, **specs):
        site = tmp_path / f"site of {package}"
        folder, info = site / package / "ops", site / f"{package}-1.dist-info"
        folder.mkdir(parents=True, exist_ok=True)
        info.mkdir(exist_ok=True)
        (site / package / "__init__.py").write_text("raise SystemExit('imported')")
        (info / "METADATA").write_text(f"Name: {package.replace('_', '-')}\nVersion: 1\n")
        value = entry_point or f"{package}.ops"
        (info / "entry_points.txt").write_text(f"[opspec.specs]\nops = {value}\n")
        for name, text in specs.items():
            (folder / f"{name}.toml").write_text(text, encoding="utf-8")
        monkeypatch.syspath_prepend(site)
        return folder

    return make
