"""Attention with one head and no projections, as recurrent encoders and decoders use it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, ClassVar

from adamas.arguments import flag, number, one_of, strict
from adamas.errors import AdamasError
from adamas.graph import composites, ops
from adamas.graph.open_lengths import positions_along
from adamas.graph.value import Value
from adamas.nn.layer import Layer, layer_class
from adamas.nn.masks import cross_positions, resolve
from adamas.nn.padding import NO_SCORE
from adamas.nn.scope import Scope


@layer_class
class _SimpleAttention(Layer):
    """The call and the body that both layers share. They differ in their scores."""

    takes_list: ClassVar[bool] = True

    def _scores(self, query: Value, key: Value, scope: Scope) -> Value:
        raise NotImplementedError

    @strict
    def __call__(  # type: ignore[override]
        self, inputs: Sequence[Value], *, return_attention_scores: bool = False, use_causal_mask: bool = False
    ) -> Any:
        """Let each step of the query attend to the real steps of the value.

        Args:
            inputs: A list of the query, the value and perhaps a key, which is by default the value.
            return_attention_scores: Whether to return the weights too, with shape (rows, queries, keys).
            use_causal_mask: Whether query `i` sees only the keys up to `i`.
        """
        options = {"return_attention_scores": return_attention_scores, "use_causal_mask": use_causal_mask}
        options = {name: flag(name, option) for name, option in options.items()}
        return self._apply(self._checked_inputs(inputs), True, None, options)

    def build(
        self,
        x: list[Value],
        scope: Scope,
        *,
        return_attention_scores: bool = False,
        use_causal_mask: bool = False,
    ) -> Value | list[Value]:
        weights = self._weights(x, scope, is_causal=use_causal_mask)
        return [weights @ x[1], weights] if return_attention_scores else weights @ x[1]

    def _weights(
        self,
        x: list[Value],
        scope: Scope,
        *,
        is_causal: bool,
        is_real_key: Value | None = None,
        keeps_blind_queries: bool = False,
    ) -> Value:
        """Return how much each query takes of each value.

        A query that sees no key takes nothing, or with `keeps_blind_queries` the same of all.
        """
        query, key = x[0], x[-1]
        if len(x) not in (2, 3) or any(each.ndim != 3 for each in x):
            raise AdamasError(
                "It takes a list of a query, a value and perhaps a key, of (rows, length, features)."
            )
        if query.shape[2] != key.shape[2] or key.shape[1] != x[1].shape[1]:
            raise AdamasError("The key needs the features of the query, and the length of the value.")
        scores = self._scores(query, key, scope)
        is_visible = None if is_real_key is None else is_real_key[:, None]
        if is_causal:
            positions = cross_positions(*map(resolve, (query, key, x[1])))
            queries, keys = positions or (positions_along(query, 1)[:, None], positions_along(key, 1))
            is_earlier = keys <= queries
            is_visible = is_earlier if is_visible is None else is_visible & is_earlier
        weights = ops.softmax(scores if is_visible is None else ops.where(is_visible, scores, NO_SCORE))
        if is_visible is not None and not keeps_blind_queries:
            weights = ops.where(is_visible, weights, 0)
        rate: float = self.dropout  # type: ignore[attr-defined]
        return composites.dropout(weights, rate, scope._random_stream()) if rate else weights


@layer_class
class Attention(_SimpleAttention):
    """Luong's attention: `softmax(scores) @ value`. It is called on a list, `[query, value]`.

    It stores a score for each pair of steps. For long sequences, use `MultiHeadAttention`.

    Args:
        use_scale: Whether to learn a factor for the scores.
        score_mode: "dot" for the scores `query . key`, or "concat" for `weight * sum(tanh(query + key))`.
        dropout: The probability of dropping each attention weight in training.

    Shapes:
        (rows, queries, depth), (rows, keys, depth) -> (rows, queries, depth)

    Weights:
        scale, concat_score_weight: (), at first 1. Each exists only if its argument asks for it.

    Example:
        >>> ad.Attention()([ad.Input((5, 8)), ad.Input((20, 8))]).shape[1:]
        (5, 8)
    """

    use_scale: bool = False
    score_mode: str = "dot"
    dropout: float = 0.0

    def _check_arguments(self) -> None:
        one_of("score_mode", self.score_mode, dict.fromkeys(("dot", "concat")))
        number("dropout", self.dropout, 0, 1)

    def _scores(self, query: Value, key: Value, scope: Scope) -> Value:
        scale = scope.weight("scale", (), "ones") if self.use_scale else 1
        if self.score_mode.lower() == "dot":
            return (query * scale) @ ops.transpose(key, (0, 2, 1))
        weight = scope.weight("concat_score_weight", (), "ones")
        return weight * ops.sum(ops.tanh(scale * (query[:, :, None] + key[:, None])), -1)


@layer_class
class AdditiveAttention(_SimpleAttention):
    """Bahdanau's attention: like `Attention`, with the scores `sum(scale * tanh(query + key))`.

    Args:
        use_scale: Whether to learn `scale`, which has an entry for each feature.
        dropout: The probability of dropping each attention weight in training.

    Example:
        >>> ad.AdditiveAttention()([ad.Input((5, 8)), ad.Input((20, 8))]).shape[1:]
        (5, 8)
    """

    use_scale: bool = True
    dropout: float = 0.0

    def _check_arguments(self) -> None:
        number("dropout", self.dropout, 0, 1)

    def _scores(self, query: Value, key: Value, scope: Scope) -> Value:
        scale = scope.weight("scale", query.shape[-1:]) if self.use_scale else 1
        return ops.sum(scale * ops.tanh(query[:, :, None] + key[:, None]), -1)
