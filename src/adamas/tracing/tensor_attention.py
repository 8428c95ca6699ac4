"""Attention on tensors, by the fused kernels of a compiled function.

Those are compiled for their shapes. So lengths are padded to a power of two, and masks hide the padding.
"""

from collections.abc import Callable
from functools import lru_cache
from numbers import Real
from typing import Any

import numpy as np

from adamas.arguments import flag, number
from adamas.devices.eager import Strided
from adamas.formats.buckets import size_for
from adamas.graph import ops
from adamas.graph.attention import nodes
from adamas.graph.ops.attention import with_masks
from adamas.tracing.eager_context import EagerContext, view_on


def attention(context: EagerContext, *arguments: Any) -> Strided:
    """Run `ops.dot_product_attention` on its arguments, of which some are tensors."""
    from adamas.tracing.tensors import wrap  # Tensors import their ops.

    *given, scale, is_causal, _, dropout = arguments
    query, key, value = (wrap(context, view_on(context, x)) for x in given[:3])
    bias, mask = (None if x is None else wrap(context, view_on(context, x)) for x in given[3:])
    nodes.check_shapes(query.shape, key.shape, value.shape)
    queries, keys = query.shape[1], key.shape[1]
    more_queries, more_keys = _padding(queries), _padding(keys)

    def padded(x: Any, *more: int) -> Any:
        return ops.pad(x, [(0, 0), *((0, count) for count in more)]) if any(more) else x

    def padded_term(name: str, x: Any) -> Any:
        batch = max(each.shape[0] for each in (query, key, value, x) if each.ndim == 4)
        x = x.reshape(nodes.term_shape(name, x.shape, (batch, query.shape[2], queries, keys)))
        return padded(x, 0, more_queries * (x.shape[2] > 1), more_keys * (x.shape[3] > 1))

    masks = [] if mask is None else [padded_term("mask", mask)]
    if more_queries:
        masks.append((np.arange(queries + more_queries) < queries)[:, None])
    if more_keys:
        masks.append(np.arange(keys + more_keys) < keys)
    is_fixed = isinstance(scale, Real)
    compiled = _compiled(
        number("scale", scale) if is_fixed else None,
        flag("is_causal", is_causal),
        number("dropout", dropout, 0, 1),
    )
    result = compiled(
        padded(query, more_queries, 0, 0),
        padded(key, more_keys, 0, 0),
        padded(value, more_keys, 0, 0),
        None if bias is None else padded_term("bias", bias),
        tuple(masks),
        None if is_fixed else scale,
    )
    return view_on(context, result[:, :queries])


def _padding(length: int) -> int:
    """Return how much to add to a length. One query, as in generating text, has a kernel of its own."""
    return 0 if length == 1 else size_for(length) - length


@lru_cache(maxsize=16)
def _compiled(fixed_scale: float | None, is_causal: bool, dropout: float) -> Callable[..., Any]:
    from adamas.tracing.jit import compiled_by_shape

    def attend(query: Any, key: Any, value: Any, bias: Any, masks: tuple[Any, ...], scale: Any) -> Any:
        return with_masks(
            query, key, value, bias, masks, fixed_scale if scale is None else scale, is_causal, dropout
        )

    return compiled_by_shape(attend)
