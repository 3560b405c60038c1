"""Sets each node's `tie=` and `trainable=`."""

from __future__ import annotations

from collections.abc import Hashable

from opspec.backend.importer.program import Formula, Program
from opspec.backend.importer.text.structure.outline import ABSENT, Node


def share_weights(program: Program, root: Node, ties_blocks: bool) -> None:
    """Without `ties_blocks`, a module that runs again is tied layer by layer."""
    for child in root.children:
        _freeze(child)
    sharing = _Sharing(program, root, ties_blocks)
    for child in root.children:
        sharing.visit(child)


def _freeze(node: Node) -> None:
    """The outermost node whose parameters are all frozen says so for those in it."""
    flags = [w.frozen for call in node.calls for w in call.weights.values() if not w.buffer]
    if flags and all(flags):
        node.options["trainable"] = False
    elif node.call and any(flags):
        weights = node.call.weights.items()
        node.options["trainable"] = {k: False for k, w in weights if w.frozen and not w.buffer}
    elif any(flags):
        for child in node.children:
            _freeze(child)


class _Sharing:
    def __init__(self, program: Program, root: Node, ties_blocks: bool) -> None:
        self.tensors, self.ties_blocks = program.tensors, ties_blocks
        self.paths = {node.path for node in root.walk()}
        self.made: set[str] = set()  # a module is tied to an earlier one, and a weight to any
        self.modules: dict[Hashable, Node] = {}
        self.owners: dict[str, tuple[Node, str]] = {}
        self.reach_out: set[Node] = set()  # the runs with a tie to something outside them
        self.around: list[Node] = []

    def visit(self, node: Node) -> None:
        if node.has_weights:
            self._share(node)
        self.made.update(each.path for each in node.walk())

    def _share(self, node: Node) -> None:
        can_tie = node.call or self.ties_blocks
        first = self.modules.setdefault(self._identity(node), node) if can_tie else node
        if first is not node and first not in self.reach_out:
            for mine, theirs in zip(node.walk(), first.walk(), strict=True):
                mine.options = dict(theirs.options)
            node.options = {"tie": self._path_to(first, self.made)}
        elif node.call:
            ties = {}
            for key, weight in node.call.weights.items():
                owner, its_key = self.owners.setdefault(weight.identity, (node, key))
                if not weight.buffer and (owner, its_key) != (node, key):
                    ties[key] = f"{self._path_to(owner, self.paths)}.{its_key}"
            if ties:
                node.options["tie"] = ties
        else:
            self.around.append(node)
            for child in node.children:
                self.visit(child)
            self.around.pop()

    def _identity(self, node: Node) -> Hashable:
        """Equal for two nodes where one module can make both."""
        if node.call:
            ports = tuple([port for port, _ in node.call.inputs])
            return node.call.op, repr(node.args), ports, tuple(node.call.weights.items())
        numbers: dict[int | None, int] = {}
        inner = []
        for each in node.walk():
            wiring = [numbers.setdefault(n, len(numbers)) for n in (*each.inputs, *each.outputs)]
            what = self._identity(each) if each.call else (each.kind, len(each.children))
            inner.append((what, each.path.removeprefix(node.path), *wiring))
        shapes = [self.tensors[n].shape for n in numbers if n is not None and n != ABSENT]
        fixed = [[None if isinstance(n, Formula) else n for n in shape or ()] for shape in shapes]
        return tuple(inner), repr(fixed)

    def _path_to(self, target: Node, known: set[str]) -> str:
        """The shortest that means it here, where the innermost block is searched first."""
        prefixes = [f"{run.path}." for run in reversed(self.around)] + [""]
        for prefix in filter(target.path.startswith, prefixes):
            path = target.path.removeprefix(prefix)
            if next(p for p in prefixes if p + path in known) == prefix:
                break
        self.reach_out.update(run for run in self.around if len(run.path) >= len(prefix))
        return path
