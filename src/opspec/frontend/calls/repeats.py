"""`tie="name"`: calls the module of an earlier node again."""

from __future__ import annotations

import ast
from collections.abc import Iterable, Sequence

from opspec.base.diagnostics import did_you_mean
from opspec.frontend.draft import DraftBlock, DraftCall, Member
from opspec.frontend.measures import measures_in
from opspec.frontend.values import FollowOnError, TextError, whole
from opspec.spec.format.arguments import brief
from opspec.spec.op import Op


def find_module(node: ast.AST, path: str, blocks: Sequence[DraftBlock]) -> Member:
    """The first call of the module at a dotted path. The innermost block is searched first."""
    for block in reversed(blocks):
        found: Member | None = block
        for name in path.split("."):
            found = found.members.get(name) if isinstance(found, DraftBlock) else None
        if found:
            return found.same_as or found
    names = [name for block in blocks for name in block.members][-2000:]
    fix = "give the first call a `name=`; in a loop, the iteration's number is added to that"
    message = f"no earlier node is named `{path[:80]}`"
    raise TextError("E_NAME", node, message, *did_you_mean(path, names, fix))


def first_arguments(op: Op, site: ast.AST, first: Member) -> tuple[object, ...]:
    if not (isinstance(first, DraftCall) and first.op and first.op.spec is op.spec):
        raise _other_kind(site, op.name, first)
    return first.args


def first_constants(again: DraftBlock) -> dict[str, object]:
    """Those that the first call of its module had. Without a tie there are none."""
    if again.tie is None:
        return {}
    if not isinstance(again.tie, DraftBlock) or again.tie.callee is not again.callee:
        raise _other_kind(again.site, again.name, again.tie)
    return dict(again.tie.given)


def check_constants(again: DraftBlock) -> None:
    if isinstance(first := again.tie, DraftBlock):
        rows = [(name, first.given.get(name, value), value) for name, value in again.given.items()]
        check_arguments(again.site, rows)


def check_arguments(site: ast.AST, rows: Iterable[tuple[str, object, object]]) -> None:
    """Each row has an argument's name, its value in the first call, and its value here."""
    differing = (
        (name, first, now)
        for name, first, now in rows
        if whole(first) != whole(now) and not measures_in((first, now))
    )
    if found := next(differing, None):
        name, first, now = found
        message = f"`{name}` is {brief(now)}, but the tied module was made with {brief(first)}"
        raise TextError(
            "E_ARGUMENT", site, message, "leave it out: a tied call takes the first one's"
        )


def pair_members(again: DraftBlock, first: DraftBlock) -> None:
    """Point everything in a repeated block at its like in the first."""
    again.same_as = first.same_as or first
    if list(again.members) != list(first.members):
        raise _other_layers(again)
    for mine, theirs in zip(again.members.values(), first.members.values(), strict=True):
        if isinstance(mine, DraftBlock) and isinstance(theirs, DraftBlock):
            pair_members(mine, theirs)
        elif isinstance(mine, DraftCall) and isinstance(theirs, DraftCall):
            if not (mine.op and theirs.op):
                raise FollowOnError
            if mine.op.spec is not theirs.op.spec:
                raise _other_layers(again)
            check_arguments(again.site, zip(mine.op.names, theirs.args, mine.args, strict=True))
            mine.same_as = theirs.same_as or theirs
        else:
            raise _other_layers(again)
        if (mine.tie is None) != (theirs.tie is None):
            raise _other_layers(again)
        mine.tie = theirs.tie


def _other_kind(site: ast.AST, name: str, first: Member) -> TextError:
    kind = first.name if isinstance(first, DraftBlock) else first.op and first.op.name
    return TextError("E_ARGUMENT", site, f"`tie` names a call of {kind}, but this calls {name}")


def _other_layers(again: DraftBlock) -> TextError:
    message = f"this call of `{again.name}` makes other layers than the one that it is tied to"
    return TextError("E_ARGUMENT", again.site, message)
