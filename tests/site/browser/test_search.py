"""A name, ours or another library's, puts its page first, in the search and in the filter."""

import pytest

import opspec
from opspec.base.diagnostics import CODES
from opspec.spec.names import ops_known_as

pytestmark = pytest.mark.browser
FIRST = {
    "MultiheadAttention": "attention",
    "ConvTranspose2d": "deconv",
    "Dense": "linear",
    "LayerNorm": "layer_norm",
    "layer norm": "layer_norm",
    "torch.cat": "concat",
    "patch_embed()": "patch_embed",
    "conv": "conv",
    "E_DTYPE:": "E_DTYPE",
    "error[E_NAME]: there is no op": "E_NAME",
    "torch.nn.LazyConv2d": "conv",
    "tf.keras.layers.DepthwiseConv2D": "conv",
    "x.view(-1, 4)": "reshape",
    "torch.nn.functional.scaled_dot": "scaled_dot_product_attention",
    "unshuffle": "pixel_unshuffle",
}
SEARCH = ('[data-md-component="search-query"]', ".opspec-named h1")
FILTER = (".opspec-filter input", ".opspec-group:not([hidden]) td:first-child")
# Thousands of queries would take minutes key by key.
ASK = """async ([[field, results], queries]) => {
    const input = document.querySelector(field);
    const found = {};
    for (const query of queries) {
        input.value = query;
        input.dispatchEvent(new Event("input", { bubbles: true }));
        await null; // as the page does, for the names that it has loaded
        found[query] = [...document.querySelectorAll(results)].map((e) => e.textContent);
    }
    return found;
}"""


@pytest.fixture
def ask(visit):
    page = visit("reference/ops/")
    page.wait_for_function("window.opspecNames")
    return lambda box, queries: page.evaluate(ASK, [box, list(queries)])


@pytest.mark.parametrize("box", [SEARCH, FILTER])
def test_names_and_words_find_their_ops(ask, box):
    assert {query: found[0] for query, found in ask(box, FIRST).items()} == FIRST
    assert {"max_pool", "avg_pool"} <= set(ask(box, ["pooling"])["pooling"])


def test_every_name_puts_its_page_first(ask):
    registry = opspec.Registry()
    own = [*opspec.api.zoo_names(), *CODES, *registry]
    assert [found[0] for found in ask(SEARCH, own).values()] == list(dict.fromkeys(own))
    listing = {}
    for op in registry:
        for names in registry[op].spec.known_as.values():
            for name in names:
                listing.setdefault(name, set()).add(op)
    found = ask(SEARCH, listing.keys() - set(own))
    assert len(found) > len(registry)
    assert {name: ops for name, ops in found.items() if ops[0] not in listing[name]} == {}
    # The browser ranks as the command line does.
    for name in sorted(found)[::25]:
        assert found[name][0] == ops_known_as(name, registry)[0]


def test_a_later_word_of_any_name_finds_its_op(ask):
    later = {name: name.rpartition("_")[2] for name in opspec.Registry() if "_" in name}
    found = ask(FILTER, set(later.values()))
    assert [name for name, word in later.items() if name not in found[word]] == []


@pytest.mark.parametrize(
    ("words", "path", "width"), [("conv", "ops/conv", 1280), ("dropout", "ops/dropout", 390)]
)
def test_enter_opens_the_named_page_though_prose_matches_too(visit, words, path, width):
    page = visit("", width=width, prose=True)
    if width < 960:
        page.locator('.md-header__button[for="__search"]').click()
    page.get_by_role("textbox", name="Search").press_sequentially(words)
    page.locator(".opspec-named + ol > li:visible").first.wait_for()
    assert page.locator(".md-search-result__link").first.get_attribute("href").endswith(f"{path}/")
    page.keyboard.press("Enter")
    page.wait_for_url(f"**/reference/{path}/")


def test_the_index_filters_by_text_and_category(visit):
    page = visit("reference/ops/")
    page.wait_for_function("window.opspecNames")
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


def test_each_librarys_table_leads_from_its_names_to_ops(visit):
    page = visit("reference/ops/")
    for library, name in [("PyTorch", "nn.Linear"), ("Keras", "Dense"), ("ONNX", "Gemm")]:
        page.locator("article").get_by_role("link", name=library, exact=True).click()
        row = page.locator("tr", has=page.get_by_text(name, exact=True))
        assert row.get_by_role("link").inner_text() == "linear"
        page.go_back()
