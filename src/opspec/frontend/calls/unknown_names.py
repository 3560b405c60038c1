"""What to say about a name that is not known, including habits from torch."""

from __future__ import annotations

import ast
from collections.abc import Collection

from opspec.base.diagnostics import guess, spellings
from opspec.frontend.values import TextError
from opspec.spec.names import ops_known_as
from opspec.spec.op import Catalog

_TORCH_MODULES = ("torch", "nn", "F")
_ALL_OPS = "`opspec ops` lists the ops; `--specs FOLDER` adds your own"


def unknown_variable(node: ast.Name, visible: Collection[str], ops: Catalog) -> TextError:
    name = node.id
    variables = [other for other in visible if other.isidentifier()]
    near = spellings(name, [*variables, "True", "False", "None"])
    helps = guess(name, near | _quoted(name) | spellings(name, ops), "assign it on an earlier line")
    return TextError("E_NAME", node, f"`{name}` is not defined", *helps)


def _quoted(name: str) -> dict[str, str]:
    return {f'"{name}"': f'assign it on an earlier line, or for a string write `"{name}"`'}


def unknown_op(node: ast.expr, others: Collection[str], ops: Catalog) -> TextError:
    """`node` is the called name, or an attribute such as `nn.Linear`."""
    written = ast.unparse(node)[:80]
    name = node.attr if isinstance(node, ast.Attribute) else written
    known = ops_known_as(_dotted(node, name), ops)
    if ours := next(iter(known), None):
        page = f"the op for that is `{ours}`, with its own arguments: see `opspec ops {ours}`"
        helps = guess(written, {op: f"did you mean `{op}`?" for op in known[:3]}, page)
    else:
        helps = guess(written, spellings(name, [*ops, *others]), _ALL_OPS)
    if isinstance(node, ast.Name):
        helps += ops.broken_packages
        return TextError("E_NAME", node, f"there is no op named `{written}`", *helps)
    if name in ("append", "extend"):
        added = "[item]" if name == "append" else "others"
        helps = (f"lists do not change in place: write `items = items + {added}`",)
    elif name == "pop":
        helps = ("lists do not change in place: loop over `reversed(items)`, or index it",)
    elif isinstance(node, ast.Attribute) and written.partition(".")[0] not in _TORCH_MODULES:
        # The bare name would take the current tensor, which may be another.
        tensor = ast.unparse(node.value)[:80]
        helps = (f"pass `{tensor}` as the first argument of `{ours}`" if ours else _ALL_OPS,)
    message = f"`{written}` cannot be called: ops are called by their bare names"
    return TextError("E_SYNTAX", node, message, *helps)


def _dotted(node: ast.expr, name: str) -> str:
    """A method of what a call gives, as in `relu(x).view`, is one of a tensor."""
    written = ast.unparse(node)
    return written if written.replace(".", "_").isidentifier() else f"Tensor.{name}"
