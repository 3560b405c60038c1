"""Text from a spec stays text, judged by what the site's Markdown converter makes of it."""

import json
from html.parser import HTMLParser

from hypothesis import example, given, settings
from hypothesis import strategies as st

from opspec.site.markup import code, escaped, fenced, prose

PIECES = [*"\\`*_[](){}<>&|\"'#~^-+!?=:/.1a \n", "```", "<b>", "</td>", "&amp;", "<!--", "{: .x }"]
TEXTS = st.lists(st.sampled_from(PIECES), min_size=1, max_size=8).map("".join).filter(str.strip)
QUICK = settings(max_examples=150, derandomize=True, deadline=None, database=None)
HOSTILE = "<script>x</script> | *b* [l](u) `c` {: id=z } <!-- \x1b[31m ```"


class Read(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.attributes, self.text = [], [], ""
        self.feed(html)
        self.close()

    def handle_starttag(self, tag, attrs):
        self.tags.append(tag)
        self.attributes += attrs

    def handle_data(self, data):
        self.text += data


@QUICK
@given(TEXTS)
@example("1. first")
@example("!!! note")
@example("a__b__ c")
def test_escaped_text_is_one_plain_paragraph(to_html, text):
    read = Read(to_html(escaped(text)))
    assert (read.tags, read.attributes, read.text.split()) == (["p"], [], text.split())


@QUICK
@given(TEXTS, st.sampled_from([escaped, code]))
def test_text_and_code_stay_in_their_cell(to_html, text, form):
    read = Read(to_html(f"| a | b |\n| --- | --- |\n| {form(text)} | end |"))
    assert read.tags[7:] == (["td", "code", "td"] if form is code else ["td", "td"])
    assert read.text.split() == ["a", "b", *text.split(), "end"]


@QUICK
@given(TEXTS)
@example("a `b` c`d`e")
def test_prose_has_code_spans_and_no_other_markup(to_html, text):
    read = Read(to_html(f"| a | b |\n| --- | --- |\n| {prose(text)} | end |"))
    assert [tag for tag in read.tags[7:] if tag != "code"] == ["td", "td"]
    assert not read.attributes
    assert "".join(read.text.replace("`", "").split()) == "".join(
        f"ab{text}end".replace("`", "").split()
    )


@QUICK
@given(TEXTS)
def test_a_code_block_cannot_be_closed_from_inside(to_html, text):
    read = Read(to_html(fenced(text)))
    assert set(read.tags) <= {"div", "pre", "span", "code"}
    assert read.text.split() == text.split()


def test_only_the_description_is_markdown_and_other_prose_has_only_code_spans(page, to_html):
    def shown(text):
        quoted = json.dumps(text)
        spec = f"""
            version = 1
            category = "core"
            summary = {quoted}
            description = "It is *stressed*."
            shape = "x[B, D] -> out[B, D]"
            weights = {{}}
            torch.forward = "x"
            args.mode = {{ type = "str", default = {quoted}, choices = [{quoted}], doc = {quoted} }}
            presets.{quoted}.mode = {quoted}
            ports.x = {quoted}
            unsupported.onnx = {quoted}
            examples = [{{ doc = {quoted}, shape = "x[B, 2] -> out", network = "odd()" }}]
        """
        return Read(to_html(page("odd", spec)))

    plain, hostile = shown("harmless `c`"), shown(HOSTILE)
    assert [t for t in hostile.tags if t != "span"] == [t for t in plain.tags if t != "span"]
    assert hostile.tags.count("em") == 1
    assert ("id", "z") not in hostile.attributes
    assert hostile.text.count("<script>x</script> | *b* [l](u) ") >= 8
    assert "\x1b" not in hostile.text
