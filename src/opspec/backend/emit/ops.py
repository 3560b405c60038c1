"""Writes each op's module from its spec's `[torch]` table: a torch layer, a function or a class."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import NamedTuple

from opspec.backend.emit.facts import Facts, cannot_build, members_of
from opspec.backend.emit.helpers import function_unit, helpers_of
from opspec.backend.emit.loops import HOLE, Hole, attribute
from opspec.backend.emit.source.folding import Comprehension, Variables, bound_in
from opspec.backend.emit.source.pruning import all_names, names_read, pruned
from opspec.backend.emit.source.signatures import SIGNATURES, without_defaults
from opspec.backend.emit.source.units import (
    RESERVED,
    Line,
    Origin,
    Title,
    Unit,
    lines_of,
    origin_of,
    own_name,
    placed,
    source_of,
    statements_in,
    unit_of,
    used_by,
)
from opspec.backend.emit.source.values import (
    Kind,
    Value,
    dotted,
    expression,
    is_plain,
    literal,
    literal_source,
    variable,
)
from opspec.base.dtypes import COMPUTE
from opspec.frontend.calls.options import TAKEN_NAMES
from opspec.spec.format.arguments import class_name
from opspec.spec.format.model.spec import Code
from opspec.spec.op import Op

BY_NAME = "="  # starts a hole that has the name of a value, in place of the value
_TORCH_CLASS = re.compile(r"(torch\.)?nn\.[A-Z]\w*")


class Use(NamedTuple):
    """An expression with a `HOLE` for each of the values that differ between its uses."""

    text: str
    holes: tuple[Hole, ...]
    units: tuple[Unit, ...]
    origin: Origin | None = None


class Layer(NamedTuple):
    """How to make an op's module, and what to call on it once `init=` or `tie=` has changed it."""

    constructor: Use
    after_init: Use | None
    follows_dtype: bool


@lru_cache(maxsize=1024)
def _parsed(op: Op, code: str) -> list[ast.stmt]:
    return helpers_of(op).parsed(code)


class Writer:
    """The `varying` values become parameters. A blind writer does not look at what they are."""

    def __init__(self, facts: Facts, varying: frozenset[str], hosted: bool, is_blind: bool) -> None:
        self.is_blind = is_blind
        assert facts.op.spec.torch
        self.facts, self.op, self.table, self.hosted = facts, facts.op, facts.op.spec.torch, hosted
        self.helpers = helpers_of(self.op)
        self.parameters = {
            name: f"{name}_" if name in RESERVED else name
            for name, value in facts.values.items()
            if name in varying and is_plain(value)
        }
        self.members: Variables = {}
        self.follows_dtype = False

    def layer(self) -> Layer:
        table, applying = self.table, self.facts.applying
        module = table.module if table.module in applying else None
        forward = table.forward if table.forward in applying else None
        if forward:
            constructor = self._class(module, forward)
        elif not module:
            raise cannot_build(self.op, "neither `module` nor `forward` applies to these arguments")
        else:
            constructor = self._plain(module)
        units = (*self.helpers.always, *constructor.units)
        return Layer(constructor._replace(units=units), self._after_init(), self.follows_dtype)

    def _scope(self, names_vary: bool = True) -> Variables:
        """What building sees."""
        scope = {name: literal(value) for name, value in self.facts.values.items()}
        for name, parameter in self.parameters.items() if names_vary or self.is_blind else ():
            scope[name] = self._read_from(variable(parameter).node, name)
        return scope | {
            COMPUTE: Value(expression(f"torch.{self.facts.compute}"), kind=Kind.NOT_NONE)
        }

    def _read_from(self, place: ast.expr, name: str) -> Value:
        known = literal(self.facts.values[name])
        return Value(place) if self.is_blind else Value(place, known.known, kind=known.kind)

    def _hole(self, name: str, hint: str) -> Hole:
        text = BY_NAME + name if self.is_blind else literal_source(self.facts.values[name])
        return Hole(text, hint)

    def _own_scope(self, with_members: bool) -> Variables:
        module = variable("self", Kind.NOT_NONE)
        return (
            self._scope()
            | {"self": module, "module": module}
            | (self.members if with_members else {})
        )

    def _pruned(self, code: Code, scope: Variables) -> tuple[list[ast.stmt], Value | None]:
        body = _parsed(self.op, code.code)
        return pruned(body, scope, self.helpers, _unstable(body, scope))

    def _call(self, unit: Unit, names: Iterable[str], first: str = "") -> Use:
        """A call that gives a definition its parameters."""
        given = {word: name for name, word in self.parameters.items() if word in set(names)}
        holes = [self._hole(name, word) for word, name in given.items()]
        arguments = [*filter(None, [first]), *(f"{word}={HOLE}" for word in given)]
        return Use(f"{unit.mark}({', '.join(arguments)})", tuple(holes), (unit,))

    def _wanted(self, body: Iterable[ast.AST]) -> list[str]:
        read = names_read(body)
        return [word for word in self.parameters.values() if word in read]

    def _function(self, name: str, body: list[ast.stmt], takes_self: bool = False) -> Use:
        wanted = self._wanted(body)
        signature = ["self", *wanted] if takes_self else wanted
        unit = function_unit(f"{self.op.name}_{name}", signature, body, self.helpers, None)
        return self._call(unit, wanted, "self" if takes_self else "")

    def _as_expression(
        self, name: str, body: list[ast.stmt], may_take_self: bool = True
    ) -> ast.expr:
        """Statements that end in `return`, as one expression."""
        match body:
            case [ast.Return(ast.expr() as value)]:
                return value
        use = self._function(name, body, may_take_self and "self" in names_read(body))
        return expression(re.sub(rf"(\w+)={HOLE}", r"\1=\1", use.text))

    def _plain(self, module: Code) -> Use:
        """With no `forward` of the spec's, the module keeps its own class."""
        if not members_of(self.table) and self.table.setup not in self.facts.applying:
            match self._pruned(module, self._scope(names_vary=False))[0]:
                case [ast.Return(ast.expr() as value) as only]:
                    return self._inline(module, value, origin_of(only))
        body = self._pruned(module, self._scope())[0]
        if rest := self._construction(has_base=True):
            body = [*self._adopting(body), *rest, *self._statements("return self", None)]
        return self._function("layer", body)

    def _inline(self, module: Code, node: ast.expr, origin: Origin | None) -> Use:
        holes: list[Hole] = []
        names = {word: name for name, word in self.parameters.items()}
        if isinstance(node, ast.Call):
            written = _parsed(self.op, module.code)[-1]
            original = written.value if isinstance(written, ast.Return) else None
            places = original.args if isinstance(original, ast.Call) else []
            hints = SIGNATURES.get(dotted(node.func)) or list(map(dotted, places))

            def opened(argument: ast.expr, hint: str) -> ast.expr:
                hint = hint if hint.isidentifier() else "value"
                if self.is_blind and dotted(argument) in names:
                    holes.append(self._hole(names[dotted(argument)], hint))
                else:
                    try:
                        holes.append(Hole(literal_source(ast.literal_eval(argument)), hint))
                    except (TypeError, ValueError):
                        return argument
                return variable(HOLE).node

            args = [opened(arg, hints[n] if hints[n:] else "") for n, arg in enumerate(node.args)]
            words = [
                ast.keyword(word.arg, opened(word.value, word.arg or "")) for word in node.keywords
            ]
            node = ast.Call(node.func, args, words)
        text = source_of(node)
        return Use(text, tuple(holes), used_by(text, self.helpers.library), origin)

    def _statements(self, text: str, origin: Origin | None) -> list[ast.stmt]:
        return [placed(node, origin) for node in ast.parse(text).body]

    def _adopting(self, body: list[ast.stmt]) -> list[ast.stmt]:
        """Statements that make `self` what the `module` code gives."""
        value = self._as_expression("module", body, may_take_self=False)
        return self._statements(f"self = {ast.unparse(value)}", origin_of(body[0]))

    def _construction(self, has_base: bool) -> list[ast.stmt]:
        """What gives `self` its members, and then runs `setup`."""
        table, body = self.table, []
        for name, code in members_of(table).items():
            origin, value = origin_of(_parsed(self.op, code.code)[0]), literal(None)
            if code in self.facts.applying:
                own, result = self._pruned(code, self._own_scope(with_members=False))
                value = (result or value._replace(is_literal=False))._replace(
                    node=self._as_expression(name, own)
                )
            is_absent = value.is_literal and value.known is None
            place = expression(attribute("self", name))
            if re.search(
                rf"""\.{re.escape(name)}\s*=[^=]|["']{re.escape(name)}["']""", self.helpers.text
            ):
                self.members[name] = Value(place)  # the code may replace it
            elif is_absent:
                self.members[name] = value.under(place) if self._is_mentioned(name) else value
            else:
                is_tensor = value.kind and name not in table.modules
                self.members[name] = Value(
                    place, kind=Kind.TENSOR if is_tensor else min(value.kind, Kind.NOT_NONE)
                )
            if not is_absent or has_base or self._is_mentioned(name):
                body += self._statements(self._registration(name, value, is_absent), origin)
        if table.setup and table.setup in self.facts.applying:
            setup = _without_result(
                self._pruned(table.setup, self._own_scope(with_members=True))[0]
            )
            if (
                any(isinstance(node, ast.Return) for node in statements_in(setup))
                or bound_in(setup) & RESERVED
            ):
                setup = [placed(ast.Expr(self._as_expression("setup", setup)), origin_of(setup[0]))]
            body += setup
        return body

    def _registration(self, name: str, value: Value, is_absent: bool) -> str:
        source, table = ast.unparse(value.node), self.table
        if name in table.buffers:
            return f"self.register_buffer({name!r}, {source})"
        if name in table.parameters:
            if is_absent:
                return f"self.register_parameter({name!r}, None)"
            if not value.kind:
                made = f"None if (first := {source}) is None else nn.Parameter(first)"
                return f"self.register_parameter({name!r}, {made})"
            source = f"nn.Parameter({source})"
        place = attribute("self", name)
        return (
            f"{place} = {source}"
            if place.startswith("self.")
            else f"setattr(self, {name!r}, {source})"
        )

    def _is_mentioned(self, name: str) -> bool:
        """Whether the op's code may ask its module for this attribute."""
        word = re.escape(name)
        return bool(re.search(rf"""\.{word}\b|["']{word}["']""", self.helpers.text))

    def _after_init(self) -> Use | None:
        code = self.table.after_init
        if not code or code not in self.facts.applying:
            return None
        body = _without_result(self._pruned(code, self._own_scope(with_members=True))[0])
        guarded = ast.With([ast.withitem(expression("torch.no_grad()"))], body)
        return (
            self._function("after_init", [placed(guarded, origin_of(body[0]))], True)
            if body
            else None
        )

    def _class(self, module: Code | None, forward: Code) -> Use:
        made = self._pruned(module, self._scope())[0] if module else []
        base, start = (
            _as_subclass(made, self._scope())
            if module
            else ("nn.Module", self._statements("super().__init__()", None))
        )
        construction = self._construction(has_base=bool(module))
        places = {word: self._attribute(word, bool(module)) for word in self.parameters.values()}
        signature, run = self._forward(forward, places, bool(module))
        mentioned = {dotted(part) for node in run for part in ast.walk(node)}
        held = {word: place for word, place in places.items() if f"self.{place}" in mentioned}
        kept = [f"self.{place} = {word}" for word, place in held.items()]
        dtype = f"torch.{self.facts.compute}"
        self.follows_dtype = bool(mentioned & {"self._current_dtype", "self._like"})
        if self.follows_dtype and self.hosted:
            kept.append(f"self.compute = {dtype}")
        elif self.follows_dtype:  # an empty buffer follows `.to()` and `.half()`
            kept.append("self.register_buffer('_like', torch.empty(0), persistent=False)")
        rest = [*self._statements("\n".join(kept), None), *construction]

        bases = [base or "nn.Module"]
        if self.hosted:
            bases = [
                *{base} - {"", "nn.Module"},
                "_FollowsDtype" if self.follows_dtype else "_Generated",
            ]
        lines = [Line(0, f"class {own_name()}({', '.join(bases)}):")]
        wanted = self._wanted([*start, *rest])
        if base and (module or rest):
            head = Line(1, f"def __init__({', '.join(['self', *wanted])}):")
            lines += [head, *lines_of([*start, *rest], 2), Line(0, "")]
        origin = origin_of(_parsed(self.op, forward.code)[0])
        lines += [Line(1, f"def forward({', '.join(signature)}):", "", origin), *lines_of(run, 2)]
        name = class_name(self.op.name)
        title = Title(base.rpartition(".")[2] if module and base else name, tuple(held.values()))
        own = {*wanted, *self.op.input_names, *all_names([*start, *rest, *run])}
        unit = unit_of(name, lines, self.helpers.library, own, title)
        if base:
            return self._call(unit, wanted)
        # Only running the `module` code tells which class this one extends.
        self.helpers.library[unit.mark] = (unit,)
        rest_of_type = f"({unit.mark}, type(self)), {{'__module__': {unit.mark}.__module__}}"
        extend = f"self.__class__ = type(type(self).__name__, {rest_of_type})"
        body = [*self._adopting(made), *self._statements(extend, None), *rest]
        return self._function("layer", [*body, *self._statements("return self", None)])

    def _attribute(self, word: str, has_base: bool) -> str:
        taken = word in TAKEN_NAMES or word in members_of(self.table) or self._is_mentioned(word)
        return f"_given_{word}" if has_base else f"{word}_" if taken else word

    def _forward(
        self, forward: Code, places: Mapping[str, str], has_base: bool
    ) -> tuple[list[str], list[ast.stmt]]:
        scope = {name: literal(value) for name, value in self.facts.values.items()}
        for name, word in self.parameters.items():
            scope[name] = self._read_from(expression(f"self.{places[word]}"), name)
        scope |= {name: _formula(text) for name, text in self.facts.formulas}
        scope |= self.members | {"self": variable("self", Kind.NOT_NONE)}
        scope["training"] = Value(expression("self.training"), kind=Kind.NOT_NONE)
        dtype = "self._current_dtype" if self.hosted else "self._like.dtype"
        scope[COMPUTE] = Value(expression(dtype), kind=Kind.NOT_NONE)
        body = _parsed(self.op, forward.code)
        named = {name for name, _ in self.facts.formulas}
        if has_base:
            scope["module"] = Value(expression("super().forward"), kind=Kind.NOT_NONE)
            scopes = ast.Lambda | ast.FunctionDef | Comprehension
            if any(isinstance(part, scopes) for node in body for part in ast.walk(node)):
                named.add("module")
        signature = ["self"]
        for port in self.op.spec.shape.inputs:
            if port.name not in self.facts.ports and not port.variadic:
                scope[port.name] = literal(None)
            else:
                signature.append(f"*{port.name}" if port.variadic else port.name)
                kind = Kind.NOT_NONE if port.variadic else Kind.TENSOR
                is_maybe = port.name in self.facts.maybe
                scope[port.name] = variable(port.name, Kind.ANYTHING if is_maybe else kind)
        signature += self.facts.sizes
        run = pruned(body, scope, self.helpers, named | _unstable(body, scope))[0]
        return signature, run or [placed(ast.Pass(), origin_of(body[0]))]


def _formula(text: str) -> Value:
    node = expression(text)
    if not isinstance(node, ast.Tuple):
        return Value(node, kind=Kind.NOT_NONE)
    items = [
        literal(part.value) if isinstance(part, ast.Constant) else Value(part, kind=Kind.NOT_NONE)
        for part in node.elts
    ]
    return Value(node, kind=Kind.NOT_NONE, items=tuple(items))


def _unstable(body: list[ast.stmt], scope: Variables) -> set[str]:
    """The names to read once at the start, because the code changes what they stand for."""
    parts = [part for node in body for part in ast.walk(node)]
    stored = {dotted(p) for p in parts if isinstance(getattr(p, "ctx", None), ast.Store)}
    stored |= {part.arg for part in parts if isinstance(part, ast.arg)}
    return {
        name
        for name, value in scope.items()
        if (path := dotted(value.node)) not in ("", name)
        and stored & {path, path.partition(".")[0]}
    }


def _without_result(body: list[ast.stmt]) -> list[ast.stmt]:
    match body:
        case [*rest, ast.Return(ast.Call() as call) as last]:
            return [*rest, placed(ast.Expr(call), origin_of(last))]
        case [*rest, ast.Return(None | ast.Name() | ast.Constant())]:
            return rest
    return body


def _as_subclass(body: list[ast.stmt], scope: Variables) -> tuple[str, list[ast.stmt]]:
    """The torch class that `module` code makes, and that code as the start of a constructor."""
    rest: list[ast.stmt]
    match body:
        case [ast.Return(ast.Call() as call)]:
            name, rest = "", []
        case [
            ast.Assign([ast.Name(name)], ast.Call() as call),
            *rest,
            ast.Return(ast.Name(last)),
        ] if (
            name == last
            and not bound_in(rest) & {name, *scope, *RESERVED}
            and not any(isinstance(n, ast.Return | ast.FunctionDef) for n in statements_in(rest))
            and not any(isinstance(n, ast.arg) for node in rest for n in ast.walk(node))
        ):
            pass
        case _:
            return "", body
    if not _TORCH_CLASS.fullmatch(base := dotted(call.func)):
        return "", body
    arguments = without_defaults(source_of(call)).removeprefix(base)
    start = ast.Expr(expression(f"super().__init__{arguments}"))
    renamed = ast.parse(ast.unparse(ast.Module(rest, [])))
    for part in ast.walk(renamed):
        if isinstance(part, ast.Name) and part.id == name:
            part.id = "self"
    for new, old in zip(statements_in(renamed.body), statements_in(rest), strict=True):
        placed(new, origin_of(old))
    return base, [placed(start, origin_of(body[0])), *renamed.body]
