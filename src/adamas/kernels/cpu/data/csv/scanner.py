"""The kernel language's extras for going through bytes."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np

from adamas.kernels.cpu.native import Native
from adamas.kernels.language import Expr, Variable


class Scanner(Native):
    """A function whose first argument is the address of the text. Without `quoting`, quotes are text."""

    def __init__(self, quoting: bool) -> None:
        super().__init__()
        self.quoting = quoting
        self.text = self.argument()

    def byte(self, position: Expr) -> Expr:
        return self.convert(self.peek(self.text + position, "uint8"), "int64")

    def get32(self, array: Expr, slot: Expr) -> Expr:
        return self.convert(self.peek(array + slot * 4, "uint32"), "int64")

    def put(self, array: Expr, slot: Expr, value: Expr, dtype: str = "uint32") -> None:
        self.store(self.memory(array + slot * np.dtype(dtype).itemsize, dtype)[0], value)

    def among(self, byte: Expr, characters: str) -> Expr:
        found = self.same(byte, ord(characters[0]))
        return found | self.among(byte, characters[1:]) if characters[1:] else found

    def no(self, condition: Expr) -> Expr:
        return self.same(condition, False)

    def flag(self, value: bool) -> Expr:
        return self.literal(value, "bool")

    def least(self, a: Expr, b: Expr | int) -> Expr:
        return self.select(a < b, a, b)

    def greatest(self, a: Expr, b: Expr) -> Expr:
        return self.select(a > b, a, b)

    def bits(self, conditions: Expr) -> Expr:
        """A bit for each lane, of 64 or of at most 8."""
        if conditions.lanes < 8:
            picks = [min(lane, conditions.lanes) for lane in range(8)]
            conditions = self.shuffle(conditions, self.literal(False, "bool", conditions.lanes), picks)
        return self.convert(self.emit("reinterpret", (conditions,), f"uint{conditions.lanes}", 1), "int64")

    @contextmanager
    def so_long_as(self, condition: Callable[[], Expr]) -> Iterator[None]:
        going = self.variable(condition())
        with self.repeat_while(going):
            yield
            going.set(condition())

    def set_bits(self, mask: Expr) -> Iterator[Expr]:
        """The place of each, lowest first."""
        left = self.variable(mask)
        with self.so_long_as(lambda: self.differ(left.get(), 0)):
            yield self.apply("cttz", left.get())
            left.set(left.get() & (left.get() - 1))

    def bump(self, variable: Variable, by: Expr | int = 1) -> None:
        """Add a number, or 1 if a condition holds."""
        variable.set(variable.get() + (self.convert(by, variable.dtype) if isinstance(by, Expr) else by))

    def skip(self, start: Expr, stop: Expr, wanted: Callable[[Expr], Expr]) -> Expr:
        """The first position whose byte is not wanted, or `stop`."""
        at = self.variable(start)
        with self.so_long_as(lambda: (at.get() < stop) & wanted(self.byte(at.get()))):
            self.bump(at)
        return at.get()

    def trim_end(self, start: Expr, stop: Expr) -> Expr:
        at = self.variable(stop)
        with self.so_long_as(lambda: (at.get() > start) & self.among(self.byte(at.get() - 1), " \t")):
            self.bump(at, -1)
        return at.get()

    def trim(self, start: Expr, stop: Expr) -> tuple[Expr, Expr]:
        start = self.skip(start, stop, lambda byte: self.among(byte, " \t"))
        return start, self.trim_end(start, stop)

    def is_quoted(self, start: Expr, stop: Expr) -> Expr:
        if not self.quoting:
            return self.flag(False)
        return (stop - start > 1) & self.among(self.byte(start), '"') & self.among(self.byte(stop - 1), '"')
