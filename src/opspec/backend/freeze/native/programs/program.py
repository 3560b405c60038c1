"""A list of kernels with their arguments, which one call from Python runs from start to end.

An argument is a register plus a number. The registers are filled anew for each call, with the
addresses of its own memory, so one program may run in several threads.
"""

from __future__ import annotations

import array
from collections import defaultdict
from collections.abc import Callable, Sequence
from itertools import chain
from typing import TypeAlias

import torch
from attrs import define
from torch import Tensor

from opspec.backend.freeze.native.code import INTEGER, Code, Variable
from opspec.backend.freeze.native.machine import Kernel, compiled

_ZERO, _THREADS, _SCRATCH, _FIXED_REGISTERS = 0, 1, 2, 3
_MOST_ARGUMENTS = 64
_LINE = 16  # floats in a line of the cache


class MismatchError(Exception):
    """An input is not of the kind that the program was written for."""


@define(eq=False)
class Slot:
    """A number that is known when the program is called: a register's value plus `offset`."""

    register: int
    offset: int = 0


THREADS = Slot(_THREADS)
Argument: TypeAlias = int | Slot | Tensor


class Program:
    """While it is written, empty tensors stand for its memory, and torch works out their views."""

    def __init__(self) -> None:
        self._calls: list[tuple[Kernel, Sequence[Argument]]] = []
        self._registers = _FIXED_REGISTERS
        self._starts: dict[int, Slot] = {}  # where each stand-in's storage begins
        self._stand_ins: list[Tensor] = []
        self._held: list[object] = []

    def __len__(self) -> int:
        return len(self._calls)

    def registers(self, count: int) -> list[Slot]:
        """Numbers that the caller passes, in the order in which they were asked for."""
        self._registers += count
        return [Slot(index) for index in range(self._registers - count, self._registers)]

    def new(self, shape: Sequence[int], start: Slot | None = None) -> Tensor:
        """A stand-in for scratch memory, or for the caller's at `start`."""
        tensor = torch.empty(shape, dtype=torch.float32, device="cpu")
        self._stand_ins.append(tensor)
        self._starts[_storage(tensor)] = start or Slot(_SCRATCH)
        return tensor

    def constant(self, tensor: Tensor) -> Tensor:
        self.hold(tensor)
        self._starts[_storage(tensor)] = Slot(_ZERO, _storage(tensor))
        return tensor

    def hold(self, owner: object) -> None:
        """Keep alive what owns memory that a kernel reads."""
        self._held.append(owner)

    def knows(self, tensor: Tensor) -> bool:
        return _storage(tensor) in self._starts

    def append(self, kernel: Kernel, *arguments: Argument) -> None:
        assert len(arguments) <= _MOST_ARGUMENTS
        self._calls.append((kernel, arguments))

    def finish(self, results: Sequence[Tensor]) -> Callable[..., list[Tensor]]:
        """A function of whatever must stay alive, and then of the registers in any groups."""
        sizes = {_storage(tensor): tensor.numel() for tensor in self._stand_ins}
        kept = list(dict.fromkeys(map(_storage, results)))  # these get memory of their own
        for storage, slot in zip(kept, self.registers(len(kept)), strict=True):
            self._starts[storage].register = slot.register
        views = [
            (kept.index(_storage(t)), t.shape, t.stride(), t.storage_offset()) for t in results
        ]
        lengths = [self._share_scratch(sizes), *[sizes[storage] for storage in kept]]
        table = array.array("q", chain.from_iterable(map(self._encoded, self._calls)))
        runner, like = compiled(_write_runner), self._stand_ins[0].new_empty(0)
        self.hold(table)
        start, held = table.buffer_info()[0], self._held
        end = start + 8 * len(table)

        def run(inputs: object, *groups: Sequence[int], _held: object = held) -> list[Tensor]:
            scratch, *memory = [like.new_empty(length) for length in lengths]
            fixed = 0, torch.get_num_threads(), scratch.data_ptr()
            runner(start, end, *fixed, *chain(*groups), *map(Tensor.data_ptr, memory))
            return [memory[index].as_strided(shape, steps, at) for index, shape, steps, at in views]

        return run

    def _share_scratch(self, sizes: dict[int, int]) -> int:
        """Give memory that is done with to the next tensor of its size: it is in the cache."""
        scratch = {at for at, start in self._starts.items() if start.register == _SCRATCH}
        uses = [
            [_storage(a) for a in arguments if isinstance(a, Tensor) and _storage(a) in scratch]
            for _, arguments in self._calls
        ]
        last_use = {storage: index for index, own in enumerate(uses) for storage in own}
        free: dict[int, list[int]] = defaultdict(list)
        placed, length = set(), 0
        for index, own in enumerate(map(dict.fromkeys, uses)):
            for storage in [each for each in own if each not in placed]:
                if not free[size := sizes[storage]]:
                    free[size].append(4 * length)
                    length += size + -size % _LINE
                self._starts[storage].offset = free[size].pop()
                placed.add(storage)
            for storage in own:
                if last_use[storage] == index:
                    free[sizes[storage]].append(self._starts[storage].offset)
        return length

    def _encoded(self, call: tuple[Kernel, Sequence[Argument]]) -> list[int]:
        kernel, arguments = call
        numbers = [kernel.address, len(arguments)]
        for argument in arguments:
            if isinstance(argument, Tensor):
                start = self._starts[_storage(argument)]
                numbers += start.register, start.offset + 4 * int(argument.storage_offset())
            elif isinstance(argument, Slot):
                numbers += argument.register, argument.offset
            else:
                numbers += _ZERO, argument
        return numbers


def _storage(tensor: Tensor) -> int:
    return tensor.untyped_storage().data_ptr()


def _write_runner(code: Code) -> None:
    start, end = code.arguments(2)
    registers = code.record + 16
    record = code.reserve(INTEGER, _MOST_ARGUMENTS).cast("ptrtoint", INTEGER)
    length = Variable(code.constant(0))
    with code.loop(start, end, length) as call:
        count = code.load(call + 8)
        with code.loop(0, count) as index:
            pair = call + 16 + index * 16
            value = code.load(registers + code.load(pair) * 8) + code.load(pair + 8)
            code.store(record + index * 8, value)
        code.call(code.load(call), record)
        length.value = 16 + count * 16
