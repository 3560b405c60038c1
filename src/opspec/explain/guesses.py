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
    """A spec that cannot be loaded has no call to try, so a guess about it stays as it is."""
    is_in_spec = diagnostic.span is not None and diagnostic.span.file.endswith(".toml")
    helps: list[str] = []
    fixes = list(diagnostic.fixes)
    for text in diagnostic.helps:
        if not isinstance(text, Guess) or is_in_spec:
            helps.append(str(text))
        elif fix := _best_fix(text, diagnostic, checker):
            helps.append(fix.help)
            fixes += [fix] if fix.edits else []
        else:
            helps += text.otherwise
    return evolve(diagnostic, helps=tuple(helps), fixes=tuple(fixes))


def _best_fix(guess: Guess, diagnostic: Diagnostic, checker: EditChecker) -> Fix | None:
    """The first that brings no mistake at all, or else none to its own line."""
    tried: list[tuple[Fix, Effect]] = []
    for fix, effect in _tried(guess, diagnostic, checker):
        if effect.is_clean:
            return fix
        tried.append((fix, effect))
    mending = (fix for fix, effect in tried if effect.mends_line)
    doubled = (both for pair in tried for both in _with_next(*pair, diagnostic, checker))
    return next(mending, None) or next(doubled, None)


def _tried(
    guess: Guess, diagnostic: Diagnostic, checker: EditChecker
) -> Iterator[tuple[Fix, Effect]]:
    """A word that was given apart from the text, as by `--set`, has a fix with no edits."""
    for replacement, help_text in guess.proposals.items():
        if (effect := checker.run_given(diagnostic, guess.word, replacement)).is_clean:
            yield Fix(help_text, ()), effect
    for fix in _fixes(guess, diagnostic, checker):
        yield fix, checker.run(diagnostic, fix.edits)


def _with_next(
    fix: Fix, effect: Effect, diagnostic: Diagnostic, checker: EditChecker
) -> Iterator[Fix]:
    """A misspelt name may hide a second one in the same call."""
    if not (effect.removes and fix.edits) or len(effect.new_here) != 1:
        return
    for guess in effect.new_here[0].helps:
        for second in _fixes(guess, diagnostic, checker) if isinstance(guess, Guess) else ():
            (first,), (edit,) = fix.edits, second.edits
            is_apart = first.span.end <= edit.span.start or edit.span.end <= first.span.start
            is_apart = is_apart and first.span.file == edit.span.file
            if is_apart and checker.run(diagnostic, (first, edit)).mends_line:
                assert isinstance(guess, Guess)
                also = f"Then also write `{edit.replacement}` for `{guess.word}`"
                yield Fix(f"{fix.help}{'' if fix.help[-1] == '?' else '.'} {also}", (first, edit))


def _fixes(guess: Guess, diagnostic: Diagnostic, checker: EditChecker) -> Iterator[Fix]:
    places = list(islice(_places(guess.word, diagnostic, checker), _MAX_PLACES))
    for replacement, help_text in guess.proposals.items():
        if replacement != guess.word:
            yield from (Fix(help_text, (Edit(place, replacement),)) for place in places)


def _places(word: str, diagnostic: Diagnostic, checker: EditChecker) -> Iterator[Span]:
    """Where the word is: at the mistake in each file that it is in, or else in their strings."""
    spans: dict[str, Span] = {}
    for span in filter(None, [diagnostic.span, *(label.span for label in diagnostic.labels)]):
        spans.setdefault(span.file, span)
    texts = [text for file in spans if (text := checker.text_of(file))]
    near = [place for text in texts for place in _near(word, spans[text.file], text)]
    quoted = re.compile(rf"""(?<=["']){re.escape(word)}(?=["'])""")
    yield from near or (t.span(*match.span()) for t in texts for match in quoted.finditer(t.text))


def _near(word: str, span: Span, text: Text) -> list[Span]:
    """In the span, or later on its lines."""
    whole = re.compile(rf"(?<![\w.]){re.escape(word)}(?!\w)")
    if text.lines[span.line - 1 : span.line] != [span.text]:  # a spec's string with escapes
        whole = re.compile(rf"(?:(?<=\\[nt])|(?<![\w.])){re.escape(word)}(?!\w)")
        found = list(whole.finditer(text.text))
    else:
        start, stop = text.extent(span)
        line_end = stop + len(text.lines[span.end[0] - 1]) - span.end[1] + 1
        found = list(whole.finditer(text.text, start, stop))
        found = found or list(whole.finditer(text.text, start, line_end))
    return [text.span(*match.span()) for match in found[:_MAX_PLACES]]
