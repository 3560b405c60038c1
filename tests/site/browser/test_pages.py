"""What is on the pages: all of them as built, and some as they are used."""

import ast
import doctest
import html
import re
from html.parser import HTMLParser
from urllib.parse import unquote, urljoin, urlsplit

import pytest

import opspec

pytestmark = pytest.mark.browser
MARKUP = re.compile(
    r"`|\*\*|\]\(|\$|\\[a-z]|&#?\w+;|\|.*\||\{ *[.:]|^\s*(?:[-*]|#+) |</?\w+>", re.M
)


class Page(HTMLParser):
    """Its anchors, the links that a reader may follow, what it loads, and its article's prose."""

    def __init__(self, path):
        super().__init__()
        self.ids, self.links, self.loads, self.prose = set(), set(), set(), []
        self.inside = dict.fromkeys(["article", "code", "svg"], 0)
        self.text = path.read_text("utf-8")
        self.feed(re.sub(r"</?span\b[^>]*>", "", self.text))

    def handle_starttag(self, tag, attrs):
        attrs = dict(attrs)
        self.ids.add(attrs.get("id"))
        self.inside[tag] = self.inside.get(tag, 0) + 1
        if address := attrs.get("href") or attrs.get("src"):
            (self.links if tag == "a" else self.loads).add(address)

    def handle_endtag(self, tag):
        self.inside[tag] -= 1

    def handle_data(self, data):
        if self.inside["article"] and not (self.inside["code"] or self.inside["svg"]):
            self.prose.append(data)


@pytest.fixture(scope="module")
def pages(site):
    return {path: Page(path) for path in [*site.rglob("index.html"), *site.rglob("diagrams/*")]}


def copied(page, block):
    page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    block.get_by_title("Copy to clipboard").click()
    return page.evaluate("navigator.clipboard.readText()")


def test_no_link_is_dead_and_nothing_loads_from_another_host(site, pages):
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
                anchors = pages[file].ids if file in pages else ()
                is_known = not target.fragment or target.fragment in anchors
                good = file.is_file() and is_known
            if not good:
                problems.append((str(path.relative_to(site)), address))
    assert problems == []


def test_no_page_shows_raw_markup(pages):
    prose = [(path.parent.name, text) for path, page in pages.items() for text in page.prose]
    assert len(prose) > len(pages)
    assert [(name, text) for name, text in prose if MARKUP.search(text)] == []


def test_every_example_does_what_its_page_says_when_copied(site, pages):
    registry = opspec.Registry()
    for name in registry:
        text = pages[site / f"reference/ops/{name}/index.html"].text
        blocks = re.findall(r'class="[^"]*opspec-network.*?<code>(.*?)</code>', text, re.S)
        for block, example in zip(blocks, registry[name].spec.examples, strict=True):
            network = html.unescape(re.sub(r"<[^>]+>", "", block))
            try:
                outcome = opspec.resolve(network, dtype=example.dtype) and None
            except opspec.Error as caught:
                outcome = caught.code
            assert outcome == example.error, network


def test_an_example_is_copied_with_its_contract(visit):
    page = visit("reference/ops/conv/")
    network = copied(page, page.locator(".opspec-network", has_text="x[B, 3, ?, ?]"))
    assert opspec.resolve(network).input_shapes == {"x": ("B", 3, 10, 14)}


def test_a_zoo_network_is_copied_whole(visit):
    page = visit("reference/networks/vit_base/")
    network = copied(page, page.locator(".highlight").first)
    assert network.strip() == opspec.zoo("vit_base").read_text().strip()


def test_a_session_is_copied_as_its_commands(visit):
    page = visit("site/")
    assert copied(page, page.locator(".highlight", has_text="grep Input")) == (
        "opspec docs --specs ops --no-plots\ngrep Input opspec-docs/docs/reference/ops/mirror.md"
    )


@pytest.mark.parametrize("name", ["models", "getting-started"])
def test_a_python_session_is_copied_as_what_doctest_would_run(visit, name):
    page = visit(f"{name}/")
    blocks = page.locator(".highlight", has=page.locator(".gp", has_text=">>>")).all()
    assert blocks
    for block in blocks:
        examples = doctest.DocTestParser().get_examples(block.locator("code").text_content())
        expected = "".join(example.source for example in examples)
        assert ast.dump(ast.parse(copied(page, block))) == ast.dump(ast.parse(expected))


def test_an_op_page_has_its_call_its_rules_and_its_real_limits(visit):
    page = visit("reference/ops/attention/")
    assert page.locator("article code").first.inner_text().startswith("attention(\n    heads, *,")
    assert page.get_by_text("heads must divide D unless head_dim is given").is_visible()
    row = page.locator("tr", has_text="Number of query heads")
    assert ">= 1; <= 2147483647" in row.inner_text()
    style = "e => [+getComputedStyle(e).fontWeight, parseFloat(getComputedStyle(e).fontSize)]"
    real, usual = (row.get_by_text(text).evaluate(style) for text in (">= 1", "<= 2147483647"))
    assert real[0] > usual[0] and real[1] > usual[1]


def test_the_dtype_page_says_that_an_input_takes_the_dtype_of_its_uses(visit):
    assert "the dtype that its uses need" in visit("reference/errors/E_DTYPE/").inner_text(
        "article"
    )
    assert opspec.resolve("ids[B, T] -> out\nembedding(10, 4)").input_dtypes == {"ids": "int64"}


def test_an_activation_has_its_curve(visit):
    assert visit("reference/ops/gelu/").locator("polyline.value").bounding_box()["height"] > 100


def test_a_missing_page_under_a_sub_path_has_styles_and_stays_in_the_site(visit, origin):
    page = visit("reference/no/such/page/", may_fail=True)
    page.wait_for_function(
        "(header = document.querySelector('.md-header'))"
        " && getComputedStyle(header).position === 'sticky'"
    )
    page.locator(".md-tabs").get_by_role("link", name="Networks").click()
    page.wait_for_url(f"{origin}reference/networks/")


def test_the_site_works_from_disk(visit, site):
    page = visit("index.html", origin=f"{site.as_uri()}/", may_fail=True)
    page.locator(".md-tabs").get_by_role("link", name="Networks").click()
    page.locator("article").get_by_role("link", name="vit_base", exact=True).click()
    page.locator(".opspec-diagram a", has_text="patch_embed").click()
    page.wait_for_url("**/ops/patch_embed/index.html")
    page.get_by_role("textbox", name="Search").press_sequentially("Dense")
    page.locator(".opspec-named a").first.click()
    page.wait_for_url("**/ops/linear/index.html")
    assert page.inner_text("article h1").startswith("linear")
