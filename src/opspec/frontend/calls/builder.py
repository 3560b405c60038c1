"""Collects calls into a graph, names them, and keeps the mistakes met on the way."""

from __future__ import annotations

import ast
from typing import Any

from opspec.base.diagnostics import Diagnostic
from opspec.frontend.calls.binding import Given, as_now_written, bind_arguments, bind_ports
from opspec.frontend.calls.options import node_name, weight_options
from opspec.frontend.graph import Call, Group, Options, Trail, diagnose
from opspec.frontend.source import Source
from opspec.frontend.values import MAX_NODES, Broken, FollowOnError, LimitError, Tensor, TextError
from opspec.spec.format.arguments import CALL_OPTIONS
from opspec.spec.op import Op
from opspec.spec.registry import Registry

_MAX_PROBLEMS = 50
_MAX_TENSORS = 2 * MAX_NODES
_OPTIONS = frozenset(CALL_OPTIONS)


class Builder:
    def __init__(self, source: Source, registry: Registry) -> None:
        self.source, self.registry = source, registry
        self.calls: list[Call] = []
        self.group = self.root = Group("", "")
        self.tensors = 0
        self.current: Tensor | None = None
        self.trail: Trail = None
        self.iterations: tuple[int, ...] = ()
        self.has_options = False
        self.diagnostics: dict[tuple[ast.AST | None, str], Diagnostic] = {}

    def new_tensor(self) -> Tensor:
        self.tensors += 1
        return Tensor(self.tensors - 1)

    def report(self, refusal: TextError | None) -> None:
        """Keep a mistake, once for its place however often a loop or a block comes by."""
        if refusal is None or (refusal.node, refusal.code) in self.diagnostics:
            return
        self.diagnostics[refusal.node, refusal.code] = diagnose(
            self.source, refusal.node, self.trail, refusal.code, str(refusal), refusal.helps
        )
        if len(self.diagnostics) >= _MAX_PROBLEMS:
            raise LimitError(refusal.node, f"stopped after {_MAX_PROBLEMS} mistakes")

    def broken(self, site: ast.AST, inputs: list[Tensor]) -> Broken:
        """A stand-in for a refused call's result, so that what follows is still checked."""
        self._check_room(site)
        result = Broken(self.new_tensor().number, bool(inputs))
        numbers = tuple(tensor.number for tensor in inputs)
        self.calls.append(Call(None, (), (), numbers, (result.number,), "", site, self.trail))
        return result

    def take_current(self, site: ast.AST) -> Tensor:
        if self.current is None:
            raise TextError(
                "E_ARGUMENT",
                site,
                "there is no current tensor, because the call before gave several",
                "name its results, as in `a, b = ...`, and pass one of them first",
            )
        return self.current

    def take_options(self, site: ast.AST, named: dict[str, Given]) -> tuple[str, Options | None]:
        """The node's own name, or "", and its weight options. Takes them out of `named`."""
        given = {key: named.pop(key) for key in _OPTIONS.intersection(named)}
        for value, _ in given.values():
            if type(value) is Broken:
                raise FollowOnError
        name, options = "", None
        try:
            if "name" in given:
                value, node = given.pop("name")
                name = node_name(node, value)
                if self.iterations:
                    name += "_".join(map(str, self.iterations))
            if given:
                options = weight_options(site, {key: item[0] for key, item in given.items()})
                self.has_options = True
        except TextError as refusal:
            self.report(refusal)
        return name, options

    def add_member(self, site: ast.AST, name: str, member: int | Group) -> str:
        members = self.group.members
        if name in members:
            first = members[name]
            place = self.calls[first].site if isinstance(first, int) else first.site
            line = self.source.span(place or site).line
            message = f"the node on line {line} already has the name `{name}`"
            self.report(TextError("E_NAME", site, message, "give one of them another name"))
            name = ""
        if not name:
            number = len(members)
            while (name := f"n{number}") in members:
                number += 1
        members[name] = member
        return name

    def call(
        self,
        op: Op,
        site: ast.AST,
        tensors: list[Tensor],
        values: list[Given],
        named: dict[str, Given],
    ) -> Any:
        """Add a call of `op`, and give its result: one tensor, or a tuple of them."""
        plain = not named or _OPTIONS.isdisjoint(named)
        name, options = ("", None) if plain else self.take_options(site, named)
        ports, tensors = bind_ports(op, site, tensors, named, self.take_current)
        if op.written_as:
            values, named = [], as_now_written(op, op.written_as, site, values, named)
        args = bind_arguments(op, site, values, named, self.report)
        if args is None:
            self.current = self.broken(site, tensors)
            return self.current
        first = self.tensors
        self.tensors += 1 if op.gives_one else len(op.output_ports(args, _MAX_TENSORS + 1))
        if self.tensors > MAX_NODES:
            self._check_room(site)
        inputs = (tensors[0].number,) if len(tensors) == 1 else tuple([t.number for t in tensors])
        name = self.add_member(site, name, len(self.calls))
        outputs = (first,) if op.gives_one else tuple(range(first, self.tensors))
        self.calls.append(Call(op, args, ports, inputs, outputs, name, site, self.trail, options))
        if op.gives_one or (len(outputs) == 1 and not op.spec.shape.outputs[0].variadic):
            self.current = Tensor(first)
            return self.current
        results = tuple(map(Tensor, outputs))
        self.current = results[0] if len(results) == 1 else None
        return results

    def _check_room(self, site: ast.AST) -> None:
        if len(self.calls) >= MAX_NODES or self.tensors > _MAX_TENSORS:
            raise LimitError(site, f"the network has more than {MAX_NODES:,} nodes")
