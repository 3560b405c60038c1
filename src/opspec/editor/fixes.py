"""Turns more of a diagnostic's helps into edits to click. Each is tried before it is offered."""

from __future__ import annotations

import ast
import re
from collections.abc import Callable, Iterator, Sequence

from attrs import evolve

from opspec.base.diagnostics import Diagnostic, Edit, Fix, Guess, OtherNumbers
from opspec.explain.edits import Text
from opspec.frontend.source import Source

# A text's diagnostics, without advice.
Check = Callable[[str], Sequence[Diagnostic]]
_MOST_TRIED = 5  # diagnostics


def with_number_fixes(
    found: Sequence[Diagnostic], source: Source, check: Check
) -> tuple[Diagnostic, ...]:
    """For "`heads` = 6 would work": the number in the call, or in the constant that it names."""
    text = Text(source.text, source.file)
    return _with_fixes(found, text, check, lambda each: _number_fixes(each, source))


def with_spelling_fixes(
    found: Sequence[Diagnostic], text: Text, check: Check
) -> tuple[Diagnostic, ...]:
    """For "did you mean" in a spec that does not load."""
    return _with_fixes(found, text, check, lambda each: _spelling_fixes(each, text))


def _with_fixes(
    found: Sequence[Diagnostic],
    text: Text,
    check: Check,
    propose: Callable[[Diagnostic], Iterator[Fix]],
) -> tuple[Diagnostic, ...]:
    def works(fix: Fix, target: Diagnostic) -> bool:
        others = {each.message for each in found} - {target.message}
        return all(each.message in others for each in check(text.edited(fix.edits)))

    tried = [
        evolve(each, fixes=(*each.fixes, *[fix for fix in propose(each) if works(fix, each)]))
        for each in found[:_MOST_TRIED]
    ]
    return (*tried, *found[_MOST_TRIED:])


def _spelling_fixes(found: Diagnostic, text: Text) -> Iterator[Fix]:
    guesses = [each for each in found.helps if isinstance(each, Guess)]
    if not (found.span and text.holds(found.span)):
        return
    for guess in guesses:
        word = re.compile(rf"(?<!\w){re.escape(guess.word)}(?!\w)")
        if place := word.search(text.text, text.extent(found.span)[0]):
            for other, said in guess.proposals.items():
                yield Fix(said, (Edit(text.span(*place.span()), other),))


def _number_fixes(found: Diagnostic, source: Source) -> Iterator[Fix]:
    nodes = [node for statement in source.statements for node in ast.walk(statement)]
    for advice in [each for each in found.helps if isinstance(each, OtherNumbers)]:
        calls = [n for n in nodes if isinstance(n, ast.Call) and source.span(n) == advice.call]
        for call in calls:
            for name, literal in _literals(call, advice, source):
                span = source.span(literal)
                for number in advice.numbers:
                    said = f"set `{name}` to {number} on line {span.line}"
                    yield Fix(said, (Edit(span, str(number)),))


def _literals(
    call: ast.Call, advice: OtherNumbers, source: Source
) -> Iterator[tuple[str, ast.expr]]:
    """Where the old number may be written for the argument, with its name there."""
    constants = {
        statement.targets[0].id: statement.value
        for statement in source.statements
        if isinstance(statement, ast.Assign) and isinstance(statement.targets[0], ast.Name)
    }
    named = [keyword.value for keyword in call.keywords if keyword.arg == advice.argument]
    for value in named or call.args:
        name = value.id if isinstance(value, ast.Name) else advice.argument
        literal = constants.get(name) if isinstance(value, ast.Name) else value
        if isinstance(literal, ast.Constant) and repr(literal.value) == str(advice.old):
            yield name, literal
