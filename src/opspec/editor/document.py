"""A network as it stands in an editor, finished or not."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path
from types import MappingProxyType

from opspec.base.collector import collector_paused
from opspec.base.diagnostics import Diagnostic, Error, Span
from opspec.editor.fixes import with_number_fixes
from opspec.editor.open_files import OpenLibrary, Unsaved, version
from opspec.explain import analysis
from opspec.explain.analysis import Question
from opspec.explain.definitions import definition_findings, definitions_of
from opspec.explain.findings import Findings
from opspec.frontend.source import Source
from opspec.frontend.values import Reading
from opspec.ir.graph import Instance, UnbuiltError
from opspec.ir.network import Analysis
from opspec.ir.nodes import Node
from opspec.ir.weights import Weights
from opspec.plan.request import make_request
from opspec.plan.sidecar import with_sidecar
from opspec.spec.registry import Registry, builtin_registry

# A line and a column, counted from 1 and in characters, as a span's are.
Place = tuple[int, int]
_PATIENCE = 60  # calls that a first look follows once a mistake has hidden their sizes


class Text:
    """One version of a file, and the ops that it may use."""

    def __init__(self, text: str, file: str, registry: Registry) -> None:
        self.text = text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
        self.file, self.registry = file, registry
        self.lines = self.text.split("\n")

    def span(self, line: int, column: int, width: int) -> Span:
        return Span(self.file, line, column, width, self.lines[line - 1])


class Document(Text):
    """Its imports are read from beside `file`, or from `unsaved`. No spec's Python is run."""

    def __init__(
        self,
        text: str,
        file: str,
        registry: Registry,
        dtype: str = "float32",
        unsaved: Unsaved = MappingProxyType({}),
    ) -> None:
        super().__init__(text, file, registry)
        self.dtype, self.unsaved = dtype, unsaved
        self._seen: dict[Path, object] = {}

    def with_text(self, text: str) -> Document:
        return Document(text, self.file, self.registry, self.dtype, self.unsaved)

    def library(self) -> OpenLibrary:
        return OpenLibrary(self.file, self.unsaved, self._seen)

    def is_current(self) -> bool:
        """Whether the other files that it read, or looked for, are as they were."""
        return all(version(path, self.unsaved) == old for path, old in self._seen.items())

    @cached_property
    def source(self) -> Source:
        """Empty for a text that is past the limits."""
        return self._parsed if isinstance(self._parsed, Source) else Source("", self.file)

    @cached_property
    def analysis(self) -> Analysis:
        """From one quick solve: its diagnostics have no advice, and later ones may be missing."""
        question, findings = self._checked
        if question is None or findings.solved is None:
            return analysis.unresolved(self.dtype, *findings.diagnostics)
        try:
            with collector_paused():
                return analysis.analysis_of(question, findings, findings.diagnostics)
        except Error as caught:
            return analysis.unresolved(self.dtype, *findings.diagnostics, *caught.diagnostics)

    @property
    def first_diagnostics(self) -> tuple[Diagnostic, ...]:
        return self.analysis.diagnostics

    @cached_property
    def diagnostics(self) -> tuple[Diagnostic, ...]:
        """With helps and fixes. Each of those is tried, which takes many more solves."""
        question, findings = self._checked
        if question is None or not findings.diagnostics:
            return self.first_diagnostics
        find = analysis.findings_of if question.source.contract else definition_findings
        try:
            with collector_paused():
                found = analysis.with_advice(question, find(question), find)
                return with_number_fixes(found, self.source, self._check)
        except Error as caught:
            return caught.diagnostics

    @cached_property
    def nodes(self) -> list[Node]:
        """Every call that this text spells, once for each time that it runs."""
        return [
            node for node in _through_blocks(self.analysis.nodes) if node.span.file == self.file
        ]

    @cached_property
    def tensor_names(self) -> frozenset[str]:
        """The variables that hold a tensor, in any block, and the blocks that give one."""
        blocks = [node for node in self.nodes if node.is_block]
        graphs = {self.analysis.graph, *[node.graph for node in self.nodes]}
        graphs |= {node.body for node in blocks if node.body}
        names = [name for graph in graphs for name in (*graph.names.values(), *graph.inputs)]
        return frozenset([*names, *[node.op for node in blocks]])

    def nodes_at(self, place: Place) -> list[Node]:
        """The runs of the innermost call at a place."""
        around = [node for node in self.nodes if node.span.start <= place < node.span.end]
        inner = max(
            around, key=lambda n: (n.span.start, [-end for end in n.span.end]), default=None
        )
        return [node for node in around if inner and node.span == inner.span]

    def _check(self, text: str) -> Sequence[Diagnostic]:
        return self.with_text(text)._checked[1].diagnostics

    @cached_property
    def _parsed(self) -> Source | Error:
        try:
            return Source(self.text, self.file)
        except Error as caught:
            return caught

    @cached_property
    def _checked(self) -> tuple[Question | None, Findings]:
        """As `opspec check` has it: a network, or else a file of blocks and constants."""
        if isinstance(source := self._parsed, Error):
            return None, Findings(source.diagnostics, 0)
        try:
            with collector_paused():
                dtype = self._sidecar_dtype or self.dtype
                if source.contract is None:
                    question = self._question(source, "B", dtype)
                    if found := definitions_of(question):
                        return question, Findings(found.diagnostics, 0)
                question = self._question(source, None, dtype)
                return question, analysis.findings_of(question, _PATIENCE)
        except Error as caught:
            return None, Findings(caught.diagnostics, 0)

    @cached_property
    def _sidecar_dtype(self) -> str | None:
        """Gives a text that has no contract that of the JSON file beside it, if there is one."""
        if self.source.contract or self.file.startswith("<"):
            return None
        sidecar = Path(self.file).with_suffix(".json")
        self._seen[sidecar] = version(sidecar, self.unsaved)
        return with_sidecar(self.source, Path(self.file))

    def _question(self, source: Source, shape: str | None, dtype: str) -> Question:
        request = make_request(source, shape, dtype=dtype)
        ops = builtin_registry() if request.zoo else self.registry
        reading = Reading(self.library())
        return Question(source, request.shape, ops, request.dtype, {}, _unbuilt, reading)


def _unbuilt(instance: Instance) -> Weights:
    message = f"only building {instance.op.name} would tell its weights, and no op is built here"
    helps = ("declare the op's `[weights]` in its spec",)
    raise UnbuiltError(Diagnostic("E_SPEC", message, helps=helps))


def _through_blocks(nodes: Sequence[Node]) -> Iterator[Node]:
    for node in nodes:
        if node.is_block:
            yield from _through_blocks(node.children)
        yield node
