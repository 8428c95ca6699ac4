"""Converters for attention layers. They add what Keras gives for a query that sees no key.

Such queries are common, since padding is among them, and a pool that has lost the mask reads their results.
"""

import operator
from functools import reduce
from typing import Any

from adamas.errors import AdamasError
from adamas.formats.keras.calls import Converter, KerasCall, KerasTensor, LayerFunction
from adamas.formats.keras.container import Version
from adamas.formats.keras.layer_config import LayerConfig
from adamas.graph import ops, primitives
from adamas.graph.attention import nodes
from adamas.graph.open_lengths import positions_along
from adamas.graph.ops.attention import as_mask
from adamas.graph.value import Value
from adamas.nn.layers import attention, simple_attention
from adamas.nn.scope import Scope

_OPTIONS = ("return_attention_scores", "use_causal_mask")
_MASKS = ("query_mask", "value_mask", "key_mask")


class _AveragingBlindQueries(attention._Attention):
    """Keras hides a key by a huge negative score, so a query that sees none weighs them all the same."""

    def _attend(self, a: nodes.Attention[Value], scope: Scope) -> tuple[Value, Value]:
        y, weights = super()._attend(a, scope)
        if not a.masks:
            return y, weights
        masks = list(a.masks)
        if a.is_causal:
            masks.append(positions_along(a.key, 1) <= positions_along(a.query, 1)[:, None])
        sees_any = reduce(operator.and_, masks).any(-1, keepdims=True)
        rows, _, key_heads, depth = a.value.shape
        means = ops.mean(a.value, 1)[:, :, None]
        means = ops.broadcast_to(means, (rows, key_heads, y.shape[2] // key_heads, depth))
        means = ops.reshape(means, (rows, 1, *y.shape[2:]))
        y = ops.where(ops.transpose(sees_any, (0, 2, 1, 3)), y, means)
        return y, ops.where(sees_any, weights, 1 / primitives.length(a.key, 1))


class _MultiHeadAttention(_AveragingBlindQueries, attention.MultiHeadAttention):
    pass


class _GroupQueryAttention(_AveragingBlindQueries, attention.GroupQueryAttention):
    pass


def _options(call: KerasCall) -> dict[str, Any]:
    return {name: bool(call.kwargs.get(name)) for name in _OPTIONS}


def _with_heads(config: LayerConfig) -> LayerFunction:
    settings = config.take_present("dropout", "use_bias", "use_gate", "sliding_window")
    classes: tuple[Any, Any]
    if config.class_name != "MultiHeadAttention":
        classes = attention.GroupQueryAttention, _GroupQueryAttention
        settings |= config.take_present("head_dim", "num_query_heads", "num_key_value_heads")
    else:
        classes = attention.MultiHeadAttention, _MultiHeadAttention
        settings |= config.take_present("num_heads", "key_dim", "value_dim", "output_shape", "attention_axes")
    config.take_present("query_shape", "key_shape", "value_shape")  # Keras 2 repeats its inputs' shapes.
    if config.take("activity_regularizer"):  # Keras applies it to each projection.
        config.ignore_in_training("activity_regularizer")
    plain, averaging = (layer_class(**settings) for layer_class in classes)

    def build(call: KerasCall) -> Any:
        tensors, options = call.tensors, _options(call)
        if len(tensors) not in (2, 3):
            raise AdamasError("only its query, value and key may be given by position.")
        terms = {name: _mask_from(call.kwargs.get(name), call) for name in (*_MASKS, "attention_mask")}
        if erases_masks(config.class_name, call.version):  # It reads only the query's own mask.
            terms["query_mask"] = None
        if call.version >= (2, 10):
            for name, tensor in zip(_MASKS, tensors, strict=False):
                terms[name] = tensor.mask if terms[name] is None else terms[name]
            call.mask = tensors[0].mask
        # From 3.10 on, the code that Keras runs for dropout or for the scores gives such a query zeros.
        gives_zeros = call.version >= (3, 10) and (plain.dropout or options["return_attention_scores"])
        masks = {name: mask for name, mask in terms.items() if mask is not None}
        return (plain if gives_zeros else averaging).build(call.inputs, call, shared=masks, **options)

    return build


def _mask_from(argument: Any, call: KerasCall) -> Value | None:
    """Return the booleans of a call's argument, which is a tensor, an array or None."""
    if argument is None:
        return None
    mask = argument.value if isinstance(argument, KerasTensor) else call._constant(argument)
    return as_mask(mask)


def erases_masks(class_name: str, version: Version) -> bool:
    """Return whether a layer takes the masks off its input tensors, so that no later layer sees them."""
    return class_name == "MultiHeadAttention" and version >= (3, 8)


def _with_one_head(config: LayerConfig) -> LayerFunction:
    layer: simple_attention.Attention | simple_attention.AdditiveAttention
    if config.class_name == "Attention":
        layer = simple_attention.Attention(**config.take_present("use_scale", "score_mode", "dropout"))
    else:
        layer = simple_attention.AdditiveAttention(**config.take_present("use_scale", "dropout"))
    is_always_causal = bool(config.take("causal"))  # This is the spelling before Keras 2.10.

    def build(call: KerasCall) -> list[Value]:
        x, options, given = call.inputs, _options(call), call.kwargs.get("mask")
        masks = [_mask_from(each, call) for each in given] if given else [t.mask for t in call.tensors]
        weights = layer._weights(
            x,
            call,
            is_causal=is_always_causal or options["use_causal_mask"],
            is_real_key=masks[1],
            keeps_blind_queries=call.version < (3, 16),
        )
        call.mask = masks[0]
        y = weights @ x[1] if masks[0] is None else ops.where(masks[0][..., None], weights @ x[1], 0)
        return [y, weights] if options["return_attention_scores"] else [y]

    return build


CONVERTERS = {
    **dict.fromkeys(
        ("MultiHeadAttention", "GroupedQueryAttention", "GroupQueryAttention"),
        Converter(_with_heads, keywords=("query", "value", "key", "attention_mask", *_MASKS, *_OPTIONS)),
    ),
    **dict.fromkeys(("Attention", "AdditiveAttention"), Converter(_with_one_head, keywords=_OPTIONS)),
}
