"""A spec as it stands in an editor: its mistakes, and the shapes in its examples.

Its Python is parsed and never run, so only `opspec test` can tell that the op computes rightly.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from attrs import evolve

from opspec.base.diagnostics import Diagnostic, Error, Label, Span, read_text, within_limit
from opspec.editor.definitions import spec_of
from opspec.editor.document import Document, Place, Text
from opspec.editor.fixes import with_spelling_fixes
from opspec.editor.hints import Hint, hints
from opspec.editor.hover import Hover
from opspec.editor.pages import op_page
from opspec.editor.placing import placed
from opspec.editor.reading.cursor import cursor_at
from opspec.explain import edits
from opspec.ir.graph import UnbuiltError
from opspec.spec.format.files import File, locate, parse_toml
from opspec.spec.format.model.spec import Spec
from opspec.spec.registry import Registry
from opspec.verify.figures import FIGURES, agree

_EXAMPLE = "<example>"


class SpecDocument(Text):
    """This text takes the place of `file` in the registry, whether or not that is saved."""

    def __init__(self, text: str, file: str, registry: Registry) -> None:
        super().__init__(text, file, registry)
        self.path = Path(file)
        self.registry = registry.with_specs({self.path: self.text})

    def is_current(self) -> bool:
        return self.registry.is_current()

    @property
    def spec(self) -> Spec | None:
        """`None` for a fragment, and for one that does not load."""
        return self._loaded[0]

    @cached_property
    def first_diagnostics(self) -> tuple[Diagnostic, ...]:
        return self._diagnostics(with_advice=False)

    @cached_property
    def diagnostics(self) -> tuple[Diagnostic, ...]:
        return self._diagnostics(with_advice=True)

    @cached_property
    def hints(self) -> list[Hint]:
        found = []
        for example in self._examples:
            for hint in hints(example.document) if example.is_own else ():
                at = example.in_spec(example.document.span(hint.line, hint.column, 0))
                found.append(evolve(hint, line=at.end[0], column=at.end[1]))
        return found

    def hover(self, place: Place) -> Hover | None:
        name, span = self._op_at(place)
        return Hover(op_page(name, self.registry), span) if name in self.registry else None

    def definition(self, place: Place) -> Span | None:
        name, _ = self._op_at(place)
        is_own = name == self.path.stem and "extends" in self.lines[place[0] - 1]
        return spec_of(name, self.registry.built_in() if is_own else self.registry)

    def _op_at(self, place: Place) -> tuple[str, Span]:
        """A name that is called, as in a body, or is a string of its own, as in `extends`."""
        cursor = cursor_at(self.lines, place)
        is_called = cursor.is_called and not cursor.before.endswith(".")
        is_quoted = cursor.before[-1:] == cursor.after[:1] in ('"', "'")
        name = cursor.word if is_called or is_quoted else ""
        return name, self.span(cursor.line, cursor.column, len(name))

    @cached_property
    def _loaded(self) -> tuple[Spec | None, tuple[Diagnostic, ...]]:
        try:
            parse_toml(File(self.path, within_limit(self.text, self.path.name)))
            if self.path.stem.startswith("_"):
                return None, self._fragment_mistakes()
            return self.registry[self.path.stem].spec, ()
        except Error as caught:
            return None, caught.diagnostics

    def _fragment_mistakes(self) -> tuple[Diagnostic, ...]:
        """A fragment is not whole, so its keys are checked in the specs that name it."""
        registry, found = self.registry, list[Diagnostic]()
        named = re.compile(rf"""["']{re.escape(self.path.stem)}["']""")
        for name in [name for name in registry.offers if name in registry]:
            try:
                path = registry.path(name)
                if named.search(registry.text_of(str(path)) or read_text(path, "E_SPEC")):
                    registry[name]
            except Error as caught:
                found += [d for d in caught.diagnostics if d.span and d.span.file == self.file]
        return tuple({each.span: each for each in found}.values())

    @cached_property
    def _examples(self) -> list[_Example]:
        spec = self.spec
        return [_Example(self, spec, n) for n in range(len(spec.examples))] if spec else []

    def _check(self, text: str) -> tuple[Diagnostic, ...]:
        return SpecDocument(text, self.file, self.registry)._loaded[1]

    def _diagnostics(self, with_advice: bool) -> tuple[Diagnostic, ...]:
        found = [*self._loaded[1]]
        if with_advice:
            found = [*with_spelling_fixes(found, edits.Text(self.text, self.file), self._check)]
        for example in self._examples:
            found += example.mistakes(with_advice)
        distinct = {(d.span, d.message): d for d in (placed(each, self) for each in found)}
        return tuple(distinct.values())


class _Example:
    """An example as a network, each of whose lines stands somewhere in a spec's file."""

    def __init__(self, owner: SpecDocument, spec: Spec, index: int) -> None:
        self._owner, self._spec, self._index = owner, spec, index
        self._example = example = spec.examples[index]
        text = f"{example.shape}\n{example.network}"
        self.document = Document(text, _EXAMPLE, owner.registry, example.dtype)
        origins = [spec.origin(("examples", index, key)) for key in ("shape", "network")]
        self._lines = [span for file, key in origins for span in file.value_lines(key)]
        self.is_own = self._lines[-1].file == owner.file

    def in_spec(self, span: Span) -> Span:
        """Escapes move the columns within a string, so a line that has some counts whole."""
        if span.file != _EXAMPLE:
            return span
        line = self._lines[min(span.line, len(self._lines)) - 1]
        if not line.text.startswith(span.text, line.column - 1):
            return line
        return evolve(line, column=line.column + span.column - 1, width=span.width)

    def mistakes(self, with_advice: bool) -> Iterator[Diagnostic]:
        expected, found = self._example.error, self.document.first_diagnostics
        if expected:
            if (actual := found[0].code if found else "no error") != expected:
                yield self._at("error", f"the example should give {expected}, but gives {actual}")
        elif found:
            yield from map(self._moved, self.document.diagnostics if with_advice else found)
        else:
            try:
                yield from self._wrong_figures()
            except Error as caught:
                yield from map(self._moved, caught.diagnostics)

    def _wrong_figures(self) -> Iterator[Diagnostic]:
        """Working them out also solves the parts of each composite."""
        for key, figure in FIGURES.items():
            with suppress(UnbuiltError):
                expected, actual = getattr(self._example, key), figure(self.document.analysis)
                if expected is not None and not agree(expected, actual):
                    shown = "unknown" if actual is None else actual
                    yield self._at(key, f"the example's `{key}` is {shown}, not {expected}")

    def _at(self, key: str, message: str) -> Diagnostic:
        span = locate(("examples", self._index, key), self._spec.files, self._spec.tree)
        return Diagnostic("E_SPEC", message, span)

    def _moved(self, found: Diagnostic) -> Diagnostic:
        """To the spec. A mistake in its body goes there, and not to each example that meets it."""
        span = self.in_spec(found.span) if found.span else self._lines[0]
        labels = [Label(self.in_spec(label.span), label.message) for label in found.labels]
        inner = next((each for each in found.labels if each.span.file == self._owner.file), None)
        if inner and found.code == "E_SPEC":
            labels = [Label(span, "met in this example"), *(x for x in labels if x != inner)]
            span = inner.span
        fixes = [
            evolve(fix, edits=tuple([evolve(e, span=self.in_spec(e.span)) for e in fix.edits]))
            for fix in found.fixes
            if all(self._can_edit(edit.span, edit.replacement) for edit in fix.edits)
        ]
        return evolve(found, span=span, labels=tuple(labels), fixes=tuple(fixes))

    def _can_edit(self, span: Span, replacement: str) -> bool:
        """Whether the same edit is right inside a TOML string."""
        is_plain = span.last is None and not re.search(r"""["'\\\n]""", replacement)
        moved = self.in_spec(span)
        return span.file != _EXAMPLE or (
            is_plain and moved.width == span.width and span.text in moved.text
        )
