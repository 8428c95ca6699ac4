"""The additions to the kernel language that the CSV kernels share, for working through bytes."""

from collections.abc import Callable, Iterator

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
        """Load `array[slot]` from an array of uint32."""
        return self.convert(self.peek(array + slot * 4, "uint32"), "int64")

    def put(self, array: Expr, slot: Expr, value: Expr, dtype: str = "uint32") -> None:
        """Store `array[slot] = value`."""
        self.store(self.memory(array + slot * np.dtype(dtype).itemsize, dtype)[0], value)

    def is_one_of(self, byte: Expr, characters: str) -> Expr:
        found = self.same(byte, ord(characters[0]))
        return found | self.is_one_of(byte, characters[1:]) if characters[1:] else found

    def is_at(self, position: Expr, characters: str) -> Expr:
        return self.is_one_of(self.byte(position), characters)

    def flag(self, value: bool) -> Expr:
        return self.literal(value, "bool")

    def minimum(self, a: Expr, b: Expr | int) -> Expr:
        return self.select(a < b, a, b)

    def maximum(self, a: Expr, b: Expr) -> Expr:
        return self.select(a > b, a, b)

    def lane_mask(self, conditions: Expr) -> Expr:
        """Return an integer with a bit for each lane's condition. There must be 64 lanes, or at most 8."""
        if conditions.lanes < 8:
            picks = [min(lane, conditions.lanes) for lane in range(8)]
            conditions = self.shuffle(conditions, self.literal(False, "bool", conditions.lanes), picks)
        return self.convert(self.emit("reinterpret", (conditions,), f"uint{conditions.lanes}", 1), "int64")

    def set_bits(self, mask: Expr) -> Iterator[Expr]:
        """Loop over the indices of the mask's set bits, the lowest first."""
        left = self.variable(mask)
        with self.loop_while(lambda: self.differ(left.get(), 0)):
            yield self.apply("cttz", left.get())
            left.set(left.get() & (left.get() - 1))

    def advance(self, variable: Variable, by: Expr | int = 1) -> None:
        """Add `by` to the variable. A condition counts as 1 if it holds."""
        variable.set(variable.get() + (self.convert(by, variable.dtype) if isinstance(by, Expr) else by))

    def skip(self, start: Expr, stop: Expr, wanted: Callable[[Expr], Expr]) -> Expr:
        """Return the first position from `start` whose byte is not wanted, or `stop`."""
        at = self.variable(start)
        with self.loop_while(lambda: (at.get() < stop) & wanted(self.byte(at.get()))):
            self.advance(at)
        return at.get()

    def trim_end(self, start: Expr, stop: Expr) -> Expr:
        at = self.variable(stop)
        with self.loop_while(lambda: (at.get() > start) & self.is_at(at.get() - 1, " \t")):
            self.advance(at, -1)
        return at.get()

    def trim(self, start: Expr, stop: Expr) -> tuple[Expr, Expr]:
        """Return the range without the spaces and tabs at its ends."""
        start = self.skip(start, stop, lambda byte: self.is_one_of(byte, " \t"))
        return start, self.trim_end(start, stop)

    def is_quoted(self, start: Expr, stop: Expr) -> Expr:
        if not self.quoting:
            return self.flag(False)
        return (stop - start > 1) & self.is_at(start, '"') & self.is_at(stop - 1, '"')
