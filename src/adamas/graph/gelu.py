"""GELU as one op, which a transformer gets when its composites expand.

`ops.gelu` is written with `erf`, and files store it so. The single op is as accurate, and it shares one
exponential with its slope, which the forward pass keeps. It rounds differently, and a network must train to
the same bits as in the release that wrote its checkpoint. So only graphs with attention get it.
"""

import math
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from adamas.graph import ops
from adamas.graph.value import Value
from adamas.graph.walk import rewrite, topological

_normal_cdf = np.vectorize(lambda x: 0.5 * math.erfc(-x * math.sqrt(0.5)), otypes=[float])

DEFINITIONS: dict[str, Callable[[Any], Any]] = {
    "gelu": lambda x: x * _normal_cdf(x),
    "normal_cdf": _normal_cdf,
    "normal_density": lambda x: np.exp(-0.5 * x * x) / math.sqrt(2 * math.pi),
}
"""The op and the two in its derivative, in float64."""
OPS = frozenset(DEFINITIONS)


def fused_in_transformers(outputs: Iterable[Value]) -> list[Value]:
    """Return the same results, with each `ops.gelu` as one op if they depend on attention."""
    outputs = list(outputs)
    return rewrite(outputs, fused) if any(v.op == "attention" for v in topological(outputs)) else outputs


def fused(value: Value) -> Value:
    """Return the single op if this value is the result of `ops.gelu`, and else the value."""
    if value.op == "multiply" and [source.op for source in value.inputs] == ["multiply", "add"]:
        x = value.inputs[0].inputs[1]
        if value.inputs[1].inputs[1].op == "erf" and value.digest == ops.gelu(x).digest:
            return Value("gelu", (x,), x.shape, "float32")
    return value


def slope(op: str, x: Value) -> Value:
    """Return the derivative of one of `OPS`."""
    cdf, density = (Value(name, (x,), x.shape, "float32") for name in ("normal_cdf", "normal_density"))
    return {"gelu": cdf + x * density, "normal_cdf": density, "normal_density": -x * density}[op]
