"""The keys by which a spec says what it stands for in PyTorch."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from attrs import frozen

from opspec.spec.format.forms import ListOf, Record, TableOf, key
from opspec.spec.format.model.values import EMPTY, FLAG, IMPORTS, SOURCE


@frozen
class Rule:
    """An entry of `calls` or `modules`: its code alone, or a table."""

    code: str = key(SOURCE, "It gives the result, or `None` where the rule does not apply.")
    first: bool = key(FLAG, "Try it before the others: it says several calls in one.", False)
    last: bool = key(FLAG, "It is tried only after other specs' rules.", False)


@frozen
class StandsFor:
    """The `[stands_for]` table, for `from_torch`. Its code calls this op as `op(x, ...)`."""

    calls: Mapping[str, Rule] = key(
        TableOf(Record(Rule, "code")),
        "Rules by ATen call, such as `aten.gelu`; a key may list several. The code sees the "
        "call's arguments by their names, the first also as `x`, and its `result`. "
        "`made(x, *ops)` gives the `inputs` (the first also as `x`) and `args` of the call that "
        "made a tensor, if that is of one of those built-in ops and in this module, or with "
        "`anywhere=True` in any. `written(size)` is a size as the network will have it.",
        EMPTY,
    )
    modules: Mapping[str, Rule] = key(
        TableOf(Record(Rule, "code")),
        "Rules by class, such as `torch.nn.LSTM`. The code takes the place of `forward`: it sees "
        "`module` and the arguments by their names, the first also as `x`.",
        EMPTY,
    )
    guesses: str | None = key(
        SOURCE,
        "A list of calls of `op` that a small `module` of any class may compute from `x`. One is "
        "taken only if it is seen to give the module's values and gradients.",
        None,
    )
    helpers: tuple[str, ...] = key(
        ListOf(SOURCE), f"Functions that the rules may call. {IMPORTS}", ()
    )

    def codes(self) -> Iterator[str]:
        yield from (rule.code for rule in (*self.calls.values(), *self.modules.values()))
        if self.guesses:
            yield self.guesses
