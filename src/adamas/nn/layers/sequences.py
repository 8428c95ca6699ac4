"""Layers that start a sequence, and mark which of its steps are padding."""

from __future__ import annotations

from dataclasses import KW_ONLY

import numpy as np

from adamas.arguments import number, whole_number
from adamas.errors import AdamasError
from adamas.graph import composites, open_lengths, ops, views
from adamas.graph.dtypes import INTEGERS
from adamas.graph.value import ROWS, Value, describe
from adamas.nn.constraints import ConstraintLike
from adamas.nn.initializers import InitializerLike, resolve_initializer
from adamas.nn.layer import Layer, layer_class
from adamas.nn.layers.spatial.windows import check_sequence
from adamas.nn.masks import Masked
from adamas.nn.network import Role
from adamas.nn.padding import MaskOrder, fill_padding, order_of
from adamas.nn.regularizers import RegularizerLike
from adamas.nn.scope import Scope


@layer_class
class Embedding(Layer):
    """Looks up a learned vector for each index: `embeddings[x]`.

    The indices must come straight from an `Input`, perhaps sliced or reshaped, so that they can be checked
    before anything runs.

    Args:
        input_dim: The number of vectors. Indices are whole numbers from 0 to `input_dim - 1`.
        output_dim: The length of each vector.
        embeddings_initializer: The table's initializer, as for `Dense`. An array gives pretrained vectors.
        embeddings_regularizer: A penalty on the whole table, as for `Dense`.
        embeddings_constraint: A constraint on the table, as for `Dense`.
        mask_zero: Whether index 0 marks padding, which later layers and the loss then leave out.
        sparse_updates: Whether a step updates only the vectors that its batch read, and their optimizer
            state. That is faster for a large table.

    Shapes:
        (rows, ...) -> (rows, ..., output_dim)

    Weights:
        embeddings: (input_dim, output_dim), by default uniform within 0.05 of 0.

    Example:
        >>> ad.Embedding(1000, 16, mask_zero=True)(ad.Input((20,))).shape[1:]
        (20, 16)
    """

    _keeps_types = True
    _applies_mask = True

    input_dim: int
    output_dim: int
    embeddings_initializer: InitializerLike = "uniform"
    _: KW_ONLY
    embeddings_regularizer: RegularizerLike = None
    embeddings_constraint: ConstraintLike = None
    mask_zero: bool = False
    sparse_updates: bool = False

    def _check_arguments(self) -> None:
        shape = whole_number("input_dim", self.input_dim), whole_number("output_dim", self.output_dim)
        resolve_initializer(self.embeddings_initializer, shape)

    def _checked_inputs(self, inputs: object) -> list[Value]:
        if isinstance(inputs, Value) and not inputs.has_rows:
            raise AdamasError(f"{self._title} needs indices with rows. For positions, use PositionEmbedding.")
        return Layer._checked_inputs(self, inputs)

    def _split_mask(self, inputs: list[Masked]) -> tuple[list[Value], Value | None]:
        (x,) = inputs
        # For this layer, an input of shape (rows, time) is a sequence too.
        return super()._split_mask(inputs) if x.value.ndim > 2 else ([x.value], x.masks.get(1))

    def build(self, x: Value, scope: Scope) -> Value:
        role = Role.SPARSE if self.sparse_updates else Role.TRAINED
        table = scope._weight_from(self, "embeddings", (self.input_dim, self.output_dim), role=role)
        if scope.mask is not None and x.dtype in INTEGERS:  # The padding need not name an entry.
            x = fill_padding(x, scope.mask)
        if self.mask_zero:
            if x.ndim != 2:
                raise AdamasError(f"mask_zero needs indices of shape (rows, time), not {describe(x.shape)}.")
            scope.mask = x > 0 if scope.mask is None else scope.mask & (x > 0)
        return composites.embedding(table, x)


@layer_class
class PositionEmbedding(Layer):
    """Gives a learned vector for each position of a sequence, to be added to it, as in KerasHub.

    In a masked sequence, positions count from each row's first real step. In one that was concatenated
    along time, as with a class token, they count only the real steps.

    Args:
        sequence_length: The number of vectors. A longer sequence is an error.
        initializer: The table's initializer, as for `Dense`.

    Shapes:
        (rows, time, features) -> the same

    Weights:
        embeddings: (sequence_length, features).

    Example:
        >>> x = ad.Input((None, 1))
        >>> positions = ad.PositionEmbedding(3, np.array([[10], [20], [30]]))
        >>> ad.Model(x, x + positions(x)).predict([[1], [2]]).tolist()
        [[11.0], [22.0]]
    """

    _applies_mask = True

    sequence_length: int
    initializer: InitializerLike = "glorot_uniform"

    def _check_arguments(self) -> None:
        whole_number("sequence_length", self.sequence_length)

    def build(self, x: Value, scope: Scope) -> Value:
        check_sequence(x)
        table = scope.weight("embeddings", (self.sequence_length, x.shape[2]), self.initializer)
        ruler = open_lengths.positions_along(x, 1)
        vectors = open_lengths.crop_to(table, ruler, 0)
        if scope.mask is None:
            return open_lengths.broadcast_to(vectors, (ROWS, ruler, x.shape[2]))
        is_concatenated = order_of(scope.mask) is MaskOrder.CONCATENATED
        is_counted = scope.mask if is_concatenated else ops.cumsum(scope.mask, 1) > 0
        return views.take(vectors, ops.cumsum(is_counted, 1) - 1, 0)


@layer_class
class Masking(Layer):
    """Marks a step as padding if all its features equal `mask_value`, and sets it to zero.

    Later layers and the loss leave the padding out, so results do not depend on its length. It has no
    weights.

    Args:
        mask_value: The value that the sequences were padded with.

    Shapes:
        (rows, time, features) -> the same

    Example:
        >>> ad.Sequential([ad.Input((2, 1)), ad.Masking(-1)]).predict([[[5], [-1]]]).tolist()
        [[[5.0], [0.0]]]
    """

    _keeps_types = True
    _applies_mask = True

    mask_value: float = 0.0

    def _check_arguments(self) -> None:
        number("mask_value", self.mask_value)

    def build(self, x: Value, scope: Scope) -> Value:
        check_sequence(x)
        is_real = ops.sum(~ops.equal(x, float(np.float32(self.mask_value))), -1) > 0
        scope.mask = is_real if scope.mask is None else scope.mask & is_real
        return ops.where(scope.mask[:, :, None], x, 0)
