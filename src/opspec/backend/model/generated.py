"""Runs a program, so that its classes show their source, lead to their specs and pickle."""

from __future__ import annotations

import ast
import inspect
import itertools
import linecache
import sys
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import lru_cache
from types import CodeType, FunctionType, ModuleType
from typing import ClassVar, NamedTuple, Self, SupportsIndex, cast

import torch
from torch import Tensor, nn

from opspec.backend.emit.source.linking import Program
from opspec.backend.emit.source.units import statements_in
from opspec.backend.model.tensors import is_sharded
from opspec.base.dtypes import PLAN_DTYPES

_FLOATS = tuple([getattr(torch, name) for name in PLAN_DTYPES])
PACKAGE = "opspec_generated_"
_numbers = itertools.count(1)
_unused: list[str] = []  # programs that nothing refers to any more

# Gives the names that a program takes from opspec.
Hosts = Callable[[], Mapping[str, object]]


class Recipe(NamedTuple):
    """Plain data from which a class can be made again in any process."""

    program: Program
    hosts: Hosts
    name: str


class Generated(nn.Module):
    _recipe: ClassVar[Recipe]
    _held: tuple[str, ...] = ()  # the attributes in which it keeps its constructor's parameters
    _behaviour: object = None  # what it computes, for comparison
    _arguments = ""

    def extra_repr(self) -> str:
        return self._arguments or super().extra_repr()

    def __reduce_ex__(self, protocol: SupportsIndex) -> tuple[object, ...]:
        own, *others = type(self).__bases__
        state = self.__getstate__()  # type: ignore[no-untyped-call]
        return blank, (self._recipe, *(others if "_recipe" in vars(own) else ())), state


class FollowsDtype(Generated):
    """Keeps `compute`, the plan's dtype, in step with `.to()`, `.half()` and the like.

    FSDP's mixed precision and `functional_call` cast weights without those, so the blocks around
    an op tell it with `follow_weights`. An op that was cast apart from its model stays as cast.
    """

    compute: torch.dtype
    _cast_apart = False
    _weights_dtype: torch.dtype | None = None

    @property
    def _current_dtype(self) -> torch.dtype:
        return self.compute if self._cast_apart else self._weights_dtype or self.compute

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        self._weights_dtype = None
        self.compute = fn(torch.empty(0, dtype=self.compute, device="cpu")).dtype
        return super()._apply(fn, recurse)  # type: ignore[no-any-return, no-untyped-call]


def follow_weights(block: nn.Module, ops: Iterable[FollowsDtype]) -> None:
    """Have `ops` make tensors in the dtype of the block's weights, where none has the ops' own."""
    for op in ops:
        # Setting an attribute is slow, and a side effect to whatever traces the model.
        if isinstance(block, FollowsDtype) and op._cast_apart == (op.compute is block.compute):
            op._cast_apart = not op._cast_apart
        found = _dtype_in(block, op.compute)
        if found is not None and found is not (op._weights_dtype or op.compute):
            op._weights_dtype = found


def _dtype_in(block: nn.Module, preferred: torch.dtype) -> torch.dtype | None:
    first = None
    for weight in block.parameters():
        # A weight that is still sharded belongs to an inner block, which casts its own inputs.
        if weight.dtype in _FLOATS and not is_sharded(weight):
            if weight.dtype is preferred:
                return preferred
            first = first or weight.dtype
    return first


def blank(recipe: Recipe, *bases: type) -> object:
    """An instance with no state yet, for pickle and `copy` to fill."""
    kind = cast("type", loaded(recipe.program, recipe.hosts).names[recipe.name])
    if bases:
        kind = type(bases[0].__name__, (kind, *bases), {"__module__": kind.__module__})
    return object.__new__(kind)


class Loaded(NamedTuple):
    """A program that has been run. Its text is in `file`, for those who ask `linecache`."""

    program: Program
    file: str
    names: dict[str, object]

    @property
    def main(self) -> Callable[[], nn.Module]:
        return cast("Callable[[], nn.Module]", self.names[self.program.main])


@lru_cache(maxsize=256)
def loaded(program: Program, hosts: Hosts) -> Loaded:
    while _unused:
        del linecache.cache[sys.modules.pop(_unused.pop()).__file__ or ""]
    name = f"{PACKAGE}{next(_numbers)}"
    file, text = file_of(name), program.text
    linecache.cache[file] = len(text), None, text.splitlines(keepends=True), file
    # `inspect` finds the source of a class through its module.
    module = sys.modules[name] = ModuleType(name)
    module.__file__ = file
    names = {**hosts(), "__name__": name}
    exec(compile(text, file, "exec"), names)
    del names["__name__"]  # torch's compiler would look for these globals in that module
    weakref.finalize(names[program.main], _unused.append, name)
    _lead_to_specs(program, file, names)
    for own, title in program.titles:
        kind = cast("type[Generated]", names[own])
        kind.__name__, kind._held = title.name, title.held
        kind._recipe = Recipe(program, hosts, own)
    return Loaded(program, file, names)


def file_of(module: str) -> str:
    return f"<{module}>"


def _lead_to_specs(program: Program, file: str, names: Mapping[str, object]) -> None:
    """Give each function that is one spec's code the lines of that spec, for tracebacks.

    `inspect` follows `__wrapped__`, and so still shows the text that runs.
    """
    origins = program.origins
    functions = {
        function: origin
        for function in _functions(names.values(), file)
        if (origin := origins[function.__code__.co_firstlineno - 1])
    }
    if not functions:
        return
    last = max(number for number, origin in enumerate(origins) if origin)
    tree = ast.parse(_through_definition(program.text, last + 1))
    definitions = {
        node.lineno: node for node in statements_in(tree.body) if isinstance(node, ast.FunctionDef)
    }
    for function, origin in functions.items():
        code = function.__code__
        if (node := definitions.get(code.co_firstlineno)) and code.co_freevars in (
            (),
            ("__class__",),
        ):
            for part in ast.walk(node):
                if number := getattr(part, "lineno", None):
                    line = (origins[number - 1] or origin).line
                    vars(part).update(
                        lineno=line, end_lineno=line, col_offset=-1, end_col_offset=-1
                    )
            shown = FunctionType(
                code, function.__globals__, None, function.__defaults__, function.__closure__
            )
            shown.__kwdefaults__ = function.__kwdefaults__
            function.__code__ = _compiled(node, origin.file, code)
            vars(function)["__wrapped__"] = shown


def _through_definition(text: str, line: int) -> str:
    """The text up to the end of the top-level definition that a line is in."""
    start = sum(map(len, text.splitlines(keepends=True)[:line]))
    stop = text.find("\n\n\n", start - 1)
    return text if stop < 0 else text[:stop]


def _functions(values: Iterable[object], file: str) -> Iterator[FunctionType]:
    for value in values:
        if isinstance(value, type) and file_of(value.__module__) == file:
            yield from _functions([v for v in vars(value).values() if inspect.isfunction(v)], file)
        elif isinstance(value, FunctionType) and value.__code__.co_filename == file:
            yield value


def _compiled(node: ast.FunctionDef, file: str, like: CodeType) -> CodeType:
    """The code of a function, or of a method, whose class decides how it spells `__names`."""
    owner, _, _ = like.co_qualname.rpartition(".")
    tree = ast.parse(f"class {owner.rpartition('.')[2]}: pass" if owner else "")
    holder = tree.body[0] if owner else tree
    vars(holder)["body"] = [node]
    code = compile(tree, file, "exec")
    for name in filter(None, (owner.rpartition(".")[2], node.name)):
        code = next(c for c in code.co_consts if isinstance(c, CodeType) and c.co_name == name)
    return code
