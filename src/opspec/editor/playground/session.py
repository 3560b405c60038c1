"""Answers the questions of one page."""

from __future__ import annotations

import json
from collections.abc import Callable, Sequence
from pathlib import Path

from opspec.base.diagnostics import Error, counted, error, within_limit
from opspec.editor.document import Document
from opspec.editor.hints import Hint, hints
from opspec.editor.placing import placed
from opspec.editor.playground.marks import checked, clipped
from opspec.editor.playground.question import Answer, Question, Workspace
from opspec.report.table import headline

# `check` is quick, and `advise` then adds the helps and fixes, which take many solves.
_CHECKS = ("check", "advise")
_VIEWS = ("summary", "diagram", "source")


class Session:
    """`folder` is scratch space. `specs` and `templates` are the site's own folders.

    Python compiles each module afresh in a browser, so all that the first answer can do without
    is imported when it is asked for.
    """

    def __init__(
        self,
        folder: str,
        specs: Sequence[str],
        templates: Sequence[str],
        graphviz: Callable[[str], str],
    ) -> None:
        self._workspace = Workspace(Path(folder), [Path(name) for name in specs])
        self._templates, self._graphviz = [Path(name) for name in templates], graphviz
        self._checked: dict[int, tuple[Document, list[Hint]]] = {}

    def answer(self, text: str) -> str:
        """An answer with `missing` asks for that package, and then for the question again."""
        question = Question(**json.loads(text))
        about = self._about_spec if question.language == "spec" else self._about_network
        try:
            within_limit(question.text, "the text")
            answer = about(question)
        except Error as caught:
            answer = _refusal(question, caught)
        except ModuleNotFoundError as caught:
            answer = {"missing": (caught.name or "").partition(".")[0]}
        return json.dumps(answer)

    def _about_network(self, question: Question) -> Answer:
        document = self._document(question)
        if question.ask in _CHECKS:
            return self._check(question, document)
        if question.ask not in _VIEWS:
            from opspec.editor.playground.assistance import assist

            return assist(question, document)
        from opspec.editor.playground import views

        if document.first_diagnostics:
            raise Error(*document.first_diagnostics)
        if question.ask == "diagram":
            return views.diagram(document.analysis, question.typed, self._graphviz)
        if question.ask == "source":
            return views.source(document.analysis, question.typed)
        return views.summary(document.analysis)

    def _check(self, question: Question, document: Document) -> Answer:
        earlier = self._checked.get(question.editor)
        found = earlier[1] if earlier and earlier[0] is document else hints(document, earlier)
        self._checked[question.editor] = document, found
        wrong = document.diagnostics if question.ask == "advise" else document.first_diagnostics
        shown = [placed(diagnostic, document) for diagnostic in wrong]
        status = "" if wrong else headline(document.analysis)
        return checked(document.text, document.file, found, shown, status)

    def _about_spec(self, question: Question) -> Answer:
        name, text = question.name, question.text
        if not name.isidentifier() or name.startswith("_"):
            fix = "use letters, digits and `_`, and start with a letter"
            raise error("E_NAME", f"`{name[:80]}` cannot name an op", None, fix)
        from opspec.editor.specs import SpecDocument

        beside = self._workspace.beside(question.files)
        document = SpecDocument(text, str(self._workspace.spec(name)), beside.registry)
        if question.ask == "page":
            from opspec.editor.playground.pages import page

            return page(name, document.registry, self._templates, question.typed, self._graphviz)
        wrong = document.diagnostics if question.ask == "advise" else document.first_diagnostics
        status = (
            f"{name}: {counted(len(document.spec.examples), 'example')}" if document.spec else ""
        )
        return checked(document.text, document.file, document.hints, wrong, status)

    def _document(self, question: Question) -> Document:
        """The one that was checked, with all that it has worked out, if the question is on that."""
        beside = self._workspace.beside(question.files)
        last, _ = self._checked.get(question.editor, (None, None))
        is_same = last and (last.text, last.dtype) == (question.text, question.dtype)
        if last and is_same and last.unsaved is beside.networks:
            return last
        file, dtype = self._workspace.network, question.dtype
        return Document(question.text, file, beside.registry, dtype, beside.networks)


def _refusal(question: Question, caught: Error) -> Answer:
    if question.ask in _CHECKS:
        return checked("", "", (), caught.diagnostics)
    first = caught.diagnostics[0]
    return {"error": clipped(f"Not shown: {'; '.join([first.message, *first.helps])}.", 1000)}
