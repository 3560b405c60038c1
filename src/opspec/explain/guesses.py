"""Turns the guesses among a diagnostic's helps into edits, and keeps those that work."""

from __future__ import annotations

import re
from collections.abc import Iterator
from itertools import islice

from attrs import evolve

from opspec.base.diagnostics import Diagnostic, Edit, Fix, Guess, Span
from opspec.explain.edits import EditChecker, Effect, Text

_MAX_PLACES = 2


def with_guesses_tried(diagnostic: Diagnostic, checker: EditChecker) -> Diagnostic:
    """A guess about another file, or about none, is no edit of this text and stays as it is."""
    is_editable = checker.text.holds(diagnostic.span) and diagnostic.code != "E_SPEC"
    helps: list[str] = []
    fixes = list(diagnostic.fixes)
    for text in diagnostic.helps:
        if not (isinstance(text, Guess) and is_editable):
            helps.append(str(text))
        elif fix := _best_fix(text, diagnostic, checker):
            helps.append(fix.help)
            fixes.append(fix)
        else:
            helps += text.otherwise
    return evolve(diagnostic, helps=tuple(helps), fixes=tuple(fixes))


def _best_fix(guess: Guess, diagnostic: Diagnostic, checker: EditChecker) -> Fix | None:
    """The first that brings no mistake at all, or else none to its own line."""
    tried: list[tuple[Fix, Effect]] = []
    for fix in _fixes(guess, diagnostic, checker.text):
        effect = checker.run(diagnostic, fix.edits)
        if effect.is_clean:
            return fix
        tried.append((fix, effect))
    mending = (fix for fix, effect in tried if effect.mends_line)
    doubled = (both for pair in tried for both in _with_next(*pair, diagnostic, checker))
    return next(mending, None) or next(doubled, None)


def _with_next(
    fix: Fix, effect: Effect, diagnostic: Diagnostic, checker: EditChecker
) -> Iterator[Fix]:
    """A misspelt name may hide a second one in the same call."""
    if not effect.removes or len(effect.new_here) != 1:
        return
    for guess in effect.new_here[0].helps:
        for second in _fixes(guess, diagnostic, checker.text) if isinstance(guess, Guess) else ():
            (first,), (edit,) = fix.edits, second.edits
            is_apart = first.span.end <= edit.span.start or edit.span.end <= first.span.start
            if is_apart and checker.run(diagnostic, (first, edit)).mends_line:
                also = f"Then also write `{edit.replacement}` for `{checker.text.at(edit.span)}`"
                yield Fix(f"{fix.help}{'' if fix.help[-1] == '?' else '.'} {also}", (first, edit))


def _fixes(guess: Guess, diagnostic: Diagnostic, text: Text) -> Iterator[Fix]:
    assert diagnostic.span
    places = list(islice(_places(guess.word, diagnostic.span, text), _MAX_PLACES))
    for replacement, help_text in guess.proposals.items():
        if replacement != guess.word:
            yield from (Fix(help_text, (Edit(place, replacement),)) for place in places)


def _places(word: str, span: Span, text: Text) -> Iterator[Span]:
    """Where the word is: in the span, or later on its lines, or else in a string elsewhere."""
    start, stop = text.extent(span)
    line_end = stop + len(text.lines[span.end[0] - 1]) - span.end[1] + 1
    escaped = re.escape(word)
    whole = re.compile(rf"(?<![\w.]){escaped}(?!\w)")
    found = (
        list(whole.finditer(text.text, start, stop))
        or list(whole.finditer(text.text, start, line_end))
        or re.finditer(rf"""(?<=["']){escaped}(?=["'])""", text.text)
    )
    return (text.span(*match.span()) for match in found)
