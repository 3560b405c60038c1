"""Compiles kernels for this processor, and runs them on torch's own threads.

A kernel is a function of one record of 64-bit integers. Sizes are among those, so a kernel is
compiled once in a process, whatever the model.
"""

from __future__ import annotations

import ctypes
import struct
import threading
from collections.abc import Callable, Hashable
from functools import cache
from typing import Any, NamedTuple

import torch
from llvmlite import binding as llvm
from llvmlite import ir

from opspec.backend.freeze.native.code import INTEGER, WORD, Code, Value

_COMPILING = threading.Lock()


class Processor(NamedTuple):
    name: str
    features: str
    lanes: int
    registers: int
    widens_float16: bool


@cache
def processor() -> Processor | None:
    """This processor, with the vectors that torch uses on it. `None` if there are no kernels."""
    # Asking torch also honours ATEN_CPU_CAPABILITY, which keeps a machine to narrower vectors.
    vectors = {"AVX512": (16, 32), "AVX2": (8, 16)}.get(torch.backends.cpu.get_cpu_capability())
    if vectors is None or not _openmp():
        return None
    try:
        llvm.check_jit_execution()
    except OSError:  # the system lets no program run code that it wrote
        return None
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    features = llvm.get_host_cpu_features()
    listed = features.flatten() if vectors[0] == 16 else f"{features.flatten()},-avx512f"
    return Processor(llvm.get_host_cpu_name(), listed, *vectors, features.get("f16c", False))


class Kernel:
    """`write(code, *options)`, compiled. Calling it releases the GIL."""

    def __init__(self, write: Callable[..., None], *options: Hashable) -> None:
        cpu = processor()
        assert cpu is not None
        module = ir.Module()
        module.triple = llvm.get_process_triple()
        code = Code(module, "kernel", cpu.lanes, cpu.registers)
        write(code, *options)
        code.builder.ret_void()
        with _COMPILING:
            target = llvm.Target.from_triple(module.triple)
            machine = target.create_target_machine(cpu.name, cpu.features, opt=2, jit=True)
            parsed = llvm.parse_assembly(str(module))
            parsed.verify()
            tuning = llvm.create_pipeline_tuning_options(1)
            tuning.loop_unrolling = False  # the loops are unrolled as they are written
            passes = llvm.create_pass_builder(machine, tuning)
            passes.getModulePassManager().run(parsed, passes)
            self._engine = llvm.create_mcjit_compiler(parsed, machine)  # it owns the memory
            self._engine.finalize_object()
            self.address: int = self._engine.get_function_address(code.function.name)
        self._call = ctypes.CFUNCTYPE(None, ctypes.c_char_p)(self.address)

    def __call__(self, *arguments: int) -> None:
        self._call(struct.pack(f"{len(arguments)}q", *arguments))


_KERNELS: dict[Hashable, Kernel] = {}


def compiled(write: Callable[..., None], *options: Hashable) -> Kernel:
    """It lasts as long as the process, so other code may hold its address alone.

    Threads that compile it at once get one copy, which `functools.cache` does not promise.
    """
    key = write, options
    return _KERNELS.get(key) or _KERNELS.setdefault(key, Kernel(write, *options))


def is_plain(tensor: torch.Tensor) -> bool:
    """Whether a kernel may read the tensor. A tracer, which sees only torch's calls, forbids it."""
    if torch.compiler.is_compiling():
        return False
    is_traced = (
        torch._C._get_tracing_state()
        or torch._C._are_functorch_transforms_active()
        or torch._C._len_torch_dispatch_stack()  # under a fake mode, results have no memory
    )
    return (
        type(tensor) is torch.Tensor
        and tensor.layout is torch.strided
        and not (is_traced or tensor.is_neg())
    )


def share_out(code: Code, write: Callable[[Code, Value, Value], None]) -> None:
    """`write(code, thread, threads)` on each thread. The kernel's first argument counts them.

    The threads are those of torch's OpenMP library: a second pool would fight it for the cores.
    """
    start, *questions = _openmp()
    part = Code(code.function.module, "part", code.lanes, code.registers)
    write(part, *[part.call(ask, gives=WORD).cast("sext", INTEGER) for ask in questions])
    part.builder.ret_void()
    (threads,) = code.arguments(1)
    body = Value(code, part.function).cast("ptrtoint", INTEGER)
    code.call(start, body, code.record, threads.cast("trunc", WORD), code.constant(0, WORD))


def _openmp() -> list[Any]:
    """The addresses of these functions, or none if torch has other threads."""
    names = "GOMP_parallel", "omp_get_thread_num", "omp_get_num_threads"
    try:
        library = ctypes.CDLL(torch._C.__file__)
        return [ctypes.cast(getattr(library, name), ctypes.c_void_p).value for name in names]
    except (OSError, AttributeError):
        return []
