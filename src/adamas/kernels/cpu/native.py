"""The kernel language's extras for code that only a CPU runs: raw addresses, C functions and atomics."""

from collections.abc import Iterator
from contextlib import contextmanager

from adamas.kernels.cpu.chip import Chip, ForChip
from adamas.kernels.index import Count, Index
from adamas.kernels.language import Buffer, Builder, Expr, Place, View

BIG = 2**40
"""More than any count or offset."""


class Native(Builder):
    """Addresses are int64 numbers. A function that `returns` takes its scalars as C does, and no buffers."""

    def word(self, number: int) -> Expr:
        return self.literal(number, "int64")

    def argument(self) -> Expr:
        return self.number(self.scalar(-(2**63), 2**63 - 1))

    def memory(self, address: Expr, dtype: str = "int64") -> View:
        name = self._name()
        self.do("memory", name, address)
        return View(Buffer(name, dtype, aliased=True), (1,))

    def peek(self, address: Expr, dtype: str = "int64") -> Expr:
        return self.load(self.memory(address, dtype)[0])

    def stack(self, words: int) -> View:
        self.locals.append((buffer := Buffer(self._name(), "int64"), words))
        return View(buffer, (1,))

    def address(self, place: Place) -> Expr:
        return self.emit("address", (place,), "int64", 1)

    def read(self, place: Place, low: int = 0, high: int = BIG) -> Index:
        return self.index(self.load(place), low, high)

    def write(self, place: Place, value: Expr | Count) -> None:
        self.store(place, value if isinstance(value, Expr) else self.number(value))

    def each(self, count: Expr) -> Iterator[Expr]:
        yield from map(self.number, self.range(self.index(count, 0, BIG)))

    def call(self, function: Expr, *arguments: Expr) -> Expr:
        """The result of a function that has none is junk."""
        return self.emit("call", (function, *arguments), "int64", 1)

    def returns(self, value: Expr) -> None:
        self.has_result = True
        self.do("return", value)

    def same(self, a: Expr, b: Expr | int) -> Expr:
        return self.apply("equal", a, b)

    def differ(self, a: Expr, b: Expr | int) -> Expr:
        return self.apply("not_equal", a, b)

    def atomic_load(self, place: Place) -> Expr:
        return self.emit("atomic_load", (place,), "int64", 1)

    def atomic_store(self, place: Place, number: int) -> None:
        self.do("atomic_store", place, self.word(number))

    def swap(self, place: Place, old: Expr, new: Expr) -> Expr:
        """Whether `old` was there, in which case `new` now is."""
        return self.emit("compare_and_swap", (place, old, new), "bool", 1)

    @contextmanager
    def flushing_denormals(self, *, x86: bool) -> Iterator[None]:
        """They cost a hundred cycles each on some chips. The caller's mode comes back afterwards."""
        modes = self.stack(2)
        self.do("save_float_mode", modes[0])
        self.store(modes[1], self.word(0x9FC0 if x86 else 1 << 24))
        self.do("set_float_mode", modes[1])
        yield
        self.do("set_float_mode", modes[0])


class Task(Native, ForChip):
    """A function that a team runs: see `team`."""

    def __init__(self, chip: Chip) -> None:
        super().__init__()
        self.chip = chip
        arguments, self.task, self.scratch = (self.argument() for _ in range(3))
        self.arguments = self.memory(arguments)
