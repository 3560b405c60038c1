"""Diagrams, dark mode and phones."""

import pytest

pytestmark = pytest.mark.browser
PHONE = 390
PAGES = [
    "",
    "getting-started/",
    "reference/ops/",
    "reference/ops/from-keras/",
    "reference/ops/conv/",
    "reference/ops/gelu/",
    "reference/ops/decoder_block/",
    "reference/networks/",
    "reference/networks/vit_base/",
    "reference/errors/E_CONSTRAINT/",
    "reference/spec-format/",
]
CUT = """() => [...document.querySelectorAll("td, :is(td, .opspec-wrapped, .opspec-call) *")]
    .filter((cell) => cell.getBoundingClientRect().right > innerWidth)
    .map((cell) => cell.textContent)"""
LIGHTNESS = r"colour => colour.match(/[\d.]+/g).slice(0, 3).reduce((sum, c) => sum + c / 765, 0)"


def test_pages_fit_a_phone_and_follow_dark_mode(visit, origin):
    page = visit("", width=PHONE, scheme="dark")
    for path in PAGES:
        page.goto(origin + path)
        assert page.evaluate("document.documentElement.scrollWidth") <= PHONE, path
        assert page.evaluate(CUT) == [], path
        assert page.locator("body").get_attribute("data-md-color-scheme") == "slate"


def test_a_summary_keeps_its_numbers_whole_on_a_phone_and_its_columns_elsewhere(visit):
    page = visit("reference/networks/vit_base/")
    summary = page.locator("code", has_text="Total parameters")
    printed = summary.inner_text()
    page.set_viewport_size({"width": PHONE, "height": 900})
    page.locator(".opspec-wrapped").wait_for()
    assert summary.evaluate("code => code.scrollWidth <= code.clientWidth")
    assert summary.inner_text().split() == printed.replace("──", "  ").replace(" ─", " ").split()
    page.set_viewport_size({"width": 1280, "height": 900})
    page.locator(".opspec-wrapped").wait_for(state="detached")
    assert summary.inner_text() == printed


def test_the_widest_diagram_can_be_read_on_a_phone(visit, site):
    def width(path):
        return int(path.read_text("utf-8").partition(' width="')[2].partition('"')[0])

    widest = max(site.rglob("diagrams/*.svg"), key=width)
    assert width(widest) > 2 * PHONE
    name = widest.stem.rpartition("-")[0]
    page = visit(f"reference/{widest.parents[1].name}/{name}/", width=PHONE)
    sizes = page.locator(".opspec-diagram text").evaluate_all(
        "all => all.map((e) => parseFloat(getComputedStyle(e).fontSize) * e.getScreenCTM().a)"
    )
    assert min(sizes) >= 9
    assert page.evaluate("document.documentElement.scrollWidth") <= PHONE


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_a_diagram_can_be_read_and_leads_to_its_ops_in_its_page_and_alone(visit, scheme):
    def contrast(background):
        label = page.locator("a text", has_text="attention").first
        colours = [
            label.evaluate("e => getComputedStyle(e).fill"),
            page.locator(background).evaluate("e => getComputedStyle(e).backgroundColor"),
        ]
        assert colours[1].startswith("rgb("), "what shows through is the browser's choice"
        return abs(page.evaluate(LIGHTNESS, colours[0]) - page.evaluate(LIGHTNESS, colours[1]))

    page = visit("reference/ops/transformer_block/", scheme=scheme, may_fail=True)  # no favicon
    assert contrast("body") > 0.6
    page.locator(".opspec-diagram a", has_text="attention").first.click()
    page.wait_for_url("**/ops/attention/")
    page.go_back()
    page.get_by_role("link", name="Open the diagram alone").first.click()
    page.wait_for_url("**/*.svg")
    assert contrast("svg") > 0.6
    page.locator("a", has_text="attention").click()
    page.wait_for_url("**/ops/attention/index.html")


def test_tab_passes_over_a_closed_drawer_and_enters_an_open_one(visit):
    def tab_stops(count):
        for _ in range(count):
            page.keyboard.press("Tab")
            yield page.evaluate("Boolean(document.activeElement.closest('.md-sidebar--primary'))")

    page = visit("reference/ops/conv/", width=PHONE)
    assert not any(tab_stops(15))
    page.get_by_role("button", name="Navigation").press("Enter")
    page.locator(".md-sidebar--primary").wait_for()
    assert any(tab_stops(15))
