"""The public op of attention."""

import math
from collections.abc import Sequence
from numbers import Real
from typing import Any

from adamas.arguments import flag, number
from adamas.errors import AdamasError
from adamas.graph.attention import nodes
from adamas.graph.methods import for_tensors_too
from adamas.graph.ops.elementwise import equal
from adamas.graph.ops.random import random_uniform
from adamas.graph.row_checks import PROBLEMS, with_check
from adamas.graph.value import CAPTURE, Value, as_float, as_value, describe, plain_numbers

ONLY_ZEROS = (
    "holds only zeros, which here hide every key, but as a bias hide none. Pass booleans, or pass the "
    "bias as attention_bias= in a layer, or as bias= in ops.dot_product_attention."
)
"""The end of the message for a mask of floats that may have been meant to be added."""


@for_tensors_too
def dot_product_attention(
    query: Value,
    key: Value,
    value: Value,
    bias: Value | None = None,
    mask: Value | None = None,
    scale: float | None = None,
    is_causal: bool = False,
    flash_attention: bool | None = None,
    dropout: float = 0.0,
) -> Value:
    """Return `softmax(scale * query @ key.T + bias) @ value` for each head, without storing the scores.

    A query that may see no key gives zeros. A key or a value has no effect on a query that may not see it,
    even if it is NaN. In a network, the padding of masked sequences is left out too.

    Args:
        query: An array of shape (batch, queries, heads, depth).
        key: An array of shape (batch, keys, key_heads, depth). If it has fewer heads than the query, each
            serves `heads // key_heads` neighbouring heads of the query.
        value: An array of shape (batch, keys, key_heads, value_depth).
        bias: Numbers to add to the scores, which broadcast to (batch, heads, queries, keys). Minus infinity
            hides a key.
        mask: Booleans that broadcast likewise, and are true where a query may see a key. A negative number
            is an error, or in a network makes its row NaN. Floats that are all 0 are an error too.
        scale: The factor of the products, by default `1 / sqrt(depth)`.
        is_causal: Whether query `i` sees only the keys up to `i`.
        flash_attention: Keras's switch. It has no effect, since the kernels are always fused.
        dropout: The probability of dropping each weight. It always applies, so a layer passes
            `0.1 if scope.training else 0`.

    Returns:
        An array of shape (batch, queries, heads, value_depth).

    Example:
        >>> x = np.reshape([1, 3, 8], (1, 3, 1, 1))
        >>> print(ops.dot_product_attention(0 * x, x, x, is_causal=True).ravel())
        [1. 2. 4.]
    """
    return with_masks(query, key, value, bias, [] if mask is None else [mask], scale, is_causal, dropout)


def with_masks(
    query: Value,
    key: Value,
    value: Value,
    bias: Value | None,
    masks: Sequence[Value],
    scale: Any,
    is_causal: bool,
    dropout: float,
) -> Value:
    """Like `dot_product_attention`, for values, with any number of masks."""
    query, key, value = map(as_float, (query, key, value))
    nodes.check_shapes(query.shape, key.shape, value.shape)
    scale = 1 / math.sqrt(query.shape[3]) if scale is None else scale
    if not isinstance(scale, Real):  # It is traced, and may have a gradient.
        if (factor := as_float(scale)).row_size != 1:
            raise AdamasError(f"scale must be one number, but has shape {describe(factor.shape)}.")
        query, scale = query * factor, 1.0
    bias = None if bias is None else as_float(bias)
    is_causal = flag("is_causal", is_causal)
    a = nodes.Attention(query, key, value, bias, tuple(map(as_mask, masks)), None, scale, is_causal)
    if number("dropout", dropout, 0, 1):
        a = nodes.with_dropout(a, dropout, lambda queries: random_uniform(queries.shape[:3]))
    return nodes.attention(a)


def as_mask(mask: object) -> Value:
    """Return a mask as booleans. Numbers count as true unless they are 0, and negative ones are refused.

    In PyTorch a mask of floats is added to the scores. Here its zeros would hide the wrong keys.
    """
    value = as_value(mask)
    if value.op == "cast" and value.inputs[0].dtype == "bool":
        return value.inputs[0]
    if value.dtype == "bool":
        return value
    if not value.has_rows and (recorder := CAPTURE.get()):
        recorder.require(~(value < 0), PROBLEMS["mask"])
        if value.dtype == "float32":
            recorder.require(~equal(value, 0).all(), f"The mask {ONLY_ZEROS}")
    elif value.op == "array":
        if (value.attrs["elements"].array < 0).any():
            raise AdamasError(PROBLEMS["mask"])
        if plain_numbers(mask).dtype.kind == "f" and not value.attrs["elements"].array.any():
            raise AdamasError(f"The mask {ONLY_ZEROS}")
    elif value.dtype != "uint8":
        value = with_check("mask", ~(value < 0), value)
    return ~equal(value, 0)
