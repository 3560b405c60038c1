"""What the source of an op's module depends on."""

from __future__ import annotations

from collections.abc import Mapping
from functools import lru_cache

from attrs import field, frozen

from opspec.base.diagnostics import Error, error
from opspec.ir.graph import Instance
from opspec.spec.format import python
from opspec.spec.format.model.spec import Code, Torch
from opspec.spec.op import Op
from opspec.symbolic.show import as_python, plain
from opspec.symbolic.size import Symbol, leaves


@frozen(cache_hash=True)
class Facts:
    """All that an instance's code depends on. Values are compared as text: 1 is not `True`."""

    op: Op
    ports: frozenset[str]
    maybe: frozenset[str]
    compute: str
    applying: frozenset[Code]
    texts: tuple[tuple[str, str], ...]
    formulas: tuple[tuple[str, str], ...]  # the run-time sizes that `forward` reads
    sizes: tuple[str, ...]  # those that it is given
    values: Mapping[str, object] = field(eq=False)


@lru_cache(maxsize=1024)
def _codes(op: Op) -> tuple[list[Code], frozenset[str], frozenset[str]]:
    """Its code, the names that building reads, and those that `forward` does."""
    table = op.spec.torch
    assert table
    codes = [code for _, code in python.snippets(table)]
    built = frozenset().union(*[python.names(code.code)[0] for code in codes])
    if not table.forward:
        return codes, built, frozenset()
    hidden = {*op.input_names, *members_of(table)}
    return [*codes, table.forward], built, python.names(table.forward.code)[0] - hidden


def members_of(table: Torch) -> dict[str, Code]:
    return {**table.parameters, **table.buffers, **table.modules}


@lru_cache(maxsize=4096)
def facts_of(instance: Instance) -> Facts:
    op, (codes, built, run) = instance.op, _codes(instance.op)
    applying = frozenset([code for code in codes if instance.applies(code.when)])
    read = built | run if codes[-1] in applying else built
    values = {name: value for name, value in instance.values.items() if name in read}
    formulas = []
    for name in sorted(instance.run_names & values.keys()):
        if leaves(values[name]) or instance.is_shared:
            size = instance.values_from_inputs[name]
            symbols = {s.name: s.name for s in leaves(size) if isinstance(s, Symbol)}
            if symbols or leaves(values[name]):
                formulas.append((name, as_python(size, symbols)))
    varying = {name for name, _ in formulas}
    values = {
        name: plain(value)
        for name, value in values.items()
        if name in built or not (leaves(value) or name in varying)
    }
    texts = tuple([(name, repr(value)) for name, value in values.items()])
    ports, sizes = frozenset(instance.ports), tuple(instance.outer_sizes)
    return Facts(
        op, ports, instance.maybe, instance.compute, applying, texts, tuple(formulas), sizes, values
    )


def cannot_build(op: Op, reason: str) -> Error:
    spec = op.spec
    message = f"{spec.path.name}: cannot build {spec.name}: {reason}"
    return error("E_SPEC", message, spec.files[0].locate(("torch",)))
