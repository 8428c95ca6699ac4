"""Keeping NaN visible in runtimes whose operators can turn it into a plausible number."""

import math
from collections.abc import Iterable

from adamas.formats.onnx.writer.builder import Builder
from adamas.graph import ops
from adamas.graph.value import Value
from adamas.graph.walk import rewrite

_MAY_GIVE_NAN = frozenset({"log", "log1p", "sqrt", "divide"})
"""The ops that have no result for some finite operands."""


def nan_unless_finite(op: Builder, inputs: Iterable[str]) -> str:
    """Return a tensor of shape (rows, 1): NaN for each row with a NaN or an infinity, and else 0."""
    return op("Sum", *(op("ReduceSum", op("Flatten", op("Mul", x, 0)), [1]) for x in inputs))


def keeping_nan(outputs: Iterable[Value]) -> list[Value]:
    """Rewrite the outputs so that a maximum is NaN if it covers a NaN that the network itself produced.

    ONNX Runtime's MaxPool and ReduceMax skip NaN. A maximum that cannot meet one is left as it is.
    """
    at_risk: set[Value] = set()

    def guarded(value: Value) -> Value:
        may_give_nan = value.op in _MAY_GIVE_NAN and value.inputs[-1].has_rows
        if not may_give_nan and at_risk.isdisjoint(value.inputs):
            return value
        if value.op in ("max", "max_pool"):
            (x,) = value.inputs
            has_nan = value.with_inputs([ops.where(ops.equal(x, x), 0, 1)]) > 0
            value = ops.where(has_nan, math.nan, value)
        at_risk.add(value)
        return value

    return rewrite(outputs, guarded)
