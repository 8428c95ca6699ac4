"""A small typed language for kernels: loops, branches, vectors, and loads and stores at indices.

Python runs a generator once, and what it does to a `Builder` becomes the kernel: `for i in k.range(n)`
emits a loop, while `for i in range(n)` unrolls one. There are no pointers, only buffers and indices.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from adamas.kernels.index import Count, Index

_COMPARISONS = frozenset({"less", "less_equal", "equal", "not_equal"})


@dataclass(frozen=True)
class Buffer:
    """A pointer argument of a kernel."""

    name: str
    dtype: str
    aliased: bool = False
    """Whether other code may touch it while the kernel runs."""


class Place(NamedTuple):
    """One element of a buffer, or the first of a vector of them."""

    buffer: Buffer
    at: Index


@dataclass(frozen=True)
class View:
    """A buffer seen as an array. Indexing gives the place of an element."""

    buffer: Buffer
    strides: tuple[int, ...]

    @staticmethod
    def dense(buffer: Buffer, shape: Sequence[int]) -> View:
        """Return a view in row-major order. The first length is not used."""
        return View(buffer, tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape))))

    @staticmethod
    def broadcast(buffer: Buffer, shape: Sequence[int]) -> View:
        """Like `dense`, but an axis of length 1 takes any index."""
        strides = (0 if n == 1 else math.prod(shape[axis + 1 :]) for axis, n in enumerate(shape))
        return View(buffer, tuple(strides))

    def __getitem__(self, indices: Count | tuple[Count, ...]) -> Place:
        indices = indices if isinstance(indices, tuple) else (indices,)
        return Place(self.buffer, Index.of(sum(i * by for i, by in zip(indices, self.strides, strict=True))))


def _operator(op: str, *, swapped: bool = False) -> Callable[[Expr, Expr | float], Expr]:
    return lambda a, b: a.builder.apply(op, *((b, a) if swapped else (a, b)))


@dataclass(frozen=True, eq=False)
class Expr:
    """A number, or a vector of any number of lanes, that is computed once and never changes."""

    builder: Builder
    name: str
    dtype: str
    lanes: int
    literal: float | None = None

    __add__ = __radd__ = _operator("add")
    __mul__ = __rmul__ = _operator("multiply")
    __sub__, __rsub__ = _operator("subtract"), _operator("subtract", swapped=True)
    __truediv__, __rtruediv__ = _operator("divide"), _operator("divide", swapped=True)
    __lt__, __gt__ = _operator("less"), _operator("less", swapped=True)
    __le__, __ge__ = _operator("less_equal"), _operator("less_equal", swapped=True)
    __and__, __or__, __xor__ = _operator("and"), _operator("or"), _operator("xor")
    __lshift__, __rshift__ = _operator("shift_left"), _operator("shift_right")

    def __neg__(self) -> Expr:
        return self.builder.apply("negative", self)

    def __abs__(self) -> Expr:
        return self.builder.apply("abs", self)


@dataclass(frozen=True, eq=False)
class Variable:
    """A register that loops and branches can change."""

    builder: Builder
    name: str
    dtype: str
    lanes: int

    def get(self) -> Expr:
        return self.builder.emit("get", (self,), self.dtype, self.lanes)

    def set(self, value: Expr) -> None:
        self.builder.do("set", self, self.builder.widen(value, self.lanes))


@dataclass(frozen=True)
class Statement:
    """One line of a kernel. `loop`, `if` and `while` have a body. Others give a result or an effect."""

    op: str
    operands: tuple[Any, ...]
    result: Expr | None = None
    body: list[Statement] = field(default_factory=list)

    @property
    def parts(self) -> list[Any]:
        """The op and then its operands, for renderers to match."""
        return [self.op, *self.operands]


class Builder:
    """One kernel under construction: its integer arguments, its buffers and its statements."""

    def __init__(self) -> None:
        self.scalars: list[str] = []
        self.buffers: list[Buffer] = []
        self.locals: list[tuple[Buffer, int]] = []
        self.variables: list[Variable] = []
        self.body: list[Statement] = []
        self.has_result = False
        self._block = self.body
        self._names = 0

    def _name(self) -> str:
        self._names += 1
        return f"v{self._names}"

    # Arguments

    def scalar(self, low: int, high: int) -> Index:
        """Add an integer argument that is known to lie from `low` to `high`."""
        self.scalars.append(name := self._name())
        return Index(low) if low == high else Index.symbol(name, low, high, self._names)

    def buffer(self, dtype: str, *, aliased: bool = False) -> Buffer:
        """Add a pointer argument."""
        self.buffers.append(buffer := Buffer(self._name(), dtype, aliased))
        return buffer

    def local(self, size: int, dtype: str = "float32") -> Buffer:
        """Add memory that a GPU's group of threads shares. `do("barrier")` orders its use."""
        self.locals.append((Buffer(self._name(), dtype), size))
        return self.locals[-1][0]

    # Statements

    def emit(self, op: str, operands: tuple[Any, ...], dtype: str, lanes: int) -> Expr:
        """Add a statement that has a result, and return that result."""
        result = Expr(self, self._name(), dtype, lanes)
        self._block.append(Statement(op, operands, result))
        return result

    def do(self, op: str, *operands: Any) -> None:
        """Add a statement that has no result."""
        self._block.append(Statement(op, operands))

    @contextmanager
    def _nested(self, op: str, *operands: Any) -> Iterator[None]:
        outer, statement = self._block, Statement(op, operands)
        outer.append(statement)
        self._block = statement.body
        yield
        self._block = outer

    def range(self, count: Count, *, unroll: bool = False) -> Iterator[Index]:
        """Emit a loop and yield its counter once, or with `unroll` yield each of a constant count."""
        count = Index.of(count)
        if count.high <= 0 or (count.is_constant and (unroll or count.constant == 1)):
            yield from map(Index, range(count.high))
            return
        name = self._name()
        with self._nested("loop", name, count):
            yield Index.symbol(name, 0, count.high - 1, self._names)

    def grid(self, *counts: Count, unroll: bool = False) -> Iterator[tuple[Index, ...]]:
        """Emit nested loops, the last innermost, and yield their counters."""
        if not counts:
            yield ()
            return
        for first in self.range(counts[0], unroll=unroll):
            for rest in self.grid(*counts[1:], unroll=unroll):
                yield (first, *rest)

    @contextmanager
    def when(self, condition: Expr) -> Iterator[None]:
        """Run the block only if `condition` holds."""
        with self._nested("if", condition):
            yield

    @contextmanager
    def inside(self, *bounds: tuple[Index, Count]) -> Iterator[None]:
        """Run the block if `0 <= index < limit` for each pair. A test that cannot fail is not emitted."""
        with ExitStack() as stack:
            for index, limit in bounds:
                if index.low < 0 or (limit - index).low <= 0:
                    stack.enter_context(self.when(self.emit("inside", (index, Index.of(limit)), "bool", 1)))
            yield

    @contextmanager
    def repeat_while(self, flag: Variable) -> Iterator[None]:
        with self._nested("while", flag):
            yield

    def variable(self, first: Expr) -> Variable:
        self.variables.append(variable := Variable(self, self._name(), first.dtype, first.lanes))
        variable.set(first)
        return variable

    def load(self, place: Place, lanes: int = 1) -> Expr:
        return self.emit("load", (place,), place.buffer.dtype, lanes)

    def store(self, place: Place, value: Expr) -> None:
        self.do("store", place, self.convert(value, place.buffer.dtype))

    def add_to(self, place: Place, value: Expr) -> None:
        self.store(place, self.load(place, value.lanes) + value)

    # Expressions

    def literal(self, number: float, dtype: str = "float32", lanes: int = 1) -> Expr:
        return Expr(self, "", dtype, lanes, number)

    def number(self, index: Count, dtype: str = "int64", lanes: int = 1) -> Expr:
        """Return `index` as an expression. Further lanes count on from it."""
        first = self.convert(self.emit("index", (Index.of(index),), "int64", 1), dtype)
        return first if lanes == 1 else first + self.emit("lane_numbers", (), dtype, lanes)

    def index(self, value: Expr, low: int = 0, high: int = 2**62) -> Index:
        """Return an integer expression as an index that is known to lie from `low` to `high`."""
        return Index.symbol(self.convert(value, "int64").name, low, high, self._names)

    def _unified(self, operands: Sequence[Expr | float], lanes: int = 1) -> list[Expr]:
        typed = [operand for operand in operands if isinstance(operand, Expr)]
        dtype = typed[0].dtype if typed else "float32"
        if any(operand.dtype != dtype for operand in typed):
            raise TypeError(f"mixed types: {[operand.dtype for operand in typed]}")
        lanes = max([lanes, *(operand.lanes for operand in typed)])
        return [self.widen(v if isinstance(v, Expr) else self.literal(v, dtype), lanes) for v in operands]

    def apply(self, op: str, *operands: Expr | float) -> Expr:
        """Apply an elementwise op to operands of one type. Python numbers and single lanes are widened."""
        unified = self._unified(operands)
        return self.emit(
            op, tuple(unified), "bool" if op in _COMPARISONS else unified[0].dtype, unified[0].lanes
        )

    def fma(self, a: Expr | float, b: Expr | float, c: Expr | float) -> Expr:
        """Return `a * b + c`, rounded only once where the chip can do that."""
        return self.apply("fma", a, b, c)

    def select(self, condition: Expr, a: Expr | float, b: Expr | float) -> Expr:
        a, b = self._unified([a, b], condition.lanes)
        return self.emit("select", (self.widen(condition, a.lanes), a, b), a.dtype, a.lanes)

    def convert(self, value: Expr, dtype: str) -> Expr:
        return value if value.dtype == dtype else self.emit("convert", (value,), dtype, value.lanes)

    def reinterpret(self, value: Expr, dtype: str) -> Expr:
        return self.emit("reinterpret", (value,), dtype, value.lanes)

    def widen(self, value: Expr, lanes: int) -> Expr:
        """Repeat a single lane to fill `lanes`."""
        if value.lanes == lanes:
            return value
        if value.lanes != 1:
            raise TypeError(f"{value.lanes} lanes where {lanes} are needed")
        if value.literal is not None:
            return self.literal(value.literal, value.dtype, lanes)
        return self.emit("splat", (value,), value.dtype, lanes)

    def vector(self, lanes: Sequence[Expr]) -> Expr:
        return self.emit("vector", tuple(lanes), lanes[0].dtype, len(lanes))

    def shuffle(self, a: Expr, b: Expr, picks: Sequence[int]) -> Expr:
        """Return a vector of the lanes at `picks`, counted through `a` and then `b`."""
        return self.emit("shuffle", (a, b, tuple(picks)), a.dtype, len(picks))

    def fold(self, value: Expr, combine: Callable[[Expr, Expr], Expr]) -> Expr:
        """Combine a vector's lanes into one."""
        if value.lanes == 1:
            return value
        half = 1 << (value.lanes - 1).bit_length() - 1
        low, high = (self.shuffle(value, value, part) for part in (range(half), range(half, value.lanes)))
        if low.lanes == high.lanes:
            return self.fold(combine(low, high), combine)
        return combine(self.fold(low, combine), self.fold(high, combine))


def polynomial(x: Expr, coefficients: Sequence[float]) -> Expr:
    """Evaluate a polynomial by Horner's rule. Its constant term comes first."""
    total = x.builder.literal(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        total = x.builder.fma(total, x, coefficient)
    return total
