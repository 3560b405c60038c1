"""Splits network text into its contract and its statements, and maps both back to lines."""

from __future__ import annotations

import ast
import re

from attrs import evolve

from opspec.base.collector import collector_paused
from opspec.base.diagnostics import Diagnostic, Error, Span, error, within_limit
from opspec.base.limits import MAX_NODES, MAX_STATEMENTS, MAX_WORDS
from opspec.frontend.syntax import Unreadable, parse
from opspec.symbolic.expression import NotationError
from opspec.symbolic.pattern import Signature

_FIRST_CODE = re.compile(r"^([ \t\f]*)[^\s#]", re.M)
_LOOKS_LIKE_CONTRACT = re.compile(
    r"\s*(?!def\b)\w+\s*\??\s*(\[[^=()]*$|\[[^='\"]*->|[:,][^=(]*->|->)|\s*->"
)


class Source:
    """A network's text. For a composite's body, `origin` is where it starts in its spec."""

    def __init__(self, text: str, file: str = "<network>", origin: Span | None = None) -> None:
        text = within_limit(text, file).removeprefix("\ufeff")
        self.text = text.replace("\r\n", "\n").replace("\r", "\n")
        self.file, self.origin = file, origin
        self.lines = self.text.split("\n")
        self.zoo: str | None = None  # the zoo network that it was made from, by setting constants
        self.contract: Signature | None = None
        self.diagnostics: list[Diagnostic] = []
        self.unreadable: dict[int, Unreadable] = {}
        self._contract_line = 0
        self._indent = 0
        code = self.text if origin else self._take_contract()
        self.statements = self._parse(code)

    def claim_nodes(self) -> None:
        """Mark its syntax as its own, for the text that imports it or unfolds it."""
        for statement in self.statements:
            for node in ast.walk(statement):
                if hasattr(node, "lineno"):  # operators have no place, and all trees share them
                    vars(node)["source"] = self

    def is_in_other_spec(self, node: ast.AST) -> bool:
        owner: Source = getattr(node, "source", self)
        return owner is not self and owner.origin is not None

    def span(self, node: ast.AST) -> Span:
        """Where a node is, in this file or in one that it imports."""
        if (owner := getattr(node, "source", self)) is not self:
            return owner.span(node)
        number: int = getattr(node, "lineno", 1)
        start = self._column(number, getattr(node, "col_offset", 0))
        last: int = getattr(node, "end_lineno", None) or number
        stop = self._column(last, getattr(node, "end_col_offset", None) or 0)
        if last == number:
            return self._span(number, start, stop - start)
        span = self._span(number, start, len(self.lines[number - 1]) - start)
        return evolve(span, last=self._span(last, stop, 0).start)

    def _column(self, number: int, offset: int) -> int:
        """The parser counts bytes, and people count characters."""
        line = self.lines[number - 1]
        indent = self._indent if line[: self._indent].isspace() else 0
        if line.isascii():
            return indent + offset
        return indent + len(line[indent:].encode(errors="replace")[:offset].decode(errors="ignore"))

    def contract_span(self, extent: tuple[int, int] | None) -> Span | None:
        """Where a stretch of the contract's text is."""
        if extent is None:
            return None
        number, (start, stop) = self._contract_line, extent
        while start > len(self.lines[number]):
            skipped = len(self.lines[number]) + 1
            number, start, stop = number + 1, start - skipped, stop - skipped
        return self._span(number + 1, start, stop - start)

    def _span(self, number: int, start: int, width: int) -> Span:
        text = self.lines[min(number, len(self.lines)) - 1]
        if self.origin:
            if number == 1:
                text, start = self.origin.text, start + self.origin.column - 1
            number += self.origin.line - 1
        return Span(self.file, number, start + 1, width, text)

    def _take_contract(self) -> str:
        """Read the contract, and give the text with its lines left blank."""
        found = _FIRST_CODE.search(self.text)
        if not found:
            return self.text
        first = last = self.text.count("\n", 0, found.start())
        header = _uncommented(self.lines[first])
        if not _LOOKS_LIKE_CONTRACT.match(header[:2000]):
            return self.text
        while last + 1 < min(len(self.lines), first + 64) and (
            (header.count("[") > header.count("]") and "->" not in header)
            or header.rstrip().endswith((",", "->"))
            or self.lines[last + 1].lstrip().startswith("->")
        ):
            last += 1
            header += "\n" + _uncommented(self.lines[last])
        if "->" not in header and re.match(r"\s*\w+\s*\[[^\]]*:|.*[-+*@]", header):
            return self.text  # a statement that starts by indexing, such as `x[:, 0]`
        self._contract_line = first
        try:
            self.contract = Signature.parse(header)
        except NotationError as caught:
            span = self._span(first + 1, len(found[1]), len(self.lines[first].strip()))
            message = f"in the contract: {caught}"
            self.diagnostics.append(Diagnostic("E_SYNTAX", message, span, helps=caught.helps))
        return "\n" * (last + 1) + "\n".join(self.lines[last + 1 :])

    def _parse(self, code: str) -> list[ast.stmt]:
        found = _FIRST_CODE.search(code)
        if found and found[1]:  # text indented inside a Python string
            self._indent = len(found[1])
            code = re.sub(f"^{found[1]}", "", code, flags=re.M)
        if len(code) > MAX_NODES:
            _check_size(code)
        try:
            with collector_paused():
                parsed = parse(code)
        except (RecursionError, MemoryError):
            raise error("E_LIMIT", "the network's expressions are nested too deeply") from None
        except ValueError as caught:
            raise error("E_SYNTAX", f"{self.file} is not network text: {caught}") from None
        self.diagnostics += [self._syntax_error(caught) for caught in parsed.errors]
        if any(diagnostic.code == "E_LIMIT" for diagnostic in self.diagnostics):
            raise Error(*self.diagnostics)
        self.unreadable = parsed.unreadable
        return parsed.statements

    def _syntax_error(self, caught: SyntaxError) -> Diagnostic:
        span = self._span(caught.lineno or 1, self._indent + max((caught.offset or 1) - 1, 0), 1)
        too_much = "too many" in caught.msg or "Exceeds the limit" in caught.msg
        helps: tuple[str, ...] = ()
        if "->" in span.text and not span.text.lstrip().startswith("def"):
            helps = ("a contract is the first line, as in `x[B, 3, 32, 32] -> out[B, 10]`",)
        elif "?" in span.text:
            helps = ("`?` is for the contract: in a call, leave the argument out or write None",)
        return Diagnostic("E_LIMIT" if too_much else "E_SYNTAX", caught.msg, span, helps=helps)


def _check_size(code: str) -> None:
    """Refuse before parsing, which takes many times the text's size in memory."""
    code = re.sub(r"#.*", "", code)
    if len(re.findall(r"(?:^|;)[ \t]*+(?:[\w, ]+= *)?\w+\(", code, re.M)) > MAX_NODES:
        raise error("E_LIMIT", f"the network has more than {MAX_NODES:,} nodes")
    statements = len(re.findall(r"\S[ \t]*(?:;|$)", code, re.M))
    if statements > MAX_STATEMENTS or re.subn(r"\w+|[\[{'\"]|\.\.\.", "", code)[1] > MAX_WORDS:
        limits = f"{MAX_STATEMENTS:,} statements or {MAX_WORDS:,} words"
        raise error("E_LIMIT", f"the network's text has more than {limits}")


def _uncommented(line: str) -> str:
    code, mark, comment = line.partition("#")
    return code + " " * (len(mark) + len(comment))
