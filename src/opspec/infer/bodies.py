"""Gives the graph of a composite's body for one of its calls."""

from __future__ import annotations

from collections import deque
from collections.abc import Sequence
from functools import lru_cache, partial
from itertools import compress, repeat
from operator import is_, is_not
from typing import Any

from opspec.frontend.graph import Graph
from opspec.frontend.source import Source
from opspec.frontend.template import Template
from opspec.frontend.unfold import unfold
from opspec.frontend.values import RunTime
from opspec.infer.memo import keep
from opspec.ir.instance import Step
from opspec.spec.format import python
from opspec.spec.op import Op
from opspec.symbolic.pack import Pack
from opspec.symbolic.show import plain, show
from opspec.symbolic.size import Size, leaves

_MAX_PATHS = 8  # through one body with the same options


def body_graph(step: Step) -> Graph:
    return _body(step.op).graph(step)


@lru_cache(maxsize=1024)
def _body(op: Op) -> _Body:
    return _Body(op)


class _Body:
    def __init__(self, op: Op) -> None:
        text = (op.spec.body or "").strip("\n")
        origin = op.spec.find(text)
        self._source = Source(text, origin.file, origin)
        ports = op.input_names | op.output_dtypes.keys()
        self._names = sorted((python.names(text)[0] & op.value_names) - ports)
        self._needs_late = any(action.subject in self._names for action in op.schedule.late)
        self._templates: dict[Any, deque[Template]] = {}

    def graph(self, step: Step) -> Graph:
        values = step.env if self._needs_late else step.sizes
        read: list[Any] = [*map(values.get, self._names)]
        kinds = tuple(map(type, read))
        numbers = list(compress(read, map(is_, kinds, repeat(int))))
        others = compress(read, map(is_not, kinds, repeat(int)))
        key = step.ports, step.op.output_ports(step.given_args), kinds, *others
        if (templates := self._templates.get(key)) is None:
            keep(self._templates, key, templates := deque(maxlen=_MAX_PATHS))
        for template in tuple(templates):
            if (replayed := template.tape.replay(numbers)) is not None:
                break
        else:
            templates.append(template := Template(partial(self._unfold, step, values), numbers))
            replayed = [blank.value for blank in template.tape.blanks]
        return template.filled(replayed) or self._unfold(step, values, numbers)

    def _unfold(self, step: Step, values: dict[str, Any], numbers: Sequence[Any]) -> Graph:
        """`numbers` stand for the whole numbers among the values, in order."""
        op, known = step.op, {name: values[name] for name in self._names if name in values}
        stand_ins = iter(numbers)
        for name, value in known.items():
            if type(value) is int:
                known[name] = next(stand_ins)
            elif type(value) in (Size, Pack):
                known[name] = RunTime(show(value)) if leaves(value) else plain(value)
        inputs = {
            port.name: step.ports.count(port.name) if port.variadic else None
            for port in op.spec.shape.inputs
            if port.name in step.ports
        }
        absent = dict.fromkeys(op.input_names - inputs.keys())
        outputs = op.output_ports(step.given_args)
        return unfold(self._source, op.parts, inputs, outputs, known | absent, {})
