"""Pools over windows, and over a whole image or sequence."""

import math
from dataclasses import dataclass, field
from typing import ClassVar, final

from adamas.arguments import strict
from adamas.errors import AdamasError
from adamas.graph import ops, windows
from adamas.graph.value import Value
from adamas.graph.windows import Window, image_size
from adamas.nn.layer import Layer, Scope
from adamas.nn.layers.sliding import OneOrTwo, along_time, check_sequence, lengths, padded, padding_of


@dataclass(frozen=True, eq=False)
class _Pooling(Layer):
    op: ClassVar[str]
    rank: ClassVar[int]

    pool_size: OneOrTwo = 2
    strides: OneOrTwo | None = None
    padding: str = "valid"

    def _window(self) -> Window:
        size = lengths("pool_size", self.pool_size, self.rank)
        return Window(size, size if self.strides is None else lengths("strides", self.strides, self.rank))

    def _check(self) -> None:
        self._window()
        padding_of(self.padding)

    def build(self, x: Value, scope: Scope) -> Value:
        window, padding = self._window(), padding_of(self.padding)

        def pool(images: Value) -> Value:
            return windows.pool(self.op, images, padded(window, padding, images))

        def pool_real_steps(line: Value, is_real: Value | None) -> Value:
            # A window counts only if both of its ends are real, so a masked step can lie only between them.
            if is_real is None or window.size[1] <= 2:
                return pool(line)
            if self.op == "max_pool":
                assert scope.mask is not None
                return ops.where(scope.mask[:, None, :, None], pool(ops.where(is_real, line, -math.inf)), 0)
            return pool(ops.where(is_real, line, 0)) / ops.maximum(pool(is_real), 1 / window.size[1])

        if self.rank == 2:
            return pool(x)
        if scope.mask is not None and padding == "same":
            raise AdamasError('A masked sequence can be pooled only with padding="valid".')
        return along_time(x, window, padding, scope, pool_real_steps)


@final
@strict
@dataclass(frozen=True, eq=False)
class MaxPooling2D(_Pooling):
    """The largest value in each window. Of equal values, the first takes the whole gradient."""

    op, rank = "max_pool", 2


@final
@strict
@dataclass(frozen=True, eq=False)
class AveragePooling2D(_Pooling):
    """The mean of each window, not counting padding."""

    op, rank = "average_pool", 2


@final
@strict
@dataclass(frozen=True, eq=False)
class MaxPooling1D(_Pooling):
    """The largest value in each window of time."""

    op, rank = "max_pool", 1
    _applies_mask = True


@final
@strict
@dataclass(frozen=True, eq=False)
class AveragePooling1D(_Pooling):
    """The mean of each window of time, not counting padding."""

    op, rank = "average_pool", 1
    _applies_mask = True


@dataclass(frozen=True, eq=False)
class _GlobalPooling(Layer):
    is_mean: ClassVar[bool]
    rank: ClassVar[int]

    keepdims: bool = field(default=False, kw_only=True)

    def build(self, x: Value, scope: Scope) -> Value:
        (check_sequence if self.rank == 1 else image_size)(x)
        if scope.mask is None or self.rank == 2:
            return (ops.mean if self.is_mean else ops.max)(x, range(1, 1 + self.rank), self.keepdims)
        is_real, scope.mask = scope.mask[:, :, None], None
        steps = ops.sum(is_real, 1, self.keepdims)
        if self.is_mean:
            return ops.sum(ops.where(is_real, x, 0), 1, self.keepdims) / ops.maximum(steps, 1)
        return ops.where(steps > 0, ops.max(ops.where(is_real, x, -math.inf), 1, self.keepdims), 0)


@final
@strict
@dataclass(frozen=True, eq=False)
class GlobalAveragePooling1D(_GlobalPooling):
    """Each feature's mean over a sequence's real steps, or 0 if it has none."""

    is_mean, rank = True, 1
    _applies_mask = True


@final
@strict
@dataclass(frozen=True, eq=False)
class GlobalMaxPooling1D(_GlobalPooling):
    """Each feature's maximum over a sequence's real steps, or 0 if it has none."""

    is_mean, rank = False, 1
    _applies_mask = True


@final
@strict
@dataclass(frozen=True, eq=False)
class GlobalAveragePooling2D(_GlobalPooling):
    """Each channel's mean over an image."""

    is_mean, rank = True, 2


@final
@strict
@dataclass(frozen=True, eq=False)
class GlobalMaxPooling2D(_GlobalPooling):
    """Each channel's maximum over an image."""

    is_mean, rank = False, 2
