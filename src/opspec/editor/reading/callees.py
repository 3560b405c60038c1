"""One description of what can be called: an op, a block, a whole network or an initialiser."""

from __future__ import annotations

import ast
from typing import Literal

from attrs import frozen

from opspec.base.diagnostics import Error, Span
from opspec.editor.document import Document, Place
from opspec.editor.reading.names import Binding, comment_above, meaning, top_level
from opspec.frontend.calls.options import INITIALIZERS
from opspec.frontend.constants import FUNCTIONS
from opspec.site import signature
from opspec.spec.format.arguments import PRESET_KEYWORD, choices
from opspec.spec.format.files import locate
from opspec.spec.op import Op

_OPTIONS = {
    "name": "The submodule's name, and so the start of its `state_dict` keys.",
    "init": "A number, an initialiser, or a dict of them by parameter.",
    "trainable": "`True`, `False`, or a dict of them by parameter.",
    "tie": "The name of a node to call again, or a dict of the parameters to share.",
}


@frozen
class Parameter:
    """`label` is how a signature writes it. `values` are those that it may take, as text."""

    name: str
    label: str
    kind: Literal["tensor", "positional", "keyword", "option"]
    doc: str = ""
    span: Span | None = None
    values: tuple[str, ...] = ()
    is_optional: bool = False

    @property
    def takes_the_rest(self) -> bool:
        return self.label.startswith("*")


@frozen
class Callee:
    """`doc` is plain text. Tensors come first among the parameters."""

    name: str
    doc: str
    parameters: tuple[Parameter, ...]

    def parameter(self, keyword: str) -> Parameter | None:
        return next((each for each in self.parameters if each.name == keyword), None)


def callee_of(document: Document, name: str, place: Place) -> Callee | None:
    found = meaning(document, name, place, called=True)
    if isinstance(found, Document):
        return _network(name, found)
    if found:
        return _block(name, found, found.node) if isinstance(found.node, ast.FunctionDef) else None
    if name in document.registry:
        try:
            return _op(document.registry[name])
        except Error:  # its diagnostic says why
            return None
    if name in INITIALIZERS:
        function, defaults = INITIALIZERS[name]
        labels = {key: signature.keywords([(key, value)]) for key, value in defaults.items()}
        own = [Parameter(key, label, "positional") for key, label in labels.items()]
        return Callee(name, f"The initialiser `torch.nn.init.{function}`.", tuple(own))
    return None


def opening_comment(network: Document) -> list[str]:
    first = next((n for n, line in enumerate(network.lines, 1) if not line.startswith("#")), 1)
    return comment_above(network, first)


def _options() -> list[Parameter]:
    return [
        Parameter(name, name, "option", doc, None, ("True", "False") if name == "trainable" else ())
        for name, doc in _OPTIONS.items()
    ]


def _op(op: Op) -> Callee:
    spec, found = op.spec, []
    for port, row in zip(spec.shape.inputs, signature.port_rows(spec), strict=False):
        span = locate(("shape",), spec.files, spec.tree)
        doc = " ".join(filter(None, [f"`{port}`.", row.doc]))
        found.append(Parameter(port.name, port.pattern, "tensor", doc, span, (), port.optional))
    labels = signature.call_parts(spec)
    for name in labels:
        argument = spec.args[name]
        values = (True, False) if argument.type == "bool" else choices(argument)
        found.append(
            Parameter(
                name,
                labels[name],
                "positional" if argument.positional or argument.variadic else "keyword",
                " ".join(filter(None, [f"`{argument.type}`.", argument.doc])),
                locate(("args", name), spec.files, spec.tree),
                tuple(map(signature.literal, values)),
            )
        )
    if spec.presets:
        span = locate(("presets",), spec.files, spec.tree)
        names = tuple(map(signature.literal, spec.presets))
        doc = "Sets several arguments at once."
        found.append(Parameter(PRESET_KEYWORD, PRESET_KEYWORD, "option", doc, span, names))
    return Callee(op.name, spec.summary, (*found, *_options()))


def _block(name: str, binding: Binding, node: ast.FunctionDef) -> Callee:
    document, declared = binding.document, node.args
    defaults = dict(zip(declared.args[::-1], declared.defaults[::-1], strict=False))
    defaults |= {a: d for a, d in zip(declared.kwonlyargs, declared.kw_defaults, strict=True) if d}
    found = []
    for each in (*declared.args, *declared.kwonlyargs):
        label = f"{each.arg}={ast.unparse(defaults[each])}" if each in defaults else each.arg
        span = document.source.span(each)
        if each in declared.kwonlyargs:
            found.append(Parameter(each.arg, label, "keyword", "", span))
        elif found or not _takes_tensor(node):
            found.append(Parameter(each.arg, label, "positional", "", span))
        else:
            found.append(Parameter(each.arg, label, "tensor", "", span))
    return Callee(name, _prose(comment_above(document, node.lineno)), (*found, *_options()))


def _takes_tensor(node: ast.FunctionDef) -> bool:
    """The text alone cannot tell for certain: a `def` that is given none computes a constant."""
    calls = [each.func for each in ast.walk(node) if isinstance(each, ast.Call)]
    names = {each.id for each in calls if isinstance(each, ast.Name)} - set(FUNCTIONS)
    return bool(names) or node.args.args[0].arg in ("x", "h")


def _network(name: str, network: Document) -> Callee | None:
    source = network.source
    if source.contract is None:
        return None
    found = {
        port.name: Parameter(
            port.name,
            port.pattern,
            "tensor",
            span=source.contract_span(port.extent),
            is_optional=port.optional,
        )
        for port in source.contract.inputs
    }
    for each in top_level(network):
        node = each.node
        is_constant = node in source.statements and each.name not in network.tensor_names
        if isinstance(node, ast.Assign) and is_constant:
            label = f"{each.name}={ast.unparse(node.value)}"
            doc = _prose([each.span.text.partition("#")[2]])
            found.setdefault(each.name, Parameter(each.name, label, "keyword", doc, each.span))
    return Callee(name, _prose(opening_comment(network)), (*found.values(), *_options()))


def _prose(comments: list[str]) -> str:
    return " ".join(line.lstrip("#").strip() for line in comments)
