"""An op's page in short, as plain Markdown that any editor can show."""

from __future__ import annotations

import html
import re
import textwrap

from opspec.base.diagnostics import Error
from opspec.site import signature
from opspec.site.markup import fenced, printable
from opspec.spec.registry import Registry

_COLUMNS = 58  # what a hover shows unwrapped
_CODE_OR_MARK = re.compile(r"(`[^`\n]+`)|([\\`*\[\]<>&|#~]|(?<![^\W_])_|_(?![^\W_]))")


def prose(text: object) -> str:
    """Plain text that stays text, but for `code`. Terminals show no character references."""
    line = " ".join(printable(text).split())
    return _CODE_OR_MARK.sub(lambda found: found[1] or f"\\{found[2]}", line)


def network_code(text: str) -> str:
    return fenced(text, "opnet")


def op_page(name: str, registry: Registry) -> str:
    try:
        spec = registry[name].spec
    except Error as caught:
        return prose(caught.diagnostics[0].message)
    call = textwrap.fill(signature.call_form(spec), _COLUMNS, subsequent_indent="    ")
    rules = [signature.relation_line(spec)]
    rules += [f"when {r.when}: {r.text}" if r.when else r.text for r in signature.rules(spec)]
    rules += [f"{key} = {value}" for key, value in signature.named_formulas(spec).items()]
    parts = [
        network_code(call),
        prose(spec.summary),
        fenced("\n".join([str(spec.shape), *filter(None, rules)])),
        "\n".join(map(_argument, signature.argument_rows(spec))),
        printable(textwrap.dedent(spec.description)).strip(),
    ]
    return "\n\n".join(filter(None, parts))


def _argument(row: signature.ArgumentRow) -> str:
    facts = "; ".join(filter(None, [row.type, row.default, row.constraints]))
    return f"- `{row.name}` ({html.unescape(facts)}){': ' if row.doc else ''}{prose(row.doc)}"
