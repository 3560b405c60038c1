"""Rewrites a function's body for known arguments: no branch is left that cannot be taken."""

from __future__ import annotations

import ast
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence

from opspec.backend.emit.source.folding import PURE_BUILTINS, Folder, Globals, Variables, bound_in
from opspec.backend.emit.source.units import bodies_of, origin_of, placed, statements_in
from opspec.backend.emit.source.values import UNKNOWN, Kind, Value, dotted, is_pure, variable

_ENDS = ast.Return | ast.Raise | ast.Continue | ast.Break
_DETOURS = ast.Lambda | ast.FunctionDef | ast.GeneratorExp | ast.Try | ast.TryStar | ast.With
_STORE = ast.Store()


def pruned(
    body: Sequence[ast.stmt],
    given: Mapping[str, Value],
    outside: Globals,
    named: Collection[str] = (),
) -> tuple[list[ast.stmt], Value | None]:
    """The new body, and what it returns if it has one `return`.

    `given` names are replaced by their values. Those that are `named`, or that the code assigns,
    become variables at its start.
    """
    pruner = _Pruner(body, given, outside, named)
    start = origin_of(body[0]) if body else None
    first = [
        placed(ast.Assign([ast.Name(name, _STORE)], value.node), start)
        for name, value in given.items()
        if name in pruner.own and dotted(value.node) != name
    ]
    new = pruner.block(body)
    read = names_read(new)
    new = _tidied([*(node for node in first if dotted(node.targets[0]) in read), *new])
    is_sure = len(pruner.results) == 1 and new and isinstance(new[-1], ast.Return)
    return new, pruner.results[0] if is_sure else None


def tidied_function(node: ast.FunctionDef, outside: Globals) -> ast.stmt:
    """A function of whose arguments nothing is known."""
    return _Pruner([], {}, outside).block([node])[0]


def names_read(nodes: Iterable[ast.AST]) -> set[str]:
    read = set()
    for part in _walk(nodes):
        if isinstance(part, ast.Name) and not isinstance(part.ctx, ast.Store):
            read.add(part.id)
        elif isinstance(part, ast.AugAssign):
            read.add(dotted(part.target))
        elif isinstance(part, ast.Nonlocal | ast.Global):
            read.update(part.names)
    return read


def all_names(nodes: Iterable[ast.AST]) -> set[str]:
    parts = list(_walk(nodes))
    names = {part.id for part in parts if isinstance(part, ast.Name)}
    return names | {part.arg for part in parts if isinstance(part, ast.arg)}


def _walk(nodes: Iterable[ast.AST]) -> Iterator[ast.AST]:
    return (part for node in nodes for part in ast.walk(node))


class _Pruner:
    def __init__(
        self,
        body: Sequence[ast.stmt],
        given: Mapping[str, Value],
        outside: Globals,
        named: Collection[str] = (),
    ) -> None:
        self.body, self.outside = body, outside
        self.results: list[Value] = []
        # These change where no statement shows it, so nothing is assumed of them.
        self.untracked: set[str] = set()
        for part in _walk(body):
            if isinstance(part, ast.NamedExpr):
                self.untracked.add(part.target.id)
            elif isinstance(part, ast.Nonlocal | ast.Global):
                self.untracked.update(part.names)
        assigned = bound_in(body) | self.untracked
        self.own = assigned | set(named)
        self.variables = {name: variable(name) for name in assigned} | dict(given)
        self.lasting: Variables = {}
        for name in self.own & given.keys():
            self._bind(name, given[name])
        self.lasting = self.variables | {name: variable(name) for name in assigned}

    @property
    def _folder(self) -> Folder:
        return Folder(self.variables, self.lasting, self.outside)

    def block(self, body: Iterable[ast.stmt]) -> list[ast.stmt]:
        new: list[ast.stmt] = []
        for node in body:
            new += self._statement(node)
            if _ends(new):
                break
        return new

    def _statement(self, node: ast.stmt) -> list[ast.stmt]:
        origin, folder = origin_of(node), self._folder
        match node:
            case ast.Pass() | ast.Expr(ast.Constant()) | ast.AnnAssign(value=None):
                return []
            case ast.AnnAssign(annotated, _, ast.expr() as source):
                return self._statement(placed(ast.Assign([annotated], source), origin))
            case ast.Assign(targets, source):
                value = folder.value(source)
                made = ast.Assign(folder.rebuilt(targets), value.node)
                for target in targets:
                    self._assign(target, value)
                is_idle = len(targets) == 1 and isinstance(targets[0], ast.Name)
                if is_idle and dotted(targets[0]) == dotted(value.node):
                    return []
                return [placed(made, origin)]
            case ast.Return(ast.expr() as source):
                self.results.append(folder.value(source))
                return [placed(ast.Return(self.results[-1].node), origin)]
            case ast.Return():
                self.results.append(Value(ast.Constant(None)))
            case ast.Assert(test) if folder.test(test).truth:
                return []
            case ast.If():
                return self._branches(node)
            case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.ClassDef():
                return [self._definition(node)]
        return [self._other(node)]

    def _assign(self, target: ast.expr, value: Value) -> None:
        if isinstance(target, ast.Name):
            self._bind(target.id, value)
            return
        self._forget(bound_in([ast.Expr(target)]))
        if isinstance(target, ast.Tuple) and len(target.elts) == len(value.items or ()):
            for part, item in zip(target.elts, value.items or (), strict=True):
                if isinstance(part, ast.Name):
                    self._bind(part.id, item)

    def _bind(self, name: str, value: Value) -> None:
        if name in self.untracked:
            value = variable(name)
        elif not (value.is_switch or self._folder.is_torch(value.node)):
            if isinstance(value.known, list) and not self._is_only_read(name):
                value = value._replace(known=UNKNOWN)
            value = value.under(variable(name).node)
        self.variables[name] = value

    def _forget(self, names: Iterable[str]) -> None:
        self.variables.update({name: variable(name) for name in names})

    def _is_only_read(self, name: str) -> bool:
        """Whether a list goes only to calls that leave it as it is."""
        parts = list(_walk(self.body))
        safe = {
            argument
            for call in parts
            if isinstance(call, ast.Call)
            and (dotted(call.func) in PURE_BUILTINS or self._folder.is_torch(call.func))
            for argument in call.args
        }
        assigned = {t for part in parts if isinstance(part, ast.Assign) for t in part.targets[:1]}
        return {p for p in parts if dotted(p) == name} <= safe | assigned

    def _branches(self, node: ast.If) -> list[ast.stmt]:
        test = self._folder.test(node.test)
        if test.truth is not None:
            return self.block(node.body if test.truth else node.orelse)
        before = dict(self.variables)
        yes, after_yes = self.block(node.body), self.variables
        self.variables = before
        no = self.block(node.orelse)
        if _ends(no):
            self.variables = after_yes
        elif not _ends(yes):
            for name, value in after_yes.items():
                if value is not self.variables[name]:
                    self.variables[name] = variable(
                        name, min(value.kind, self.variables[name].kind)
                    )
        return [placed(ast.If(test.node, yes, no), origin_of(node))]

    def _definition(self, node: ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef) -> ast.stmt:
        made: ast.FunctionDef = self._folder.rebuilt(_headless(node))
        is_class = isinstance(node, ast.ClassDef)
        parameters = () if isinstance(node, ast.ClassDef) else bound_in([node.args])
        own: Variables = {name: variable(name) for name in (*parameters, *bound_in(node.body))}
        if is_class:
            # Its variables are attributes, and its methods do not see them.
            inner = _Pruner([], self.lasting, self.outside)
            inner.untracked = set(own)
            made.body = [part for line in node.body for part in inner._member(line)]
        else:
            made.body = _tidied(
                _Pruner(node.body, self.lasting | own, self.outside).block(node.body)
            )
            made.returns = None
        made.body = made.body or [placed(ast.Pass(), origin_of(node))]
        self._forget([node.name])
        return placed(made, origin_of(node))

    def _member(self, node: ast.stmt) -> list[ast.stmt]:
        return [self._other(node)] if isinstance(node, ast.AnnAssign) else self._statement(node)

    def _other(self, node: ast.stmt) -> ast.stmt:
        """A loop, or any statement whose parts may run often, in part or not at all."""
        assigned = bound_in([node])
        if isinstance(node, ast.AugAssign) and (name := dotted(node.target)) in assigned:
            source, kind = self._folder.value(node.value).node, self.variables[name].kind
            self.variables[name] = variable(name, max(kind, Kind.NOT_NONE))
            return placed(ast.AugAssign(node.target, node.op, source), origin_of(node))
        self._forget(assigned)
        made: ast.stmt = self._folder.rebuilt(_headless(node))
        for key in ("handlers", "cases"):
            if parts := getattr(node, key, None):
                setattr(made, key, [self._folder.rebuilt(_headless(part)) for part in parts])
        for old, new in zip(_holders(node), _holders(made), strict=True):
            for key in ("body", "orelse", "finalbody"):
                if body := getattr(old, key, None):
                    setattr(new, key, self.block(body) or [placed(ast.Pass(), origin_of(node))])
                    self._forget(assigned)
        return placed(made, origin_of(node))


def _holders(node: ast.AST) -> list[ast.AST]:
    return [node, *getattr(node, "handlers", ()), *getattr(node, "cases", ())]


def _headless(node: ast.AST) -> ast.AST:
    """A statement without those inside it."""
    inner = ("body", "orelse", "finalbody", "handlers", "cases")
    return type(node)(**{key: [] if key in inner else part for key, part in ast.iter_fields(node)})


def _ends(body: Sequence[ast.stmt]) -> bool:
    if body and isinstance(body[-1], ast.If):
        return _ends(body[-1].body) and _ends(body[-1].orelse)
    return bool(body) and isinstance(body[-1], _ENDS)


def _tidied(body: list[ast.stmt]) -> list[ast.stmt]:
    """Without the variables that pruning left unused."""
    # Otherwise a variable may be read where no statement names it.
    is_straight = not any(isinstance(part, _DETOURS) for part in _walk(body))
    size = None
    while size != (size := sum(1 for _ in statements_in(body))):
        body = _without_unused(body, names_read(body), is_straight)
    match body:
        case [*rest, ast.Assign([ast.Name(name)], value) as last, ast.Return(ast.Name(result))] if (
            name == result
            and not any(isinstance(n, ast.Lambda | ast.FunctionDef) for n in _walk(body))
        ):
            return [*rest, placed(ast.Return(value), origin_of(last))]
    return body


def _without_unused(body: list[ast.stmt], read: set[str], is_straight: bool) -> list[ast.stmt]:
    new: list[ast.stmt] = []
    for index, node in enumerate(body):
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
            new += [node] if node.name in read or node.decorator_list else []
            continue
        for inner in bodies_of(node):
            inner[:] = _without_unused(inner, read, is_straight)
            if not inner and not isinstance(node, ast.If):
                inner.append(placed(ast.Pass(), origin_of(node)))
        if isinstance(node, ast.Assign):
            new += _needed_part(node, read, body[index + 1 :] if is_straight else [])
        elif isinstance(node, ast.If):
            new += _plain_branches(node)
        elif isinstance(node, ast.Import | ast.ImportFrom):
            new += [node] if bound_in([node]) & read else []
        else:
            if isinstance(node, ast.For):
                node.target = _blanked(node.target, read)
            new.append(node)
    return new


def _needed_part(node: ast.Assign, read: set[str], rest: list[ast.stmt]) -> list[ast.stmt]:
    def is_needed(target: ast.expr) -> bool:
        if not isinstance(target, ast.Name):
            return True
        is_constant = isinstance(node.value, ast.Constant)
        return target.id in read and not (is_constant and _is_overwritten(target.id, rest))

    match node:
        case ast.Assign([ast.Tuple(targets)], ast.Tuple(parts)) if len(targets) == len(parts) and (
            not any(isinstance(part, ast.Starred) for part in (*targets, *parts))
        ):
            pairs = [
                (target, part)
                for target, part in zip(targets, parts, strict=True)
                if not (isinstance(target, ast.Name) and target.id not in read and is_pure(part))
            ]
            if not pairs:
                return []
            left, right = map(list, zip(*pairs, strict=True))
            node.targets = [ast.Tuple(left, _STORE) if len(pairs) > 1 else left[0]]
            node.value = ast.Tuple(right, ast.Load()) if len(pairs) > 1 else right[0]
    node.targets = [_blanked(target, read) for target in node.targets if is_needed(target)]
    if node.targets:
        return [node]
    return [] if is_pure(node.value) else [placed(ast.Expr(node.value), origin_of(node))]


def _is_overwritten(name: str, rest: list[ast.stmt]) -> bool:
    """Whether the next statements are sure to assign a name before anything reads it."""
    for node in rest:
        if bodies_of(node) or isinstance(node, _ENDS) or name in names_read([node]):
            return False
        if isinstance(node, ast.Assign) and name in map(dotted, node.targets):
            return True
    return False


def _blanked(target: ast.expr, read: set[str]) -> ast.expr:
    if isinstance(target, ast.Tuple):
        return ast.Tuple([_blanked(part, read) for part in target.elts], _STORE)
    is_unused = isinstance(target, ast.Name) and target.id not in read and "_" not in read
    return ast.Name("_", _STORE) if is_unused else target


def _plain_branches(node: ast.If) -> list[ast.stmt]:
    origin = origin_of(node)
    match node:
        case ast.If(test, [], []):
            return [] if is_pure(test) else [placed(ast.Expr(test), origin)]
        case ast.If(test, [], orelse):
            return [placed(ast.If(ast.UnaryOp(ast.Not(), test), orelse, []), origin)]
        case ast.If(test, [ast.If(inner, body, [])], []):
            return [placed(ast.If(ast.BoolOp(ast.And(), [test, inner]), body, []), origin)]
    return [node]
