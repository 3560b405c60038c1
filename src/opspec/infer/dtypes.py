"""Checks and infers dtypes. "" is a dtype that an earlier mistake left unknown."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from opspec.base.diagnostics import listing
from opspec.base.dtypes import COMPUTE, DERIVED, FAMILIES, in_plan
from opspec.frontend.draft import Draft
from opspec.spec.format.arguments import misfit
from opspec.spec.op import Op


def declared(op: Op, args: tuple[object, ...], word: str | None, compute: str) -> str:
    """The dtype or the family that a port's annotation stands for in this call."""
    if word in op.index:
        word = str(args[op.index[word]] or op.spec.args[word].otherwise or COMPUTE)
    return in_plan(word or COMPUTE, compute)


def output_dtypes(
    op: Op,
    args: tuple[object, ...],
    ports: tuple[str, ...],
    dtypes: Sequence[str],
    compute: str,
    words: Mapping[str, str | None] | None = None,
) -> tuple[list[str], list[tuple[int, str]]]:
    """The outputs' dtypes; and the position of each input that is refused, with why.

    `words` has the inputs' annotations, where the call's shapes have narrowed them.
    """
    wrong: list[tuple[int, str]] = []
    families: dict[str, tuple[str, str]] = {}
    for position, dtype in enumerate(dtypes):
        port = ports[position]
        word = (words or op.input_dtypes)[port]
        wanted = compute if word is None else declared(op, args, word, compute)
        if dtype == wanted or not dtype:
            continue
        if dtype not in FAMILIES.get(wanted, ()):
            allowed = listing(FAMILIES.get(wanted, [wanted]), "or")
            wrong.append((position, f"`{port}` must be {allowed}, but is {dtype}"))
            continue
        first, shared = families.setdefault(wanted, (port, dtype))
        if shared != dtype:
            wrong.append((position, f"`{port}` is {dtype}, but `{first}` is {shared}"))
    for index in op.numbers:
        name = op.names[index]
        argument = op.spec.args[name]
        for position, port in enumerate(ports):
            dtype = dtypes[position]
            if port == argument.meets and (why := misfit(argument, args[index], dtype)):
                wrong.append((position, f"`{port}` is {dtype}, so `{name}` {why}"))
    outputs: list[str] = []
    for port in op.output_ports(args):
        wanted = declared(op, args, op.output_dtypes[port], compute)
        family, _, change = wanted.partition(".")
        if family in FAMILIES:
            dtype = families[family][1] if family in families and not wrong else ""
            outputs.append(DERIVED[change].get(dtype, dtype) if change else dtype)
        else:
            outputs.append(wanted)
    return outputs, wrong


def infer_inputs(draft: Draft, stated: dict[int, str], compute: str) -> dict[int, str]:
    """A dtype for each input: the stated one, or else what its uses leave, `compute` first.

    `stated` has the contract's dtypes for input and output tensors.
    """
    inputs = list(draft.root.inputs.values())
    waiting = [tensor for tensor in inputs if tensor not in stated]
    # Tensors that must share a dtype share one list of candidates.
    candidates = {tensor: [compute, *FAMILIES["index"], *FAMILIES["any"]] for tensor in waiting}
    candidates |= {tensor: [stated[tensor]] for tensor in inputs if tensor in stated}

    def narrow(tensor: int, allowed: Sequence[str]) -> None:
        if tensor in candidates:
            # With nothing left, the first choice stays, and the later use is the one reported.
            candidates[tensor][:] = [d for d in candidates[tensor] if d in allowed] or candidates[
                tensor
            ]

    def unite(tensors: list[int]) -> None:
        lists = {id(candidates[t]): candidates[t] for t in tensors if t in candidates}
        if lists:
            kept, *merged = lists.values()
            for other in merged:
                kept[:] = [dtype for dtype in kept if dtype in other] or kept
                candidates.update({t: kept for t, own in candidates.items() if own is other})
            candidates.update(dict.fromkeys(tensors, kept))

    for call in draft.calls:
        if all(len(set(candidates[tensor])) == 1 for tensor in waiting):
            break
        if op := call.op:
            words = [op.input_dtypes[port] for port in call.ports]
            words += [op.output_dtypes[port] for port in op.output_ports(call.args)]
            sharing: dict[str, list[int]] = {}
            for tensor, word in zip(call.inputs + call.outputs, words, strict=True):
                wanted = declared(op, call.args, word, compute)
                if "." in wanted:  # several dtypes of the input give the same one
                    continue
                narrow(tensor, FAMILIES.get(wanted, [wanted]))
                if wanted in FAMILIES:
                    sharing.setdefault(wanted, []).append(tensor)
                elif tensor in call.outputs:
                    candidates[tensor] = [wanted]
            for tensors in sharing.values():
                unite(tensors)
    else:
        for tensor, dtype in stated.items():
            narrow(tensor, [dtype])
    return {tensor: stated.get(tensor) or candidates[tensor][0] for tensor in inputs}
