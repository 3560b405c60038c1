"""A network as it stands in an editor, finished or not."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import cached_property

from opspec.api import torch_backend
from opspec.base.diagnostics import Diagnostic, Error
from opspec.explain import analysis
from opspec.frontend.source import Source
from opspec.ir.network import Analysis
from opspec.ir.nodes import Node
from opspec.plan.plan import question
from opspec.plan.request import make_request
from opspec.spec.registry import Registry

# A line and a column, counted from 1 and in characters, as a span's are.
Place = tuple[int, int]


class Document:
    """One version of a text. Its imports are read from beside `file`."""

    def __init__(self, text: str, file: str, registry: Registry, dtype: str = "float32") -> None:
        self.text = text.replace("\r\n", "\n").replace("\r", "\n")
        self.file, self.registry, self.dtype = file, registry, dtype
        self.lines = self.text.split("\n")

    def with_text(self, text: str) -> Document:
        return Document(text, self.file, self.registry, self.dtype)

    @cached_property
    def analysis(self) -> Analysis:
        try:
            source = Source(self.text, self.file)
            request = make_request(source, dtype=self.dtype)
            return analysis.analyze(question(request, self.registry, torch_backend, source))
        except Error as caught:
            return analysis.unresolved(self.dtype, *caught.diagnostics)

    @property
    def diagnostics(self) -> tuple[Diagnostic, ...]:
        return self.analysis.diagnostics

    @cached_property
    def nodes(self) -> list[Node]:
        """Every call that this text spells, once for each time that it runs."""
        return [
            node for node in _through_blocks(self.analysis.nodes) if node.span.file == self.file
        ]

    def nodes_at(self, place: Place) -> list[Node]:
        """The runs of the innermost call at a place."""
        around = [node for node in self.nodes if node.span.start <= place < node.span.end]
        inner = max(
            around, key=lambda n: (n.span.start, [-end for end in n.span.end]), default=None
        )
        return [node for node in around if inner and node.span == inner.span]


def _through_blocks(nodes: Sequence[Node]) -> Iterator[Node]:
    for node in nodes:
        if node.is_block:
            yield from _through_blocks(node.children)
        yield node
