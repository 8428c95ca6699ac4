"""Layers that start a sequence, and say which of its steps are padding."""

from dataclasses import KW_ONLY, dataclass
from typing import final

import numpy as np

from adamas.arguments import number, strict, whole
from adamas.errors import AdamasError
from adamas.graph import composites, ops
from adamas.graph.value import Value, describe
from adamas.nn.initializers import Start, initializer
from adamas.nn.layer import Layer, Scope
from adamas.nn.layers.sliding import check_sequence
from adamas.nn.masks import Masked
from adamas.nn.network import Role


@final
@strict
@dataclass(frozen=True, eq=False)
class Embedding(Layer):
    """A learned vector for each whole number below `input_dim`.

    With `sparse_updates`, a step changes only the vectors that its batch read, and their moments.
    """

    _applies_mask = True

    input_dim: int
    output_dim: int
    embeddings_initializer: Start = "uniform"
    _: KW_ONLY
    mask_zero: bool = False
    sparse_updates: bool = False

    def _check(self) -> None:
        shape = whole("input_dim", self.input_dim), whole("output_dim", self.output_dim)
        initializer(self.embeddings_initializer, shape)

    def _time_mask(self, given: list[Masked]) -> Value | None:
        return super()._time_mask(given) if given[0].value.ndim > 2 else given[0].masks.get(1)

    def _unmasked(self, given: list[Masked]) -> list[Value]:
        return [given[0].value]

    def build(self, x: Value, scope: Scope) -> Value:
        role = Role.SPARSE if self.sparse_updates else Role.TRAINED
        table = scope._declare(
            "embeddings", (self.input_dim, self.output_dim), self.embeddings_initializer, role
        )
        if self.mask_zero:
            if len(x.shape) != 2:
                raise AdamasError(f"mask_zero needs indices of shape (rows, time), not {describe(x.shape)}.")
            scope.mask = x > 0 if scope.mask is None else scope.mask & (x > 0)
        return composites.embedding(table, x)


@final
@strict
@dataclass(frozen=True, eq=False)
class Masking(Layer):
    """Marks a step as padding if all its features equal `mask_value`, and zeroes it."""

    _applies_mask = True

    mask_value: float = 0.0

    def _check(self) -> None:
        number("mask_value", self.mask_value)

    def build(self, x: Value, scope: Scope) -> Value:
        check_sequence(x)
        is_real = ops.sum(~ops.equal(x, float(np.float32(self.mask_value))), -1) > 0
        scope.mask = is_real if scope.mask is None else scope.mask & is_real
        return ops.where(scope.mask[:, :, None], x, 0)
