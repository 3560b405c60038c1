"""Runs a plan's constructor, and sees to each layer as soon as it is made."""

from __future__ import annotations

import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import lru_cache

import torch
from torch import nn

from opspec.backend.emit import programs
from opspec.backend.emit.blocks import Container
from opspec.backend.emit.facts import facts_of, members_of
from opspec.backend.emit.source.linking import Program
from opspec.backend.emit.wiring import Wiring
from opspec.backend.model import tensors
from opspec.backend.model.capacity import META_HELP
from opspec.backend.model.drawing import CPU, drawing, on_device
from opspec.backend.model.generated import PACKAGE, FollowsDtype, Generated, Hosts, loaded
from opspec.base.collector import collector_paused
from opspec.base.diagnostics import Error, error
from opspec.ir.graph import Block, Instance
from opspec.ir.nodes import Node
from opspec.plan.plan import Plan
from opspec.spec.format import python
from opspec.spec.format.helpers import helper_files
from opspec.spec.format.model.spec import Spec
from opspec.symbolic.show import plain

META = torch.device("meta")
Receiver = Callable[[Node, nn.Module], object]
_WATCHER: ContextVar[Callable[[object], None] | None] = ContextVar("watcher", default=None)


class Holder(Generated):
    """A container, which shows `constructed` each layer that its constructor gives it."""

    _wiring: Wiring
    _makers: tuple[FollowsDtype, ...] = ()
    # For an imported network: the plan that it is part of, its path there, and its file's key.
    _imported: tuple[Plan, str, str] | None = None

    def __setattr__(self, name: str, value: object) -> None:
        if (watcher := _WATCHER.get()) and name not in self._held:
            watcher(value)
        super().__setattr__(name, value)  # type: ignore[arg-type]

    def add_module(self, name: str, module: nn.Module | None) -> None:
        if watcher := _WATCHER.get():
            watcher(module)
        super().add_module(name, module)


@collector_paused()
def constructed(
    plan: Plan, hosts: Hosts, receive: Receiver, with_first_values: bool = True
) -> nn.Module:
    """The plan's model. Each op's module goes to `receive` once nothing more will be done to it.

    That is when the next one has been made, or for one with a tie at the end. So a model need never
    be whole in float32.
    """
    program, root = programs.hosted(plan, with_first_values)
    ties = {k: w.tied_to for k, w in plan.weights.items() if w.tied_to and with_first_values}
    shared = {*ties, *ties.values()}
    leaves = [node for node in plan.walk() if node.leaf and not node.is_repeat]
    made: list[nn.Module] = []
    held: list[int] = []

    def release(index: int) -> None:
        if shared and not shared.isdisjoint(leaves[index].weight_keys):
            held.append(index)
        else:
            receive(leaves[index], made[index])

    def watcher(layer: object) -> None:
        if not isinstance(layer, Holder):
            instance = leaves[len(made)].leaf
            assert instance
            made.append(described(layer, instance))
            if len(made) > 1:
                release(len(made) - 2)

    def suspects() -> list[Spec]:
        nearest = [*leaves[len(made) :][:1], *reversed(leaves)]
        return [node.leaf.op.spec for node in nearest if node.leaf]

    token = _WATCHER.set(watcher)
    try:
        with as_spec_error(program, suspects):
            model = loaded(program, hosts).main()
    finally:
        _WATCHER.reset(token)
    if made:
        release(len(made) - 1)
    for index in held:
        receive(leaves[index], made[index])
    _wire(model, root, plan)
    vars(model).update(plan=plan, compute=getattr(torch, plan.dtype))
    return model


def _wire(block: nn.Module, container: Container, plan: Plan, prefix: str = "") -> None:
    vars(block)["_wiring"] = container.wiring
    if container.makes_tensors:
        vars(block)["_makers"] = makers_in(block)
    for node, part in zip(container.nodes, container.parts, strict=True):
        if isinstance(part, Container) and not node.call.tie:
            inner, path, callee = (
                block.get_submodule(node.name),
                prefix + node.name,
                node.call.callee,
            )
            if isinstance(callee, Block) and callee.network:
                vars(inner)["_imported"] = plan, path, callee.network
            _wire(inner, part, plan, f"{path}.")


def makers_in(block: nn.Module) -> tuple[FollowsDtype, ...]:
    """The ops inside it that make tensors of their own."""
    return tuple([m for m in block.modules() if isinstance(m, FollowsDtype) and m is not block])


def described(module: object, instance: Instance) -> nn.Module:
    """Tell a module what its source leaves out: its arguments, and the members that it lacks."""
    if not isinstance(module, nn.Module):
        raise TypeError(f"`module` must give an nn.Module, not {type(module).__name__}")
    table = instance.op.spec.torch
    assert table
    for name in members_of(table):
        if not hasattr(module, name):
            slots = module._parameters if name in table.parameters else vars(module)
            (module._buffers if name in table.buffers else slots)[name] = None
    if isinstance(module, Generated):
        vars(module).update(_description(instance))
    return module


@lru_cache(maxsize=4096)
def _description(instance: Instance) -> Mapping[str, object]:
    op, facts = instance.op, facts_of(instance)
    table = op.spec.torch
    assert table and table.forward
    read = python.names(table.forward.code)[0]
    values = tuple([(name, text) for name, text in facts.texts if name in read])
    base = str(table.module.code) if table.module else None
    given = zip(op.names, instance.given_args, op.defaults, strict=True)
    shown = [n for n, value, default in given if value != default or op.spec.args[n].binds]
    arguments = ", ".join(f"{name}={plain(instance.values[name])!r}" for name in shown)
    return {
        "_behaviour": (base, str(table.forward.code), facts.ports, values, facts.formulas),
        "_arguments": "" if table.module in facts.applying else arguments,
    }


@contextmanager
def as_spec_error(program: Program, suspects: Callable[[], Sequence[Spec]]) -> Iterator[None]:
    """Blame the first of the `suspects` that has the line which raised, or else the first."""
    try:
        yield
    except Exception as caught:
        if not (specs := suspects()):
            raise
        raise _blame(caught, program, specs) from caught


def _blame(caught: Exception, program: Program, specs: Sequence[Spec]) -> Error:
    spec, span = specs[0], specs[0].files[0].locate(("torch",))
    if isinstance(caught, MemoryError) or "can't allocate memory" in str(caught):
        return error("E_LIMIT", f"there is not enough memory to build {spec.name}", None, META_HELP)
    distinct = {id(own): own for own in specs}.values()
    files = {
        str(file.path): (own, file)
        for own in reversed(distinct)
        for file in (*own.files, *helper_files(own, "torch"))
    }
    for frame in traceback.extract_tb(caught.__traceback__):
        name, line = frame.filename, frame.lineno or 1
        if name.startswith(f"<{PACKAGE}") and line <= len(program.origins):
            name, line = program.origins[line - 1] or ("", 0)
        if name in files:
            spec, file = files[name]
            span = file.line_span(line)
    message = f"{spec.path.name}: cannot build {spec.name}: {type(caught).__name__}: {caught}"
    return error("E_SPEC", message, span)


def reset(model: nn.Module, plan: Plan, hosts: Hosts, seed: int | None) -> None:
    """Draw one leaf at a time, in the order of a build, and copy it into the model."""
    targets = tensors.all_tensors(model)
    if any(tensor.is_meta for tensor in targets.values()):
        message = "the model is on the meta device, which holds no values"
        raise error(
            "E_WEIGHTS", message, None, 'give it memory first: model.to_empty(device="cpu")'
        )
    filled: set[int] = set()

    def copy_in(node: Node, drawn: nn.Module) -> None:
        for name, value in tensors.all_tensors(drawn).items():
            target = targets.get(f"{node.path}.{name}")
            if target is not None and target.shape == value.shape and id(target) not in filled:
                tensors.fill(target, value.detach())
                filled.add(id(target))
        emptied(drawn)

    with drawing(seed), on_device(CPU):
        constructed(plan, hosts, copy_in)
        # Layers that the user put in are reset in their own way.
        for module in list(model.modules())[1:]:
            own = [*module.parameters(recurse=False), *module.buffers(recurse=False)]
            if own and filled.isdisjoint(map(id, own)):
                getattr(module, "reset_parameters", lambda: None)()


def emptied(module: nn.Module) -> None:
    """Give back the memory of a module whose values nobody will read."""
    module._apply(lambda tensor: torch.empty(tensor.shape, dtype=tensor.dtype, device=META))  # type: ignore[no-untyped-call]
