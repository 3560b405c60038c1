"""The checkout's site, built strictly and then used in Chromium over the loopback interface."""

import shutil
import subprocess
import sys
import threading
from functools import partial
from html.parser import HTMLParser
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import unquote, urljoin, urlsplit

import pytest

import opspec

pytestmark = pytest.mark.browser
ROOT = Path(__file__).parents[2]
PAGES = [
    "",
    "getting-started/",
    "reference/ops/",
    "reference/ops/patch_embed/",
    "reference/ops/gelu/",
    "reference/ops/transformer_block/",
    "reference/networks/vit_base/",
    "reference/errors/E_CONSTRAINT/",
    "reference/spec-format/",
]


class Quiet(SimpleHTTPRequestHandler):
    def log_message(self, *_):
        pass


class Addresses(HTMLParser):
    """A page's anchors, the links that a reader may follow, and what it loads by itself."""

    def __init__(self, path):
        super().__init__()
        self.ids, self.links, self.loads = set(), set(), set()
        self.feed(path.read_text("utf-8"))

    def handle_starttag(self, tag, attrs):
        attrs = dict(attrs)
        self.ids.add(attrs.get("id"))
        if address := attrs.get("href") or attrs.get("src"):
            (self.links if tag == "a" else self.loads).add(address)


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    command = [sys.executable, "-m", "mkdocs", "build", "--strict", "--site-dir", folder]
    subprocess.run(command, cwd=ROOT, check=True)
    return folder


@pytest.fixture(scope="module")
def origin(site):
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Quiet, directory=site)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/"
        server.shutdown()


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    program = shutil.which("chromium") or shutil.which("chromium-browser")
    assert program, "these tests need chromium on PATH"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


@pytest.fixture
def visit(browser, origin):
    """Opens a page. The test fails on a console error, a failed load or an outside request."""
    problems, contexts = [], []

    def refuse(route):
        problems.append(f"outside request: {route.request.url}")
        route.abort()

    def visit(path, width=1280, scheme="light"):
        context = browser.new_context(viewport={"width": width, "height": 900}, color_scheme=scheme)
        contexts.append(context)
        context.route(lambda url: not url.startswith(origin), refuse)
        page = context.new_page()
        page.set_default_timeout(30_000)
        page.on("console", lambda note: note.type == "error" and problems.append(note.text))
        page.on("pageerror", lambda problem: problems.append(str(problem)))
        page.on("response", lambda reply: reply.status >= 400 and problems.append(reply.url))
        page.goto(origin + path)
        return page

    yield visit
    for context in contexts:
        context.close()
    assert problems == []


def test_no_link_is_dead_and_nothing_loads_from_another_host(site):
    pages = {path: Addresses(path) for path in site.rglob("index.html")}
    assert len(pages) > len(opspec.Registry())
    problems = []
    for path, page in pages.items():
        for address in page.links | page.loads:
            target = urlsplit(urljoin(f"/{path.relative_to(site).as_posix()}", address))
            file = site / unquote(target.path).lstrip("/")
            file = file / "index.html" if file.is_dir() else file
            if target.netloc:
                good = address not in page.loads
            else:
                good = file.is_file() and (
                    not target.fragment or target.fragment in pages[file].ids
                )
            if not good:
                problems.append((str(path.relative_to(site)), address))
    assert problems == []


@pytest.mark.parametrize(
    ("words", "op"),
    [("patch_embed", "patch_embed"), ("torch.nn.LazyConv2d", "conv"), ("DepthwiseConv2D", "conv")],
)
def test_search_finds_an_op(visit, words, op):
    page = visit("")
    page.get_by_role("textbox", name="Search").press_sequentially(words)
    page.locator(".md-search-result__item").first.wait_for()
    page.wait_for_function(
        f"document.querySelector('.md-search-result__link').pathname === '/reference/ops/{op}/'"
    )


def test_the_index_filters_by_text_and_category(visit):
    page = visit("reference/ops/")
    names = page.locator(".opspec-group tbody tr:visible td:first-child")
    registry = opspec.Registry()
    assert sorted(names.all_inner_texts()) == list(registry)
    page.get_by_label("Category").select_option("vision")
    assert names.all_inner_texts() == [n for n in registry if registry[n].spec.category == "vision"]
    page.get_by_label("Filter the ops").fill("Token patch_e")
    assert names.all_inner_texts() == ["patch_embed"]
    page.get_by_label("Category").select_option("activation")
    assert page.locator(".opspec-group:visible").count() == 0
    assert page.locator(".opspec-filter output").inner_text() == "No ops"


@pytest.mark.parametrize("path", ["ops/transformer_block/", "networks/vit_base/"])
def test_diagrams_draw(visit, path):
    image = visit(f"reference/{path}").locator(".opspec-diagram svg").first
    assert image.bounding_box()["height"] > 100


def test_an_activation_has_its_curve(visit):
    assert visit("reference/ops/gelu/").locator("polyline.value").bounding_box()["height"] > 100


def test_code_can_be_copied(visit):
    page = visit("reference/networks/vit_base/")
    page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    page.get_by_title("Copy to clipboard").first.click()
    copied = page.evaluate("navigator.clipboard.readText()")
    assert copied.strip() == opspec.zoo("vit_base").read_text().strip()


@pytest.mark.parametrize("path", PAGES)
def test_a_page_fits_a_phone_and_follows_dark_mode(visit, path):
    page = visit(path, width=375, scheme="dark")
    assert page.evaluate("document.documentElement.scrollWidth") <= 375
    assert page.locator("body").get_attribute("data-md-color-scheme") == "slate"
