"""The checkout's site, built by Zensical from plain pages and assets."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import opspec

pytestmark = pytest.mark.browser
ROOT = Path(__file__).parents[3]


@pytest.fixture(scope="module")
def site(tmp_path_factory, with_playground):
    folder = tmp_path_factory.mktemp("zensical")
    shutil.copytree(ROOT / "docs", folder / "docs", ignore=shutil.ignore_patterns("reference"))
    shutil.copytree(ROOT / "templates/project", folder / "templates/project")
    shutil.copy(ROOT / "mkdocs.yml", folder)
    (folder / "ops").mkdir()
    shutil.copy(ROOT / "templates/playground/start.toml", folder / "ops/mirror.toml")
    write = "opspec docs --zensical --no-plots --specs ops"
    for command in (write, "zensical build --strict -f zensical.yml"):
        arguments = [sys.executable, "-m", *command.split()]
        subprocess.run(arguments, cwd=folder, check=True, env=with_playground)
    return folder / "site"


@pytest.fixture(scope="module")
def origin(site, host):
    return host(site)


def test_the_sidebar_lists_the_ops_and_the_networks(visit):
    registry = opspec.Registry()
    page = visit("reference/ops/conv/")
    sidebar = page.locator(".md-sidebar--primary a:visible")
    neighbours = {name for name in registry if registry[name].spec.category == "convolution"}
    assert neighbours | {"Activation"} <= {text.strip() for text in sidebar.all_inner_texts()}
    page.locator(".md-tabs").get_by_role("link", name="Networks").click()
    page.wait_for_url("**/networks/")
    assert set(opspec.api.zoo_names()) <= {text.strip() for text in sidebar.all_inner_texts()}


def test_diagrams_lead_to_ops_and_sessions_are_copied_as_commands(visit, origin):
    page = visit("reference/networks/vit_base/")
    page.locator(".opspec-diagram a", has_text="patch_embed").click()
    page.wait_for_url(f"{origin}reference/ops/patch_embed/")
    page.goto(f"{origin}site/")
    page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    page.locator(".highlight", has_text="grep Input").get_by_title("Copy to clipboard").click()
    assert page.evaluate("navigator.clipboard.readText()").startswith("opspec docs")


def test_a_name_comes_first_in_the_search_and_the_filter(visit, origin):
    page = visit("reference/ops/")
    page.get_by_label("Filter the ops").fill("Dense")
    page.locator(".opspec-filter + .opspec-group").get_by_role("link", name="linear").wait_for()
    page.get_by_role("button", name="Search").click()
    page.get_by_role("combobox", name="Search").press_sequentially("torch.cat")
    page.locator(".opspec-named h1", has_text="concat").wait_for()
    page.keyboard.press("Enter")
    page.wait_for_url(f"{origin}reference/ops/concat/")


def test_the_playground_has_the_sites_own_ops(visit):
    page = visit("reference/ops/mirror/", scheme="dark")
    page.get_by_role("button", name="Edit here").first.click()
    assert page.locator(".pg-shape").inner_text() == "[B, 10]"
    assert page.locator(".pg").evaluate("node => node.style.colorScheme") == "dark"
    page.get_by_role("tab", name="PyTorch").click()
    page.locator(".pg-source", has_text="x.flip(1)").wait_for()
    page.get_by_role("button", name="Restore the example").click()
    assert page.locator(".opspec-network").first.is_visible()
