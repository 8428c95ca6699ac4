"""The kernel language's extras for code that only a CPU runs: raw addresses, C functions and atomics."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple, TypeVar

from adamas.kernels.index import Count, Index
from adamas.kernels.language import Buffer, Builder, Expr, Place, View

Word = Any
"""A field of a *record*, which is a NamedTuple that lays out words that Python and generated code share. The
field is an integer in Python, and an `Expr` or a `Place` in a generator."""
Record = TypeVar("Record", bound=NamedTuple)

BIG = 2**40
"""An upper bound for any count or offset."""

_X86_FLUSHING_MODE = 0x9FC0  # MXCSR with flush-to-zero and denormals-are-zero, and all exceptions masked.
_ARM_FLUSHING_MODE = 1 << 24  # FPCR with flush-to-zero.


class Native(Builder):
    """A builder for C-like functions, in which an address is an int64, which is called a word.

    A function that calls `returns` takes its arguments as a C function does, and has no buffers.
    """

    def word(self, number: int) -> Expr:
        """Return an int64 constant."""
        return self.literal(number, "int64")

    def argument(self) -> Expr:
        """Declare the function's next argument, which is a word."""
        return self.number(self.scalar(-(2**63), 2**63 - 1))

    def memory(self, address: Expr, dtype: str = "int64") -> View:
        """Return a view of the vector that starts at `address`."""
        name = self._name()
        self.do("memory", name, address)
        return View(Buffer(name, dtype, aliased=True), (1,))

    def peek(self, address: Expr, dtype: str = "int64") -> Expr:
        """Load the number at `address`."""
        return self.load(self.memory(address, dtype)[0])

    def places(self, record: type[Record], address: Expr, index: Expr | int = 0) -> Record:
        """Return the places of the fields of record number `index` in an array of records."""
        words = self.memory(address + index * (8 * len(record._fields)))
        return record._make(words[n] for n in range(len(record._fields)))

    def load_record(self, record: type[Record], address: Expr, index: Expr | int = 0) -> Record:
        return record._make(map(self.load, self.places(record, address, index)))

    def stack(self, words: int) -> View:
        """Reserve uninitialised words on the function's stack."""
        buffer = Buffer(self._name(), "int64")
        self.locals.append((buffer, words))
        return View(buffer, (1,))

    def address(self, place: Place) -> Expr:
        return self.emit("address", (place,), "int64", 1)

    def read(self, place: Place, low: int = 0, high: int = BIG) -> Index:
        """Load an index that is known to lie between `low` and `high`."""
        return self.index(self.load(place), low, high)

    def write(self, place: Place, value: Expr | Count) -> None:
        """Store a value, an index or a Python integer."""
        self.store(place, value if isinstance(value, Expr) else self.number(value))

    def each(self, count: Expr) -> Iterator[Expr]:
        """Emit a loop from 0 to `count`, whose counter is a word."""
        yield from map(self.number, self.range(self.index(count, 0, BIG)))

    @contextmanager
    def loop_while(self, condition: Callable[[], Expr]) -> Iterator[None]:
        """Emit a loop that evaluates `condition()` before each pass."""
        flag = self.variable(condition())
        with self.repeat_while(flag):
            yield
            flag.set(condition())

    def call(self, function: Expr, *arguments: Expr) -> Expr:
        """Call the C function at an address. If it returns nothing, the result is meaningless."""
        return self.emit("call", (function, *arguments), "int64", 1)

    def returns(self, value: Expr) -> None:
        self.has_result = True
        self.do("return", value)

    def same(self, a: Expr, b: Expr | int) -> Expr:
        return self.apply("equal", a, b)

    def differ(self, a: Expr, b: Expr | int) -> Expr:
        return self.apply("not_equal", a, b)

    def least(self, a: Expr, b: Expr | int) -> Expr:
        return self.select(a < b, a, b)

    def negate(self, condition: Expr) -> Expr:
        return self.same(condition, False)

    def atomic_load(self, place: Place) -> Expr:
        return self.emit("atomic_load", (place,), "int64", 1)

    def atomic_store(self, place: Place, value: Expr | int) -> None:
        self.do("atomic_store", place, value if isinstance(value, Expr) else self.word(value))

    def compare_and_swap(self, place: Place, old: Expr, new: Expr) -> Expr:
        """Atomically replace `old` with `new`, and return whether `old` was there."""
        return self.emit("compare_and_swap", (place, old, new), "bool", 1)

    def try_lock(self, place: Place) -> Expr:
        """Atomically change a flag from 0 to 1, and return whether it was 0."""
        return self.compare_and_swap(place, self.word(0), self.word(1))

    @contextmanager
    def flushing_denormals(self, *, x86: bool) -> Iterator[None]:
        """Treat denormal floats as zero during the block, since each costs a hundred cycles on some chips."""
        modes = self.stack(2)
        saved, flushing = modes[0], modes[1]
        self.do("save_float_mode", saved)
        self.store(flushing, self.word(_X86_FLUSHING_MODE if x86 else _ARM_FLUSHING_MODE))
        self.do("set_float_mode", flushing)
        yield
        self.do("set_float_mode", saved)
