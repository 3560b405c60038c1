"""The signature of the call that is being typed, and the parameter that the cursor is at."""

from __future__ import annotations

import re
from typing import NamedTuple

from attrs import frozen

from opspec.editor.document import Document, Place
from opspec.editor.pages import prose
from opspec.editor.reading.callees import Callee, Parameter, callee_of
from opspec.editor.reading.cursor import OpenCall, cursor_at
from opspec.frontend.constants import FUNCTIONS

_NAME = re.compile(r"""(["']).*?\1|\b([^\W\d]\w*+)(\s*\(|\.shape\b)?""")


class Stretch(NamedTuple):
    """A parameter, as offsets in the label."""

    start: int
    stop: int
    doc: str


@frozen
class SignatureHelp:
    """The docs are Markdown. `active` counts the parameters from 0."""

    label: str
    doc: str
    parameters: tuple[Stretch, ...]
    active: int | None


def signature_help(document: Document, place: Place) -> SignatureHelp | None:
    cursor = cursor_at(document.lines, place)
    call = None if cursor.is_in_comment else cursor.call
    if not (call and (callee := callee_of(document, call.name, place))):
        return None
    active = parameter_at(document, callee, call)
    shown = [each for each in callee.parameters if each.kind != "option" or each is active]
    label, stretches, has_star = f"{callee.name}(", list[Stretch](), False
    for each in shown:
        label += ", " if stretches else ""
        has_star = has_star or (each.takes_the_rest and each.kind != "tensor")
        if each.kind in ("keyword", "option") and not has_star:
            label, has_star = f"{label}*, ", True
        stretches.append(Stretch(len(label), len(label) + len(each.label), prose(each.doc)))
        label += each.label
    index = shown.index(active) if active else None
    return SignatureHelp(f"{label})", prose(callee.doc), tuple(stretches), index)


def parameter_at(document: Document, callee: Callee, call: OpenCall) -> Parameter | None:
    """That of the last argument. A call may leave its first tensor to be the current one."""
    if keyword := call.keywords[-1]:
        collector = next((p for p in callee.parameters if p.label.startswith("**")), None)
        return callee.parameter(keyword) or collector
    if any(call.keywords):
        return None
    ports = [each for each in callee.parameters if each.kind == "tensor"]
    others = [each for each in callee.parameters if each.kind == "positional"]
    index, is_empty = len(call.arguments) - 1, not call.arguments[-1].strip()
    room = len(call.arguments) if any(port.takes_the_rest for port in ports) else len(ports)
    tensors = 0
    while tensors <= index and tensors < room and _is_tensor(document, call.arguments[tensors]):
        tensors += 1
    needed = sum(2 if port.takes_the_rest else 1 for port in ports if not port.is_optional)
    awaits_tensor = is_empty and tensors == index and index < needed and (needed > 1 or not others)
    return _nth(ports, index) if tensors > index or awaits_tensor else _nth(others, index - tensors)


def _nth(parameters: list[Parameter], index: int) -> Parameter | None:
    rest = [each for each in parameters[:index] if each.takes_the_rest]
    return next(iter([*rest, *parameters[index:]]), None)


def _is_tensor(document: Document, argument: str) -> bool:
    for _, name, suffix in _NAME.findall(argument):
        is_op = suffix.endswith("(") and name in document.registry and name not in FUNCTIONS
        if is_op or (suffix != ".shape" and name in document.tensor_names):
            return True
    return False
