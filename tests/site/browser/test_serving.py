"""`opspec docs --serve` in a user's folder, with a page open that must reload by itself."""

import shutil
import socket
import subprocess
import sys
import time

import pytest

pytestmark = pytest.mark.browser
MIRROR = """
version = 1
category = "Sequence"
summary = "Follow the features with their reverse."
description = "![How it works](pictures/how.svg)"
shape = "x[B, D] -> out[B, E]"
relations = ["E == 2 * D"]
weights = {}
torch.forward = "torch.cat([x, x.flip(1)], dim=1)"
examples = [{ shape = "x[B, 5] -> out", network = "mirror()" }]
"""
MIXED = """
version = 1
category = "sequence"
summary = "Mirror, and mix."
shape = "x[B, D] -> out[B, D]"
body = "mirror(); out = linear(D)"
examples = [{ shape = "x[B, 5] -> out", network = "mixed()" }]
"""
PICTURE = '<svg xmlns="http://www.w3.org/2000/svg" width="{}" height="20"/>'


class Served:
    def __init__(self, folder):
        self.folder, self.ops, self.log = folder, folder / "ops", folder / "log"
        self.spec = self.ops / "mirror.toml"
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port = probe.getsockname()[1]
        self.origin = f"http://127.0.0.1:{self.port}/"

    @property
    def whole_builds(self):
        return self.log.read_text().count("Building documentation...")


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    served = Served(tmp_path_factory.mktemp("served"))
    (served.ops / "pictures").mkdir(parents=True)
    (served.folder / "theme").mkdir()
    (served.ops / "pictures/how.svg").write_text(PICTURE.format(30))
    (served.ops / "mixed.toml").write_text(MIXED)
    served.spec.write_text(MIRROR)
    options = f"--specs ops --templates theme --no-plots --serve --port {served.port}"
    command = [sys.executable, "-m", "opspec", "docs", *options.split()]
    with served.log.open("w") as log:
        server = subprocess.Popen(command, cwd=served.folder, stderr=log)
    try:
        while "Serving on" not in served.log.read_text():
            assert server.poll() is None, served.log.read_text()
            time.sleep(0.5)
        yield served
    finally:
        server.terminate()
        server.wait()


@pytest.fixture
def page(served, visit):
    """The op's page. A load may fail, since a reload cuts off those that are under way."""
    served.spec.write_text(MIRROR)
    page = visit("reference/ops/mirror/", origin=served.origin, may_fail=True)
    page.set_default_timeout(300_000)  # some changes take a whole build
    page.get_by_text("Follow the features").first.wait_for()
    return page


def test_an_edit_reaches_its_page_its_callers_and_the_search_with_no_whole_build(served, page):
    before = served.whole_builds
    served.spec.write_text(MIRROR.replace("Follow", "Chase").replace("2 * D", "3 * D"))
    page.get_by_text("Chase the features").first.wait_for()
    page.goto(f"{served.origin}reference/ops/mixed/")
    page.get_by_text("Parameters: 80").wait_for()
    index = page.request.get(f"{served.origin}search/search_index.json").text()
    assert "Chase the features" in index and "Follow the features" not in index
    assert served.whole_builds == before


def test_a_picture_beside_a_spec_is_shown_and_followed(served, page):
    shown = "width => document.querySelector('article img')?.naturalWidth === width"
    page.wait_for_function(shown, arg=30)
    (served.ops / "pictures/how.svg").write_text(PICTURE.format(400))
    page.wait_for_function(shown, arg=400)


def test_two_spellings_make_one_category(served, page):
    page.goto(f"{served.origin}reference/ops/")
    group = page.locator(".opspec-group", has=page.get_by_role("heading", name="Sequence"))
    assert {"attention", "mirror", "mixed"} <= set(group.locator("td a").all_inner_texts())
    assert group.count() == 1


def test_a_broken_spec_is_reported_in_the_browser_and_other_pages_stay(served, page):
    served.spec.write_text(MIRROR.replace("relations =", '"<b>relation" ='))
    report = page.get_by_role("alert")
    assert "mirror.toml:7" in report.inner_text() and "<b>relation" in report.inner_text()
    page.goto(f"{served.origin}reference/ops/conv/")
    assert page.inner_text("article h1").startswith("conv") and report.is_visible()
    served.spec.write_text(MIRROR)
    report.wait_for(state="detached")


def test_a_folder_is_followed_after_it_is_removed_and_restored(served, page):
    shutil.copytree(served.ops, served.folder / "kept")
    shutil.rmtree(served.ops.rename(served.folder / "gone"))  # at once, as far as the server sees
    page.get_by_role("alert").filter(has_text="does not exist").wait_for()
    (served.folder / "kept").rename(served.ops)
    page.get_by_role("alert").wait_for(state="detached")
    served.spec.write_text(MIRROR.replace("Follow", "Trail"))
    page.get_by_text("Trail the features").first.wait_for()


def test_a_template_is_followed(served, page):
    (served.folder / "theme/home.md.jinja").write_text("# Our own front page")
    page.goto(served.origin)
    page.get_by_role("heading", name="Our own front page").wait_for()


def test_a_new_spec_gets_a_page_and_a_place_in_the_sidebar(served, page):
    (served.ops / "glass.toml").write_text(MIRROR.replace("mirror()", "glass()"))
    page.locator(".md-sidebar--primary").get_by_role("link", name="glass").click()
    page.wait_for_url("**/ops/glass/")
