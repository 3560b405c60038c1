"""The Jinja environments: one for Markdown pages, one for the terminal."""

from __future__ import annotations

import re
import textwrap
import traceback
from collections.abc import Callable, Sequence
from pathlib import Path

import jinja2

from opspec.base import resources
from opspec.base.diagnostics import Diagnostic, Error, error, read_text
from opspec.site import markup
from opspec.spec.format.model.arguments import INT_MAX


class Templates:
    """The shipped templates. A file of the same name in one of `overrides` takes one's place.

    An override reaches the template that it replaces as `opspec/<name>`.
    """

    def __init__(
        self, overrides: Sequence[Path] = (), finalize: Callable[[object], str] = markup.escaped
    ) -> None:
        for folder in overrides:
            if not folder.is_dir():
                raise error("E_ARGUMENT", f"the template folder {folder} does not exist")
        self.folders = (*overrides, resources.TEMPLATES)
        shipped = jinja2.PrefixLoader({"opspec": jinja2.FileSystemLoader(resources.TEMPLATES)})
        own = jinja2.FileSystemLoader(self.folders, encoding="utf-8-sig")
        self.environment = jinja2.Environment(
            loader=jinja2.ChoiceLoader([own, shipped]),
            undefined=jinja2.StrictUndefined,
            # Asking for the context keeps Jinja from passing the template's own text through it.
            finalize=jinja2.pass_context(lambda _, value: finalize(value)),
            trim_blocks=True,
            lstrip_blocks=True,
            keep_trailing_newline=True,
            auto_reload=False,
        )
        self.environment.filters |= {
            "code": markup.code,
            "fenced": markup.fenced,
            "prose": markup.prose,
            "heading": heading,
            "limits": _limits,
            "signature": _signature,
            "joined": markup.joined,
            "markup": markup.Markup,
            "thousands": "{:,}".format,
            "links": _links,
            "diagnostic": Diagnostic.render,
            "hanging": _hanging,
            "terminal": for_terminal,
        }

    def render(self, template: str, **values: object) -> str:
        try:
            return self.environment.get_template(template).render(**values)
        except Error:
            raise
        except Exception as caught:  # a user's template can raise anything
            # Jinja rewrites a traceback so that it names the template's file and line.
            frames = traceback.extract_tb(caught.__traceback__)
            places = [f"{f.filename}:{f.lineno}" for f in frames if f.filename.endswith(".jinja")]
            place = places[-1] if places else template
            raise error("E_ARGUMENT", f"in the template {place}: {caught}") from caught

    def read(self, name: str) -> str:
        """A file that is used as it is."""
        paths = [folder / name for folder in self.folders]
        return read_text(next(filter(Path.is_file, paths), paths[-1]), "E_ARGUMENT")


def heading(text: str) -> str:
    """Unlike `capitalize`, it keeps `NLP`."""
    return text[:1].upper() + text[1:]


def for_terminal(markdown: str) -> str:
    """A manual page with its code blocks indented, and its markers for the tests left out."""

    def block(found: re.Match[str]) -> str:
        title = f"# {found['title']}\n" if found["title"] else ""
        return textwrap.indent(title + found["code"], "    ").rstrip()

    fence = r'^```\w*(?: title="(?P<title>[^"]+)")?\n(?P<code>.*?)^```'
    text = re.sub(r"^<!--.*-->\n", "", markdown, flags=re.M)
    return re.sub(fence, block, text, flags=re.M | re.S)


def _links(names: Sequence[str], folder: str = "") -> markup.Markup:
    """Links to the pages of these names in `folder`."""
    return markup.Markup(
        ", ".join(f"[{markup.code(n)}]({folder}{markup.page_name(n)})" for n in names)
    )


def _limits(constraints: str) -> markup.Markup:
    """An argument's own bounds stand out, and the one that every integer has steps back."""

    def marked(found: re.Match[str]) -> str:
        if found[0] == f"<= {INT_MAX}":
            return f'<span class="opspec-usual">{found[0]}</span>'
        return f"**{found[0]}**"

    return markup.Markup(re.sub(r"(?:^|(?<=; ))[<>]=? [\d.e+-]+(?=;|$)", marked, constraints))


def _signature(call: str) -> str:
    """A long call on several lines, broken between its arguments."""
    name, _, arguments = call.removesuffix(")").partition("(")
    if len(call) <= 80:
        return call
    # A default's own commas are not followed by a name.
    parts = re.split(r", (?=\*|\w+=|[a-z_]\w*(?:,|$))", arguments)
    lines = [parts[0]]
    for part in parts[1:]:
        if len(lines[-1]) + len(part) > 72:
            lines.append(part)
        else:
            lines[-1] += f", {part}"
    return f"{name}(\n" + "".join(f"    {line},\n" for line in lines) + ")"


def _hanging(text: object, first: int = 0, rest: int = 4) -> str:
    return textwrap.fill(
        str(text),
        100,
        initial_indent=" " * first,
        subsequent_indent=" " * rest,
        break_long_words=False,
        break_on_hyphens=False,
    )
