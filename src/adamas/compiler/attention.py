"""Lowering several of attention's ops to one kernel, for the targets that fuse attention."""

import math

from adamas.graph.attention.nodes import Attention, scores_shape
from adamas.graph.value import Value

_PRODUCTS = {"attention_forward": (1, 1), "attention_backward": (3, 2)}
"""How many products each pass has over the keys' depth, and over the values'."""


def as_result(value: Value, **attrs: object) -> Value:
    """Return one of the fused ops as a `result` of an `attention_forward` or an `attention_backward` anchor.

    Ops of one attention that are given equal `attrs` share their anchor, and so their kernel. It takes no
    epilogue, and stores only the results that are used. Each of those is named by its attribute `array`:
    "result" or "statistics" in the forward pass, and the name of the operand in the backward pass.
    """
    settings = dict(value.attrs)
    name = settings.pop("of", "result" if value.op == "attention" else "statistics")
    op = "attention_backward" if value.op == "attention_grad" else "attention_forward"
    settings |= {"flops": flops(value, op), **attrs}
    anchor = Value(op, value.inputs, value.shape[:1], "float32", **settings)
    return Value("result", (anchor,), value.shape, "float32", array=name)


def flops(value: Value, op: str = "attention_forward") -> int:
    """Return the operations of a pass, for one row if there are rows. Causal attention skips about half."""
    a = Attention.of(value, value.inputs)
    batch, heads, queries, keys = scores_shape(a)
    pairs = queries * keys - (math.comb(keys, 2) if a.is_causal and queries >= keys else 0)
    by_key, by_value = _PRODUCTS[op]
    return 2 * max(batch, 1) * heads * pairs * (by_key * a.key.shape[3] + by_value * a.value.shape[3])
