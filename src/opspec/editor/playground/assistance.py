"""What helps with the text at the cursor."""

from __future__ import annotations

import re

from opspec.editor.completion import completions
from opspec.editor.document import Document
from opspec.editor.hover import hover
from opspec.editor.pages import op_page
from opspec.editor.playground.marks import clipped
from opspec.editor.playground.offsets import Offsets
from opspec.editor.playground.question import Answer, Question
from opspec.editor.signatures import signature_help

_MOST_OPTIONS = 2000


def assist(question: Question, document: Document) -> Answer:
    offsets = Offsets(document.text)
    line, _ = place = offsets.place(question.at)
    match question.ask:
        case "hover" if found := hover(document, place):
            return {"html": _html(found.markdown), **offsets.range(found.span)}
        case "op" if question.name in document.registry:
            return {"html": _html(op_page(question.name, document.registry))}
        case "signature" if call := signature_help(document, place):
            start, stop, doc = (0, 0, "") if call.active is None else call.parameters[call.active]
            parts = call.label[:start], call.label[start:stop], call.label[stop:]
            return {"parts": [clipped(part, 1000) for part in parts], "doc": _plain(doc)}
        case "complete":
            options = [
                {
                    "label": clipped(option.label),
                    "kind": option.kind,
                    "from": offsets.of((line, option.column)),
                    "detail": clipped(option.detail, 60),
                    "doc": _plain(option.doc),
                }
                for option in completions(document, place)[:_MOST_OPTIONS]
            ]
            return {"options": options}
    return {}


def _plain(prose: str) -> str:
    """Without Markdown's escapes. The page itself sets what stands between backticks as code."""
    return clipped(re.sub(r"(`[^`]+`)|\\(.)", lambda found: found[1] or found[2], prose))


def _html(markdown: str) -> str:
    from opspec.editor.playground.pages import to_html  # completing needs none of its wheels

    return to_html(markdown)
