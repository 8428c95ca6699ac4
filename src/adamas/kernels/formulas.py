"""A `Formula` is what a kernel for tensors computes at each element, on any device."""

from collections.abc import Sequence
from dataclasses import dataclass

from adamas.graph.dtypes import DTYPES
from adamas.graph.value import Value, parameter
from adamas.graph.walk import topological
from adamas.kernels import functions
from adamas.kernels.language import Builder, Expr

NUMBER = "number"
"""The type of an operand that is not an array but one float32, which a kernel receives as its bits."""


@dataclass(frozen=True, eq=False)
class Formula:
    """An elementwise function. It compares by identity, which is quick, so whoever makes one caches it."""

    result: Value
    """A graph of elementwise ops on scalar parameters named 0, 1, and so on."""
    operands: tuple[str, ...]
    """The type of each operand."""

    def at(self, k: Builder, operands: Sequence[Expr]) -> Expr:
        """Emit the formula for these operands, and return its result."""
        known: dict[Value, Expr] = {}
        for value in topological([self.result]):
            inputs = [known[source] for source in value.inputs]
            match value.op:
                case "parameter":
                    known[value] = operands[int(value.attrs["name"])]
                case "constant":
                    known[value] = k.literal(value.attrs["number"], value.dtype)
                case op:
                    known[value] = functions.apply(op, value.dtype, *inputs)
        return known[self.result]


IDENTITIES = {dtype: Formula(parameter("0", (), dtype), (dtype,)) for dtype in DTYPES}
