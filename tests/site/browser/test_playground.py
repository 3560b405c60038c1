"""The playground, with its real packages. Each start of Python takes seconds, so tests are long."""

import json
import re
from pathlib import Path
from urllib.parse import parse_qsl, urlencode, urlsplit

import pytest
from playwright.sync_api import expect

import opspec
from opspec.base import resources
from opspec.editor.playground.session import Session

pytestmark = pytest.mark.browser
expect.set_options(timeout=60_000)
ROOT = Path(__file__).parents[3]
MIRROR = (resources.TEMPLATES / "playground" / "start.toml").read_text(encoding="utf-8")
TITLED = (
    r"^(<!-- fails -->\n)?(?:<!--.*\n)*"
    r'```\w+ title="(\S+\.opnet|(?:ops|old)/[^_]\S*\.toml)"\n((?s:.*?))\n```'
)
COUPLED = """x[B, 4] -> p[B, 210512], q[B, 154300], r[B, 1512]
def outer(u, v):
    return flatten(unsqueeze(u, 2) @ unsqueeze(v, 1))
a = linear(x)
b, c = linear(x), linear(x)
p = concat(outer(a, b), c)
q = concat(outer(b, c), a)
r = concat(a, b, c)"""


def link(**fields):
    return f"reference/playground/#{urlencode(fields)}"


def write(page, text):
    page.locator(".pg-text > .cm-editor .cm-content").focus()
    page.keyboard.press("Control+a")
    page.keyboard.insert_text(text)


def tab(page, name):
    page.get_by_role("tab", name=name).click()
    return page.get_by_role("tabpanel")


def requests_of(page):
    """The addresses that a page and its worker ask for, from its start."""
    asked = []
    page.context.on("request", lambda request: asked.append(request.url))
    page.reload(wait_until="networkidle")
    return asked


def test_an_example_is_edited_in_place_and_then_on_a_page_of_its_own(visit):
    page = visit("reference/ops/linear/")
    asked, example = requests_of(page), opspec.Registry()["linear"].spec.examples[0]
    assert [address for address in asked if "/playground/" in address] == []
    page.get_by_role("button", name="Edit here").first.click()
    expect(page.locator(".cm-content")).to_contain_text(example.shape)
    expect(page.locator(".pg-shape").first).to_be_visible()

    page.locator(".cm-content").fill("x[B, 6] -> out[B, 7]  # 😀\nlinear()\nrellu()")
    expect(page.locator(".cm-lintRange-error")).to_have_text("rellu")
    page.locator(".pg-mistake .pg-button", has_text="relu").first.click()
    expect(page.locator(".pg-shape")).to_have_text(["[B, 7]", "[B, 7]"])
    expect(page.locator(".pg-argument")).to_have_text("out_features=7")
    expect(page.locator(".pg-totals")).to_contain_text("Parameters49")
    expect(tab(page, "PyTorch")).to_contain_text("nn.Linear(6, 7")
    assert not any("z3" in address or "viz" in address for address in asked)
    box = tab(page, "Diagram").locator("a", has_text="relu")
    expect(box).to_have_attribute("href", page.url.replace("linear", "relu"))

    write(page, COUPLED)
    expect(page.locator(".pg-argument").first).to_have_text(", out_features=700")
    assert any("z3_solver" in address for address in asked)

    # The next page starts from the memory that this one kept.
    kept = "async () => (await (await caches.open((await caches.keys())[0])).keys()).length"
    assert page.evaluate(kept) == 1
    page.get_by_role("link", name="Open in the playground").first.click()
    expect(page.locator(".pg-full .pg-argument").first).to_have_text(", out_features=700")


def test_help_while_typing(visit):
    page = visit(link(network="\ufeffx[B, 4] -> out\r\nflatten()\r\n"))
    expect(page.locator(".cm-line").nth(1)).to_have_text("flatten()[B, 4]")
    page.locator(".cm-line").nth(1).hover(position={"x": 20, "y": 10})
    expect(page.locator(".pg-tip")).to_contain_text(opspec.Registry()["flatten"].spec.summary)
    page.locator(".cm-line").last.click()
    page.keyboard.type("layer_no")
    page.get_by_role("option", name="layer_norm").first.click()
    page.keyboard.type("(")
    expect(page.locator(".pg-call")).to_contain_text("eps=")
    expect(page.locator(".pg-shape")).to_have_count(1)
    page.keyboard.type(")")
    expect(page.locator(".pg-shape")).to_have_count(2)
    expect(page).to_have_url(re.compile("layer_norm%28%29$"))

    page.get_by_label("Open a network of the zoo").select_option("vit_base")
    parameters = opspec.resolve(opspec.zoo("vit_base")).parameters
    expect(page.locator(".pg-totals")).to_contain_text(f"{parameters:,}")


def test_a_spec_from_a_link_stays_text(visit):
    markup = (
        "<img src=x onerror=window.ran=1><script>window.ran=1</script><style>*{color:red}</style>"
    )
    python = 'import js; js.postMessage(js.JSON.parse(\'{"state": "broken", "error": "ran"}\'))'
    more = f"""description = '''{markup} [go](javascript:ran=1) ![it](missing.png) **bold**'''
torch.helpers = '''{python}'''\n"""
    spec = more + MIRROR.replace("Follow", markup)
    page = visit(link(spec=spec, name="twice") + "&file:other.opnet=" + markup, width=390)
    expect(page.locator(".pg-mistake").first).to_contain_text("no op named mirror")
    page.get_by_label("Op's name").fill("mirror")
    panel = page.get_by_role("tabpanel")
    expect(panel.locator("p").first).to_contain_text(f"{markup} the features")
    expect(panel.locator("strong", has_text="bold")).to_be_visible()
    expect(page.locator(".pg-argument")).to_have_text("out_features=8")
    page.get_by_text("Uses other.opnet").click()
    expect(page.locator(".pg-file")).to_contain_text(markup)
    assert panel.locator("img, script, style, a[href^=javascript]").count() == 0

    tab(page, "Network")
    write(page, f'x[B, 3] -> out\nmirror()\nrearrange("{markup}")')
    expect(page.locator(".pg-shape").first).to_have_text("[B, 6]")
    expect(page.locator(".pg-mistake")).to_have_count(1)
    write(page, "x[B, 3] -> out\nmirror()")
    expect(tab(page, "PyTorch")).to_contain_text("leaves the Python of mirror alone")
    assert page.evaluate("window.ran") is None
    assert page.evaluate("document.documentElement.scrollWidth") == 390


def test_a_network_at_the_limits_leaves_the_page_free(visit):
    page = visit(link(network="x[B, 4] -> out\nrelu()"), may_fail=True)
    status = page.locator(".pg-status")
    expect(status).to_contain_text("-> [B, 4]")
    write(page, "x[B, 4] -> out\n" + " + ".join(["x"] * 20_000))
    expect(status).to_contain_text("nested too deeply")
    write(page, f"x[B, 4] -> out\nlinear({'(' * 100}5{')' * 100})")
    expect(status).to_contain_text("-> [B, 5]")
    expect(page.locator(".pg-totals")).to_contain_text("Parameters25")
    # Each layer has sizes of its own, so that Python would work on this for minutes.
    with page.expect_worker():
        write(page, "x[B, 4] -> out\nfor n in range(1, 190_000):\n    linear(n)")
        expect(status).to_have_text("Working…")
        write(page, "x[B, 4] -> out\nlinear(9)")
    expect(status).to_contain_text("-> [B, 9]")


def test_every_example_of_the_manual_opens_as_the_manual_has_it(visit, origin, tmp_path):
    session, page, outcomes = Session(str(tmp_path / "scratch"), [], [], None), visit(""), []
    pages = {f"{path.stem}/": path for path in ROOT.glob("docs/*.md")}
    pages |= {f"reference/errors/{p.stem}/": p for p in ROOT.glob("templates/errors/*.md")}
    for address, path in pages.items():
        if not (blocks := re.findall(TITLED, path.read_text(encoding="utf-8"), re.M)):
            continue
        page.goto(origin + address.removeprefix("index/"))
        links = page.eval_on_selector_all(".opspec-try a", "links => links.map((a) => a.href)")
        assert len(links) == len(blocks), address
        for (fails, title, text), href in zip(blocks, links, strict=True):
            fields = dict(parse_qsl(urlsplit(href).fragment))
            language = "spec" if "spec" in fields else "network"
            assert fields[language] == text
            files = {key[5:]: value for key, value in fields.items() if key.startswith("file:")}
            question = {"ask": "check", "language": language, "text": text, "files": files}
            question["name"] = fields.get("name", "")
            wrong = json.loads(session.answer(json.dumps(question)))["diagnostics"]
            outcomes.append((address, title, bool(wrong) == bool(fails)))
    assert len(outcomes) > 50
    assert [(address, title) for address, title, agrees in outcomes if not agrees] == []


def test_a_zoo_page_and_an_op_page_offer_each_example(visit):
    expect(visit("reference/networks/gpt2/").locator(".opspec-try")).to_have_count(1)
    examples = opspec.Registry()["conv"].spec.examples
    expect(visit("reference/ops/conv/").locator(".opspec-try")).to_have_count(len(examples) + 1)


def test_from_disk_it_says_why_it_is_off(browser, site):
    page = browser.new_page()
    page.goto((site / "reference/ops/linear/index.html").as_uri())
    page.get_by_role("button", name="Edit here").first.click()
    expect(page.locator(".opspec-try").first).to_contain_text("opened from disk")
    expect(page.locator(".opspec-network").first).to_be_visible()
    page.get_by_role("link", name="Open in the playground").first.click()
    expect(page.locator(".opspec-playground")).to_contain_text("opened from disk")
    page.close()
