"""Writes one LLVM function in Python's own operators, over integers and vectors of float32."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeAlias

from llvmlite import ir

INTEGER, WORD, FLOAT, POINTER = ir.IntType(64), ir.IntType(32), ir.FloatType(), ir.PointerType()
PROCEDURE = ir.FunctionType(ir.VoidType(), [POINTER])
FIRST_CACHE, SECOND_CACHE = 3, 2  # as LLVM numbers them
Operand: TypeAlias = "Value | float"
_Method: TypeAlias = "Callable[[Value, Operand], Value]"


def _operator(of_integers: str, of_floats: str = "", reflected: bool = False) -> _Method:
    def method(self: Value, other: Operand) -> Value:
        operands = self.raw, self.code.constant(other, self.raw.type).raw
        emit = getattr(self.code.builder, of_floats if self.is_float else of_integers)
        return Value(self.code, emit(*(reversed(operands) if reflected else operands)))

    return method


def _comparison(sign: str) -> _Method:
    def method(self: Value, other: Operand) -> Value:
        builder, right = self.code.builder, self.code.constant(other, self.raw.type).raw
        emit = builder.fcmp_ordered if self.is_float else builder.icmp_signed
        return Value(self.code, emit(sign, self.raw, right))

    return method


class Value:
    """An integer, a float or a vector. An address is an integer, and counts bytes."""

    def __init__(self, code: Code, raw: Any) -> None:
        self.code, self.raw = code, raw
        self.is_float = getattr(raw.type, "element", raw.type) == FLOAT

    __add__ = __radd__ = _operator("add", "fadd")
    __mul__ = __rmul__ = _operator("mul", "fmul")
    __sub__, __rsub__ = _operator("sub", "fsub"), _operator("sub", "fsub", reflected=True)
    __truediv__, __rtruediv__ = _operator("", "fdiv"), _operator("", "fdiv", reflected=True)
    __floordiv__, __mod__ = _operator("sdiv"), _operator("srem")
    __lshift__, __and__, __or__ = _operator("shl"), _operator("and_"), _operator("or_")
    __lt__, __gt__, __ge__ = _comparison("<"), _comparison(">"), _comparison(">=")
    equals = _comparison("==")

    def cast(self, instruction: str, to: Any) -> Value:
        return Value(self.code, getattr(self.code.builder, instruction)(self.raw, to))

    def element(self, indices: Sequence[Value], strides: Sequence[Value], size: int = 4) -> Value:
        """The address of an element of the tensor that starts here."""
        steps = (index * stride for index, stride in zip(indices, strides, strict=True))
        return self + sum(steps, self.code.constant(0)) * size


class Variable:
    """A value that a loop or a branch changes."""

    def __init__(self, first: Value) -> None:
        self._code, self._slot = first.code, first.code.reserve(first.raw.type)
        self.value = first

    @property
    def value(self) -> Value:
        return Value(self._code, self._code.builder.load(self._slot.raw))

    @value.setter
    def value(self, new: Value) -> None:
        self._code.builder.store(new.raw, self._slot.raw)

    def increase(self, by: Value) -> None:
        self.value += by


class Code:
    """The body of `void name(int64 *arguments)`. A vector holds `lanes` floats."""

    def __init__(self, module: Any, name: str, lanes: int, registers: int) -> None:
        self.function = ir.Function(module, PROCEDURE, name)
        self._entry = ir.IRBuilder(self.function.append_basic_block())
        self.builder = ir.IRBuilder(self.function.append_basic_block())
        self._entry.position_before(self._entry.branch(self.builder.block))
        self.lanes, self.vector = lanes, ir.VectorType(FLOAT, lanes)
        self.registers = registers
        self.words = ir.VectorType(WORD, lanes)
        self.record = Value(self, self.function.args[0]).cast("ptrtoint", INTEGER)

    def arguments(self, count: int, first: int = 0) -> list[Value]:
        return [self.load(self.record + 8 * index) for index in range(first, first + count)]

    def constant(self, number: Operand, kind: Any = INTEGER) -> Value:
        if isinstance(number, Value):
            return number
        if isinstance(kind, ir.VectorType):
            return Value(self, kind([self.constant(number, kind.element).raw] * kind.count))
        return Value(self, kind(float(number) if kind == FLOAT else number))

    def floats(self, number: Operand) -> Value:
        return self.constant(number, self.vector)

    def spread(self, scalar: Value) -> Value:
        """A vector with `scalar` in every lane."""
        blank = ir.VectorType(scalar.raw.type, self.lanes)(ir.Undefined)
        first = self.builder.insert_element(blank, scalar.raw, WORD(0))
        return Value(self, self.builder.shuffle_vector(first, blank, self.words(None)))

    def total(self, vector: Value) -> Value:
        """The sum of the lanes, in any order."""
        zero = self.constant(-0.0, FLOAT)
        return self.intrinsic("vector.reduce.fadd.{v}", FLOAT, zero, vector, fast=True)

    def choose(self, condition: Value, yes: Value, no: Operand) -> Value:
        other = self.constant(no, yes.raw.type)
        return Value(self, self.builder.select(condition.raw, yes.raw, other.raw))

    def least(self, a: Value, b: Operand) -> Value:
        return self.choose(a < b, a, b)

    def reserve(self, kind: Any, count: int = 1) -> Value:
        """A pointer to memory on the stack."""
        return Value(self, self._entry.alloca(kind, count))

    def load(self, address: Value, kind: Any = INTEGER) -> Value:
        return Value(self, self.builder.load(self.pointer(address).raw, typ=kind, align=1))

    def store(self, address: Value, value: Value) -> None:
        self.builder.store(value.raw, self.pointer(address).raw, align=1)

    def prefetch(self, address: Value, cache: int) -> None:
        hints = [self.constant(n, WORD) for n in (0, cache, 1)]  # to read it, as data
        self.intrinsic("prefetch.p0", None, self.pointer(address), *hints)

    def call(self, target: Value | int, *arguments: Value, gives: Any = None) -> Value:
        """Call the C function at an address."""
        kind = ir.FunctionType(gives or ir.VoidType(), [each.raw.type for each in arguments])
        callee = self.constant(target).cast("inttoptr", kind.as_pointer()).raw
        return Value(self, self.builder.call(callee, [each.raw for each in arguments]))

    def intrinsic(self, name: str, gives: Any, *arguments: Value, fast: bool = False) -> Value:
        module, name = self.function.module, f"llvm.{name}".format(v=f"v{self.lanes}f32")
        kind = ir.FunctionType(gives or ir.VoidType(), [each.raw.type for each in arguments])
        callee = module.globals.get(name) or ir.Function(module, kind, name)
        flags = ("reassoc",) if fast else ()
        return Value(self, self.builder.call(callee, [a.raw for a in arguments], fastmath=flags))

    def multiply_add(self, a: Value, b: Operand, c: Operand) -> Value:
        return self.intrinsic("fmuladd.{v}", self.vector, a, self.floats(b), self.floats(c))

    @contextmanager
    def when(self, condition: Value) -> Iterator[None]:
        with self.builder.if_then(condition.raw):
            yield

    @contextmanager
    def loop(self, start: Operand, stop: Operand, step: Operand | Variable = 1) -> Iterator[Value]:
        builder, before = self.builder, self.builder.block
        test, body, after = (self.function.append_basic_block() for _ in range(3))
        builder.branch(test)
        builder.position_at_end(test)
        index = Value(self, builder.phi(INTEGER))
        index.raw.add_incoming(self.constant(start).raw, before)
        builder.cbranch((index < stop).raw, body, after)
        builder.position_at_end(body)
        yield index
        following = index + (step.value if isinstance(step, Variable) else step)
        index.raw.add_incoming(following.raw, builder.block)
        builder.branch(test)
        builder.position_at_end(after)

    def along(self, length: Value, body: Callable[[Span], None]) -> None:
        """Emit `body` for each vector of a row of floats, and again for a last, partial one."""
        whole = length - length % self.lanes
        with self.loop(0, whole, self.lanes) as start:
            body(Span(start))
        with self.when(whole < length):
            body(Span(whole, length - whole))

    def pointer(self, address: Value) -> Value:
        """An address is a start plus offsets, in that order.

        Told which is which, LLVM shares registers between addresses. Otherwise it runs out of them.
        """
        if getattr(address.raw, "opname", None) != "add":
            return address.cast("inttoptr", POINTER)
        start, offset = address.raw.operands
        base = self.pointer(Value(self, start)).raw
        return Value(self, self.builder.gep(base, [offset], source_etype=ir.IntType(8)))


class Span:
    """A vector's place in a row. Given a `count`, memory past that many lanes is not touched."""

    def __init__(self, start: Value, count: Value | None = None) -> None:
        self._code = code = start.code
        self.start, self._mask = start, None
        if count is not None:
            places = Value(code, code.words(list(range(code.lanes))))
            self._mask = places < code.spread(count.cast("trunc", WORD))

    def load(self, row: Value) -> Value:
        code, address = self._code, row + self.start * 4
        if self._mask is None:
            return code.load(address, code.vector)
        operands = code.pointer(address), code.constant(4, WORD), self._mask
        return code.intrinsic("masked.load.{v}.p0", code.vector, *operands, code.floats(0))

    def store(self, row: Value, value: Value) -> None:
        code, address = self._code, row + self.start * 4
        if self._mask is None:
            code.store(address, value)
        else:
            operands = code.pointer(address), code.constant(4, WORD), self._mask
            code.intrinsic("masked.store.{v}.p0", None, value, *operands)

    def inside(self, value: Value) -> Value:
        """`value`, with zeros past the row's end."""
        return value if self._mask is None else self._code.choose(self._mask, value, 0.0)
