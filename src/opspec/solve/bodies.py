"""Gives the graph of a composite's body for one of its calls."""

from __future__ import annotations

from functools import lru_cache, partial
from typing import Any

from opspec.expr.pack import Pack
from opspec.expr.show import plain, show
from opspec.expr.size import Size, leaves
from opspec.language.graph import Graph
from opspec.language.source import Source
from opspec.language.template import Template, handed_on
from opspec.language.unfold import unfold
from opspec.language.values import RunTime
from opspec.solve.memo import keep
from opspec.solve.step import Step
from opspec.spec import python
from opspec.spec.op import Op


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
        self._names = (python.names(text)[0] & op.value_names) - ports
        self._needs_late = any(action.subject in self._names for action in op.schedule.late)
        options = {name for name, arg in op.spec.args.items() if arg.type != "int"}
        self._handed = sorted((handed_on(self._source.statements) & self._names) - options)
        self._others = sorted(self._names.difference(self._handed))
        self._templates: dict[Any, Template] = {}

    def graph(self, step: Step) -> Graph:
        values = step.env if self._needs_late else step.sizes
        blanks = [name for name in self._handed if type(values.get(name)) is int]
        read = [*map(values.get, self._others)]
        read += [values.get(name) for name in self._handed if name not in blanks]
        key = step.ports, step.op.output_ports(step.given_args), *blanks, *read, *map(type, read)
        if not (template := self._templates.get(key)):
            template = Template(partial(self._unfold, step, values), blanks)
            keep(self._templates, key, template)
        return template.filled(values) or self._unfold(step, values, {})

    def _unfold(self, step: Step, values: dict[str, Any], blanks: dict[str, Any]) -> Graph:
        op, known = step.op, {name: values[name] for name in self._names if name in values}
        for name, value in known.items():
            if type(value) in (Size, Pack):
                known[name] = RunTime(show(value)) if leaves(value) else plain(value)
        inputs = {
            port.name: step.ports.count(port.name) if port.variadic else None
            for port in op.spec.shape.inputs
            if port.name in step.ports
        }
        absent = dict.fromkeys(op.input_names - inputs.keys())
        outputs = op.output_ports(step.given_args)
        return unfold(self._source, op.registry, inputs, outputs, known | absent | blanks, {})
