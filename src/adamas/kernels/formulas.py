"""What an eager kernel computes at each element, on any device."""

from collections.abc import Sequence
from dataclasses import dataclass

from adamas.graph.value import Value, parameter
from adamas.graph.walk import topological
from adamas.kernels.functions import FUNCTIONS
from adamas.kernels.language import Builder, Expr

NUMBER = "number"
"""Stands for a type, where an operand is one float32 that comes as its bits."""


@dataclass(frozen=True, eq=False)
class Formula:
    """Whoever makes formulas keeps them, so they compare by identity, which is quick."""

    result: Value
    """Elementwise ops on scalar parameters named 0, 1, and so on."""
    operands: tuple[str, ...]
    """Their types."""

    def at(self, k: Builder, operands: Sequence[Expr]) -> Expr:
        known: dict[Value, Expr] = {}
        for value in topological([self.result]):
            inputs = [known[source] for source in value.inputs]
            match value.op:
                case "parameter":
                    known[value] = operands[int(value.attrs["name"])]
                case "constant":
                    known[value] = k.literal(value.attrs["number"], value.dtype)
                case "cast":
                    known[value] = k.convert(inputs[0], value.dtype)
                case op:
                    known[value] = FUNCTIONS[op](*inputs)
        return known[self.result]


IDENTITIES = {dtype: Formula(parameter("0", (), dtype), (dtype,)) for dtype in ("float32", "bool")}
