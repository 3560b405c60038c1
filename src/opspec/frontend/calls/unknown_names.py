"""What to say about a name that is not known, including habits from torch."""

from __future__ import annotations

import ast
import re
from collections.abc import Collection

from opspec.base.diagnostics import did_you_mean
from opspec.frontend.values import TextError
from opspec.spec.op import Catalog


def unknown_variable(node: ast.Name, visible: Collection[str], ops: Catalog) -> TextError:
    name = node.id
    if name in ops:
        return TextError("E_NAME", node, f"`{name}` is an op, not a value", f"call it: `{name}()`")
    helps = did_you_mean(name, [*visible, "True", "False", "None"])
    helps = helps or (f'assign it first, or write "{name}" in quotes for a string',)
    return TextError("E_NAME", node, f"`{name}` is not defined", *helps)


def unknown_op(node: ast.expr, others: Collection[str], ops: Catalog) -> TextError:
    """`node` is the called name, or an attribute such as `nn.Linear`."""
    written = ast.unparse(node)[:80]
    name = node.attr if isinstance(node, ast.Attribute) else written
    helps = _our_spelling(name, ops) or did_you_mean(name, [*ops, *others])
    if isinstance(node, ast.Name):
        helps = helps or ("`opspec ops` lists the ops; `--specs FOLDER` adds your own",)
        helps += ops.broken_packages
        return TextError("E_NAME", node, f"there is no op named `{written}`", *helps)
    if name in ("append", "extend"):
        helps = ("lists do not change in place: write `items = items + [item]`",)
    elif name == "pop":
        helps = ("lists do not change in place: loop over `reversed(items)`, or index it",)
    message = f"`{written}` cannot be called: ops are called by their bare names"
    return TextError("E_SYNTAX", node, message, *helps)


def _our_spelling(name: str, ops: Catalog) -> tuple[str, ...]:
    """The op that a torch name such as `ReLU`, `Conv2d` or `MaxPool2d` means."""
    squeezed = {op.replace("_", ""): op for op in ops}
    word = name.lower().replace("_", "")
    found = squeezed.get(word) or squeezed.get(re.sub(r"[123]d$", "", word))
    if found is None and name != word:
        found = ops.wrapping(name)
    return (f"did you mean `{found}`? Write it as `{found}(...)`",) if found else ()
