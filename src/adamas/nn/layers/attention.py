"""Attention layers, which project their inputs to heads and join the heads' results."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import KW_ONLY
from typing import Any, ClassVar, NamedTuple

from adamas.arguments import are_whole_numbers, flag, number, strict, whole_number
from adamas.errors import AdamasError
from adamas.graph import composites, ops, primitives
from adamas.graph.attention import nodes
from adamas.graph.open_lengths import positions_along, reshape_to
from adamas.graph.ops.attention import as_mask
from adamas.graph.value import ROWS, UNKNOWN, Shape, Value, as_float, describe
from adamas.nn.constraints import ConstraintLike
from adamas.nn.initializers import InitializerLike, as_for_matrix
from adamas.nn.layer import Layer, is_batch, layer_class
from adamas.nn.masks import cross_positions, resolve
from adamas.nn.padding import MaskOrder, order_of
from adamas.nn.regularizers import RegularizerLike
from adamas.nn.scope import Scope


@layer_class
class _Attention(Layer):
    """The keyword arguments, the call and the body that the attention layers share."""

    takes_list: ClassVar[bool] = True

    _: KW_ONLY
    sliding_window: int | None = None
    flash_attention: bool | None = None
    use_gate: bool = False
    kernel_initializer: InitializerLike = "glorot_uniform"
    bias_initializer: InitializerLike = "zeros"
    kernel_regularizer: RegularizerLike = None
    bias_regularizer: RegularizerLike = None
    kernel_constraint: ConstraintLike = None
    bias_constraint: ConstraintLike = None

    def _check_arguments(self) -> None:
        if self.sliding_window is not None:
            whole_number("sliding_window", self.sliding_window)

    def _settings(self) -> _Settings:
        raise NotImplementedError

    @strict
    def __call__(  # type: ignore[override]
        self,
        query: Value,
        value: Value,
        key: Value | None = None,
        *,
        query_mask: Value | None = None,
        value_mask: Value | None = None,
        key_mask: Value | None = None,
        attention_mask: Value | None = None,
        attention_bias: Value | None = None,
        return_attention_scores: bool = False,
        use_causal_mask: bool = False,
    ) -> Any:
        """Let each step of `query` attend to the steps of `value`. Calls of one layer share its weights.

        The padding of masked sequences is left out, and the output has the query's mask.

        Args:
            query: A value of shape (rows, queries, features).
            value: A value of shape (rows, keys, features). For self-attention it is the query.
            key: A value of shape (rows, keys, features), by default `value`.
            query_mask, value_mask, key_mask: Booleans of shape (rows, length) that are false at more padding.
            attention_mask: Booleans that are true where a query may see a key, of shape (rows, queries, keys)
                or (rows, heads, queries, keys). Any length may be 1, and an array needs no rows.
            attention_bias: Numbers to add to the scores, in the same shapes.
            return_attention_scores: Whether to return the weights too, before any dropout.
            use_causal_mask: Whether query `i` sees only the keys up to `i`.

        Returns:
            The output, or a list of it and the weights, which have shape (rows, heads, queries, keys).

        Example:
            >>> x = ad.Input((10, 16))
            >>> y, scores = ad.MultiHeadAttention(2, 8)(x, x, return_attention_scores=True)
            >>> y.shape[1:], scores.shape[1:]
            ((10, 16), (2, 10, 10))
        """
        sequences = [query, value] if key is None else [query, value, key]
        if not all(map(is_batch, sequences)):
            raise AdamasError(
                f"{self._title} needs a query, a value and a key that come from an Input or another layer. "
                "For learned queries, which have no rows, use ops.dot_product_attention in your own layer."
            )
        terms = {"query_mask": query_mask, "value_mask": value_mask, "key_mask": key_mask}
        terms |= {"attention_mask": attention_mask, "attention_bias": attention_bias}
        given = {name: term for name, term in terms.items() if term is not None}
        per_row = {name: term for name, term in given.items() if is_batch(term)}
        options = {
            "names": tuple(per_row),
            "shared": {name: term for name, term in given.items() if name not in per_row},
            "return_attention_scores": flag("return_attention_scores", return_attention_scores),
            "use_causal_mask": flag("use_causal_mask", use_causal_mask),
        }
        return self._apply([*sequences, *per_row.values()], True, None, options)

    def build(
        self,
        x: list[Value],
        scope: Scope,
        *,
        names: Sequence[str] = (),
        shared: dict[str, Any] | None = None,
        return_attention_scores: bool = False,
        use_causal_mask: bool = False,
    ) -> Value | list[Value]:
        """Compute the output from the query, the value, any key, and then the masks and bias in `names`.

        `shared` has the masks and the bias that have no rows, by the names of their arguments.
        """
        count = len(x) - len(names)
        query, value, key = x[0], x[1], x[count - 1]
        terms = {**dict(zip(names, x[count:], strict=True)), **(shared or {})}
        s = self._settings()
        layout = _Layout(query, value, key, s.axes)

        def project(name: str, inputs: Value, heads: int, depth: int) -> Value:
            return self._dense(scope, name, inputs, inputs.shape[-1:], (heads, depth))

        q, k = project("query", query, s.heads, s.depth), project("key", key, s.key_heads, s.depth)
        gate = project("gate", query, s.heads, s.value_depth) if self.use_gate else None
        v = project("value", value, s.key_heads, s.value_depth)
        q, k, v = layout.as_heads(q, s.depth), layout.as_heads(k, s.depth), layout.as_heads(v, s.value_depth)
        bias = terms.pop("attention_bias", None)
        masks = [layout.as_term(name, as_mask(mask), s.heads) for name, mask in terms.items()]
        if (use_causal_mask or self.sliding_window) and len(layout.attended) > 1:
            raise AdamasError("A causal mask or a sliding window needs attention along a single axis.")
        if self.sliding_window:
            masks.append(_distances(q, k, v)[:, None] < self.sliding_window)
        bias = None if bias is None else layout.as_term("attention_bias", as_float(bias), s.heads)
        a = nodes.Attention(q, k, v, bias, tuple(masks), scale=s.depth**-0.5, is_causal=use_causal_mask)

        y, weights = self._attend(a, scope)
        y = layout.from_heads(y)
        y = y if gate is None else y * ops.sigmoid(gate)
        features = s.output_shape or query.shape[-1:]
        y = self._dense(scope, "output", y, (s.heads, s.value_depth), features)
        y = primitives.reshape(y, (*y.shape[:-1], *features))
        return [y, layout.as_scores(weights, s.heads)] if return_attention_scores else y

    def _attend(self, a: nodes.Attention[Value], scope: Scope) -> tuple[Value, Value]:
        """Return the heads' results, and their weights before dropout."""
        y = nodes.attention(a)
        if rate := self._settings().dropout:
            stream = scope._random_stream()
            dropping = nodes.with_dropout(a, rate, lambda q: composites.uniform(q, q.shape[1:3], stream))
            y = composites.if_training(nodes.attention(dropping), y)
        return y, nodes.weights(a)

    def _dense(self, scope: Scope, name: str, x: Value, inputs: Shape, outputs: Shape) -> Value:
        """Apply a kernel of shape (*inputs, *outputs), as a matrix, and add its bias."""
        matrix = math.prod(inputs), math.prod(outputs)
        start = as_for_matrix(self.kernel_initializer, matrix[1])
        regularizer, constraint = self.kernel_regularizer, self.kernel_constraint
        kernel = scope.weight(
            f"{name}_kernel", (*inputs, *outputs), start, regularizer=regularizer, constraint=constraint
        )
        y = x @ primitives.reshape(kernel, matrix)
        if self._settings().use_bias:
            bias = scope._weight_from(self, "bias", outputs, name=f"{name}_bias")
            y = y + primitives.reshape(bias, matrix[1:])
        return y


class _Settings(NamedTuple):
    """The arguments that the layers spell differently, or take in different places."""

    heads: int
    key_heads: int
    depth: int
    value_depth: int
    dropout: float
    use_bias: bool
    output_shape: Shape = ()
    axes: Shape | None = None


class _Layout:
    """Arranges inputs of any rank: the attended axes become one, and the others join the heads."""

    def __init__(self, query: Value, value: Value, key: Value, axes: Shape | None) -> None:
        rank = query.ndim
        if rank < 3 or value.ndim != rank or key.shape[:-1] != value.shape[:-1]:
            raise AdamasError(
                "Its inputs must be sequences, of shape (rows, length, features), and the key and the value "
                "must have the same length."
            )
        inner = range(1, rank - 1)
        self.attended = list(inner) if axes is None else [axis + rank * (axis < 0) for axis in axes]
        self.others = [axis for axis in inner if axis not in self.attended]
        if len(self.attended) + len(self.others) != len(inner):
            raise AdamasError(f"attention_axes must be distinct axes from 1 to {rank - 2}, but is {axes}.")
        self.order = [0, *self.attended, *self.others, rank - 1]
        self.query, self.key = query, key
        self.queries, self.keys = ([x.shape[axis] for axis in self.attended] for x in (query, key))
        self.joins_open_lengths = len(self.attended) > 1 and UNKNOWN in (*self.queries, *self.keys)
        self.separate = [query.shape[axis] for axis in self.others]
        if self.separate != [key.shape[axis] for axis in self.others] or UNKNOWN in self.separate:
            raise AdamasError(
                "The axes that are not in attention_axes need the same known lengths in all inputs."
            )

    def as_heads(self, x: Value, depth: int) -> Value:
        """Turn (rows, ..., heads * depth) into (rows, length, heads, depth)."""
        length = math.prod(x.shape[axis] for axis in self.attended)
        heads = math.prod(self.separate) * x.shape[-1] // depth
        return primitives.reshape(ops.transpose(x, self.order), (ROWS, length, heads, depth))

    def from_heads(self, y: Value) -> Value:
        """Undo `as_heads` for the result."""
        width = y.shape[2] * y.shape[3] // math.prod(self.separate)
        y = self._reshaped(y, [ROWS, *self._lengths(self.query), *self.separate, width])
        return ops.transpose(y, [self.order.index(axis) for axis in range(y.ndim)])

    def as_scores(self, weights: Value, heads: int) -> Value:
        pairs = [*self._lengths(self.query), *self._lengths(self.key)]
        return self._reshaped(weights, [ROWS, *self.separate, heads, *pairs])

    def _lengths(self, x: Value) -> list[Any]:
        """Return the attended lengths. If a reshape could not work them out later, they are rulers."""
        return [positions_along(x, a) if self.joins_open_lengths else x.shape[a] for a in self.attended]

    def _reshaped(self, x: Value, lengths: list[Any]) -> Value:
        return reshape_to(x, lengths) if self.joins_open_lengths else primitives.reshape(x, tuple(lengths))

    def as_term(self, name: str, x: Value, heads: int) -> Value:
        """Give a mask or a bias the axes (rows, heads, queries, keys), of which it may lack some."""
        if self.joins_open_lengths:
            raise AdamasError(f"With several attention axes, {name} needs their lengths to be known.")
        groups = [[ROWS], [*self.separate, heads], self.queries, self.keys]
        full, pairs = [n for group in groups for n in group], 2 * len(self.attended)
        shape, is_padding = list(x.shape), not name.startswith("attention")
        if is_padding:
            shape.insert(len(shape) - (name != "query_mask"), 1)
        # As in Keras, the missing axes are those just before the queries'.
        at = max(len(shape) - pairs, 0)
        shape[at:at] = [1] * (len(full) - len(shape))
        fits = len(shape) == len(full) and all(n in (1, m) for n, m in zip(shape, full, strict=True))
        if not fits or (is_padding and x.ndim != 2):
            wanted = "(rows, queries, keys). A mask of (rows, keys) is a value_mask"
            if not x.has_rows:
                wanted = "(queries, keys), as it has no rows. For a length of None, use ops.arange_like"
            raise AdamasError(
                f"For scores of shape {describe(tuple(full))}, {name} has shape {describe(x.shape)} but "
                f"needs {'(rows, length)' if is_padding else wanted}."
            )
        # Axes can become one only if the term has all of them, or none.
        lengths = iter(shape)
        own = [[next(lengths) for _ in group] for group in groups]
        wide = [group if set(part) != {1} else part for group, part in zip(groups, own, strict=True)]
        x = primitives.broadcast(primitives.reshape(x, tuple(shape)), tuple(n for part in wide for n in part))
        return primitives.reshape(x, (x.shape[0], *map(math.prod, wide[1:])))


def _distances(query: Value, key: Value, value: Value) -> Value:
    """Return how many steps lie between each query and each key, with shape (rows or 1, queries, keys)."""
    if positions := cross_positions(*map(resolve, (query, key, value))):
        return abs(positions[0] - positions[1])
    return abs(_positions(query)[:, :, None] - _positions(key)[:, None])


def _positions(x: Value) -> Value:
    """Return the position of each step of (rows, length, heads, depth), with shape (rows or 1, length).

    Padding counts, as in Keras, unless a concatenation has put it between real steps.
    """
    mask = resolve(x).masks.get(1)
    if mask is not None and order_of(mask) is MaskOrder.CONCATENATED:
        return ops.arange_like(x, 1)
    return positions_along(x, 1)[None]


def _whole_numbers(name: str, given: int | Sequence[int] | None) -> Shape | None:
    if given is None:
        return None
    numbers = tuple(given) if isinstance(given, Sequence) else (given,)
    if not numbers or not are_whole_numbers(numbers):
        raise AdamasError(f"{name} must be a whole number or several, but is {given!r}.")
    return tuple(map(int, numbers))


@layer_class
class MultiHeadAttention(_Attention):
    """Attention with several heads, each with its own projections of the query, the key and the value.

    It is called as `layer(query, value)`, and `__call__` lists the masks that it takes. A query that may see
    no key gives the output's bias. Memory grows only in proportion to the length.

    Args:
        num_heads: The number of heads.
        key_dim: The depth of each head's queries and keys.
        value_dim: The depth of each head's values, by default `key_dim`.
        dropout: The probability of dropping each attention weight in training.
        use_bias: Whether the projections add biases.
        output_shape: The output's last length, or lengths. By default it is the query's.
        attention_axes: The axes to attend along, by default all but the rows and the features.
        sliding_window: If given, a query sees only keys that are fewer than this many steps away.
        flash_attention: Keras's switch. It has no effect, since the kernels are always fused.
        use_gate: Whether to multiply the heads' results by a sigmoid of another projection of the query.
        kernel_initializer, bias_initializer: As for `Dense`, for every projection.
        kernel_regularizer, bias_regularizer, kernel_constraint, bias_constraint: Likewise.

    Shapes:
        (rows, queries, features), (rows, keys, features) -> (rows, queries, features)

    Weights:
        query_kernel, key_kernel: (features, num_heads, key_dim), each followed by its bias.
        value_kernel: (features, num_heads, value_dim), and its bias. A gate's pair comes before it.
        output_kernel: (num_heads, value_dim, features), and its bias.

    Example:
        >>> x = ad.Input((10, 16))
        >>> ad.Model(x, ad.MultiHeadAttention(2, 8)(x, x, use_causal_mask=True)).count_params()
        1088
    """

    num_heads: int
    key_dim: int
    value_dim: int | None = None
    dropout: float = 0.0
    use_bias: bool = True
    output_shape: int | Sequence[int] | None = None
    attention_axes: int | Sequence[int] | None = None

    def _check_arguments(self) -> None:
        _Attention._check_arguments(self)
        for length in self._settings().output_shape:
            whole_number("output_shape", length)

    def _settings(self) -> _Settings:
        heads, depth = whole_number("num_heads", self.num_heads), whole_number("key_dim", self.key_dim)
        return _Settings(
            heads,
            heads,
            depth,
            depth if self.value_dim is None else whole_number("value_dim", self.value_dim),
            number("dropout", self.dropout, 0, 1),
            self.use_bias,
            _whole_numbers("output_shape", self.output_shape) or (),
            _whole_numbers("attention_axes", self.attention_axes),
        )


@layer_class
class GroupQueryAttention(_Attention):
    """A `MultiHeadAttention` in which each head of keys and values serves several heads of queries.

    It is called in the same way, and has the same weights, with `num_key_value_heads` in the key's and
    value's.

    Args:
        head_dim: The depth of each head.
        num_query_heads: The number of heads of queries.
        num_key_value_heads: The number of heads of keys and values, which must divide `num_query_heads`.
        dropout, use_bias, sliding_window, flash_attention, use_gate: As for `MultiHeadAttention`.
        kernel_initializer, bias_initializer: As for `Dense`, for every projection.
        kernel_regularizer, bias_regularizer, kernel_constraint, bias_constraint: Likewise.

    Example:
        >>> x = ad.Input((10, 16))
        >>> ad.Model(x, ad.GroupQueryAttention(4, 4, 1)(x, x)).count_params()
        680
    """

    head_dim: int
    num_query_heads: int
    num_key_value_heads: int
    dropout: float = 0.0
    use_bias: bool = True

    def _check_arguments(self) -> None:
        _Attention._check_arguments(self)
        if (s := self._settings()).heads % s.key_heads:
            raise AdamasError(f"num_query_heads, {s.heads}, must be a multiple of num_key_value_heads.")

    def _settings(self) -> _Settings:
        depth = whole_number("head_dim", self.head_dim)
        return _Settings(
            whole_number("num_query_heads", self.num_query_heads),
            whole_number("num_key_value_heads", self.num_key_value_heads),
            depth,
            depth,
            number("dropout", self.dropout, 0, 1),
            self.use_bias,
        )
