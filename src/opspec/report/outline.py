"""What a diagram of a plan shows, before any layout: boxes, frames around them, and arrows."""

from __future__ import annotations

import re
from collections.abc import Sequence

from attrs import asdict, define, field

from opspec.ir.network import ResolvedNetwork
from opspec.ir.nodes import Node
from opspec.report.repeats import run_name, runs
from opspec.report.table import ports_text, shape_text
from opspec.spec.format.arguments import whole_number


@define
class Box:
    """One shape of a diagram.

    `kind` is `port`, `op`, `weights` (an op that has some), `block`, `frame` (an opened block) or
    `fork` (where a frame's input branches, which in a folded run happens in each repeat).
    """

    id: str
    kind: str
    title: str
    detail: str = ""
    inside: list[Box] = field(factory=list)


class Outline:
    """The layers to `depth` levels, or to two. `fold` shows a run of equal layers once."""

    def __init__(self, plan: ResolvedNetwork, depth: int | None, fold: bool) -> None:
        self._plan, self._fold = plan, fold
        self._depth = 2 if depth is None else whole_number("depth", depth)
        self.boxes: list[Box] = []
        self.arrows: list[tuple[str, str]] = []
        self.ops: dict[str, str] = {}  # by the id of each box that is a call of one
        self.count = 0
        root = plan.graph
        makers = {
            root.inputs[name]: self._add(self.boxes, "port", name, shape_text(shape)).id
            for name, shape in plan.input_shapes.items()
        }
        outputs = list(root.outputs.values())
        self._nodes(plan.nodes, outputs, makers, self.boxes, 1)
        for (name, shape), tensor in zip(plan.output_shapes.items(), outputs, strict=True):
            port = self._add(self.boxes, "port", name, shape_text(shape))
            self.arrows.append((makers[tensor], port.id))

    def to_json(self) -> dict[str, object]:
        return {"boxes": [asdict(box) for box in self.boxes], "arrows": self.arrows}

    def _add(self, place: list[Box], kind: str, title: str, detail: str = "") -> Box:
        place.append(Box(f"b{self.count}", kind, title, detail))
        self.count += 1
        return place[-1]

    def _nodes(
        self,
        nodes: Sequence[Node],
        kept: Sequence[int],
        makers: dict[int, str],
        place: list[Box],
        depth: int,
    ) -> None:
        """`makers` gives the box behind each tensor, and gains those that `nodes` make."""
        for run in runs(nodes, self._plan.weights, kept) if self._fold else [[n] for n in nodes]:
            node = run[0]
            sources = [makers[tensor] for tensor in node.call.inputs]
            if depth < self._depth and node.body and node.children:
                inputs, outputs = node.body.inputs.values(), list(node.body.outputs.values())
                inner = dict(zip(inputs, sources, strict=True))
                box = frame = self._add(place, "frame", _title(run))
                read = [t for child in node.children for t in set(child.call.inputs)]
                for tensor in [tensor for tensor in inputs if read.count(tensor) > 1]:
                    fork = self._add(frame.inside, "fork", "")
                    self.arrows.append((inner[tensor], fork.id))
                    inner[tensor] = fork.id
                self._nodes(node.children, outputs, inner, frame.inside, depth + 1)
                results = [inner[tensor] for tensor in outputs]
            else:
                kind = "block" if node.children else "weights" if node.weight_keys else "op"
                box = self._add(place, kind, _title(run), ports_text(node.outputs, False))
                self.arrows += [(source, box.id) for source in dict.fromkeys(sources)]
                results = [box.id] * len(node.outputs)
            if node.instance and not node.is_block:
                self.ops[box.id] = node.op
            makers.update(zip(run[-1].call.outputs, results, strict=True))


def _title(run: Sequence[Node]) -> str:
    node = run[0]
    named = node.call.tie or (node.name != node.op and not re.fullmatch(r"n\d+", node.name))
    title = f"{run_name(run)}: {node.op}" if named else node.op
    title += " again" if node.call.tie else ""
    return f"{title} \N{MULTIPLICATION SIGN}{len(run)}" if len(run) > 1 else title
