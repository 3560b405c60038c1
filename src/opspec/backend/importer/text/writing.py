"""Writes a program as a person would: with blocks, loops and constants."""

from __future__ import annotations

import itertools
import textwrap
from collections.abc import Iterator

from opspec.backend.importer.program import Program, Weight, Written
from opspec.backend.importer.text.flat import contract_of, write_flat
from opspec.backend.importer.text.layout import INDENT, WIDTH, filled, wrapped
from opspec.backend.importer.text.lines.body import Body
from opspec.backend.importer.text.lines.expressions import Context
from opspec.backend.importer.text.lines.hints import Hints
from opspec.backend.importer.text.names import identifier, unused_name
from opspec.backend.importer.text.reading import are_same_graph
from opspec.backend.importer.text.structure.blocks import find_blocks
from opspec.backend.importer.text.structure.lists import with_lists
from opspec.backend.importer.text.structure.outline import Node, outline
from opspec.backend.importer.text.structure.sharing import share_weights
from opspec.backend.importer.text.structure.wiring import Wiring, count_readers
from opspec.backend.importer.text.values.constants import Constants
from opspec.backend.importer.text.values.roles import Roles
from opspec.frontend.calls.options import INITIALIZERS
from opspec.frontend.constants import FUNCTIONS


def write(program: Program) -> Written:
    """The first text that reads back as the program. The flat form always does."""
    flat = write_flat(program)
    for is_plain in (False, True):
        written = write_blocks(program, is_plain)
        if are_same_graph(program, written, flat):
            return written
    return flat


def write_blocks(program: Program, is_plain: bool = False) -> Written:
    """A plain text has no lists but of skips, and ties a module that runs again layer by layer."""
    program = program if is_plain else with_lists(program)
    root = outline(program)
    root.inputs, root.outputs = list(program.inputs.values()), list(program.outputs.values())
    *blocks, network = find_blocks(root)
    share_weights(program, root, ties_blocks=not is_plain)
    roles = Roles(program, root)
    constants = Constants(roles, {*program.sizes, *program.inputs, *program.outputs})
    context = Context(program, roles, constants, Hints(program))
    readers, ops = count_readers(program), root.calls[0].op.registry
    callees = {*FUNCTIONS, *INITIALIZERS, *ops, *[call.op.name for call in root.calls]}
    paragraphs = []
    for block in blocks:
        name = unused_name(identifier(block.kind, "block"), callees)
        callees.add(name)
        paragraphs.append(
            Body(context, Wiring(program, block, readers, is_root=False)).as_block(name)
        )
    body = Body(context, Wiring(program, network, readers, is_root=True), program.outputs)
    paragraphs.append(body.as_network(list(program.inputs), list(program.outputs)))
    paragraphs.insert(0, constants.lines())
    rows = [[row for line in lines for row in wrapped(line)] for lines in paragraphs]
    head = [*_comments(program), *_contract(program, constants)]
    text = "\n\n".join("\n".join(lines) for lines in (head, *rows) if lines)
    return Written(f"{text}\n", dict(_weights(root)))


def _contract(program: Program, constants: Constants) -> list[str]:
    pieces = contract_of(program, constants.name_of)
    if len(" ".join(pieces)) <= WIDTH:
        return [" ".join(pieces)]
    count = len(program.inputs)
    first, *others = *filled(INDENT, pieces[:count]), *filled(INDENT, pieces[count:])
    return [first, *[INDENT + row for row in others]]


def _comments(program: Program) -> Iterator[str]:
    rows = (textwrap.wrap(" ".join(note.split()), WIDTH - 2) for note in program.notes)
    return (f"# {row}" for row in itertools.chain(*rows))


def _weights(node: Node) -> Iterator[tuple[str, Weight]]:
    if isinstance(node.options.get("tie"), str):
        return
    if node.call:
        yield from ((f"{node.path}.{key}", weight) for key, weight in node.call.weights.items())
    for child in node.children:
        yield from _weights(child)
