"""Attention in ONNX's plain operators, which every runtime has, with the lengths read at run time."""

import math
from collections.abc import Mapping
from functools import partial, reduce

import numpy as np

from adamas.formats.onnx.writer.builder import FLOAT
from adamas.formats.onnx.writer.converter import Converted, GraphConverter, Rule
from adamas.graph.attention.nodes import Attention
from adamas.graph.value import Value


def _attention(op: GraphConverter, node: Value) -> Converted:
    """Follow `graph/attention/spelled_out.py`, for the result or for the weights."""
    a = Attention.of(node, [op.tensor(x) for x in node.inputs])
    heads, key_heads = node.inputs[0].shape[2], node.inputs[1].shape[2]
    q, k, v = a.query, a.key, a.value
    if heads != key_heads:
        k, v = (op("Gather", x, np.arange(heads) // (heads // key_heads), axis=2) for x in (k, v))
    q, k, v = (op.transposed(x, (0, 2, 1, 3)) for x in (q, k, v))
    scores = op("MatMul", op("Mul", q, a.scale), op.transposed(k, (0, 1, 3, 2)))
    if a.hides_keys:
        zeros = op("Mul", v, 0)
        v = op("Where", op("IsNaN", zeros), 0, v)
        scores = op("Add", scores, op.transposed(op("ReduceSum", zeros, [3]), (0, 1, 3, 2)))
        scores = scores if a.bias is None else op("Add", scores, a.bias)
        is_seen = _is_seen(op, a)
        sees_any = op("Greater", op("ReduceMax", op("Cast", is_seen, to=FLOAT), axes=[3]), 0)
        weights = op("Where", sees_any, op("Softmax", op("Where", is_seen, scores, -math.inf), axis=-1), 0)
    else:
        weights = op("Softmax", scores, axis=-1)
    if node.op == "attention_weights":
        return weights
    if a.rate:
        is_dropped = op("Less", op("RandomUniformLike", weights), a.rate)
        weights = op("Mul", weights, op("Where", is_dropped, 0, 1 / (1 - a.rate)))
    return op.transposed(op("MatMul", weights, v), (0, 2, 1, 3))


def _is_seen(op: GraphConverter, a: Attention[str]) -> str:
    """Return booleans with four axes that are true where a query sees a key."""
    conditions = list(a.masks)
    if a.bias is not None:
        conditions.append(op("Not", op("Equal", a.bias, -math.inf)))
    if a.is_causal:
        lengths = (op("Squeeze", op.length(x, 1), [0]) for x in (a.query, a.key))
        queries, keys = (op("Range", np.int64(0), length, np.int64(1)) for length in lengths)
        conditions.append(op("LessOrEqual", keys, op("Reshape", queries, [1, 1, -1, 1])))
    return reduce(partial(op, "And"), conditions)


RULES: Mapping[str, Rule] = dict.fromkeys(("attention", "attention_weights"), _attention)
