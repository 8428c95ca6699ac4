"""GELU as one op, which a transformer gets when its composites expand.

`ops.gelu` is written with `erf`, and files store it so. The single op is as accurate, and it shares one
exponential with its slope, which the forward pass keeps. It rounds differently, and a network must train to
the same bits as in the release that wrote its checkpoint. So only graphs with attention get it.
"""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np

from adamas.graph import ops
from adamas.graph.value import Value
from adamas.graph.walk import rewrite, topological

OPS = frozenset({"gelu", "normal_cdf"})

_erfc = np.vectorize(math.erfc, otypes=[float])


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


def slope(x: Value) -> Value:
    return Value("normal_cdf", (x,), x.shape, "float32") + x * normal_density(x)


def normal_density(x: Value) -> Value:
    return ops.exp(-0.5 * x * x) * (1 / math.sqrt(2 * math.pi))


def normal_cdf(x: Any) -> Any:
    """Return the standard normal distribution function of an array, in float64."""
    return 0.5 * _erfc(-x * math.sqrt(0.5))
