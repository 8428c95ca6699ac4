"""Pooling layers, which take the maximum or the mean of each window, or of a whole input."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import field
from typing import ClassVar

from adamas.errors import AdamasError
from adamas.graph import ops
from adamas.graph.spatial import windows
from adamas.graph.spatial.windows import Window
from adamas.graph.value import Value
from adamas.nn.layer import Layer, layer_class
from adamas.nn.layers.spatial.windows import (
    check_rank,
    padded_window,
    padding_mode,
    slide_in_time,
    window_lengths,
)
from adamas.nn.scope import Scope


@layer_class
class _Pooling(Layer):
    """The arguments and the body that all pools over windows share."""

    _op: ClassVar[str]
    _rank: ClassVar[int]

    pool_size: int | Sequence[int] = 2
    strides: int | Sequence[int] | None = None
    padding: str = "valid"

    def _window(self) -> Window:
        size = window_lengths("pool_size", self.pool_size, self._rank)
        return Window(
            size, size if self.strides is None else window_lengths("strides", self.strides, self._rank)
        )

    def _check_arguments(self) -> None:
        self._window()
        padding_mode(self.padding)

    def build(self, x: Value, scope: Scope) -> Value:
        window, padding = self._window(), padding_mode(self.padding)

        def pool(images: Value) -> Value:
            return windows.pool(self._op, images, padded_window(window, padding, images))

        def pool_real_steps(images: Value, is_real: Value | None) -> Value:
            # A window counts only if both of its ends are real, so a masked step can lie only between them.
            if is_real is None or window.size[1] <= 2:
                return pool(images)
            if self._op == "max_pool":
                assert scope.mask is not None
                return ops.where(scope.mask[:, None, :, None], pool(ops.where(is_real, images, -math.inf)), 0)
            return pool(ops.where(is_real, images, 0)) / ops.maximum(pool(is_real), 1 / window.size[1])

        if self._rank > 1:
            return pool(x)
        if scope.mask is not None and padding == "same":
            raise AdamasError('A masked sequence can be pooled only with padding="valid".')
        return slide_in_time(x, window, padding, scope, pool_real_steps)


@layer_class
class MaxPooling2D(_Pooling):
    """Takes each channel's maximum in each window of an image.

    Where several pixels share the maximum, the first gets the whole gradient.

    Args:
        pool_size: The window's size, as one number or (height, width).
        strides: The distance between windows, in the same form. The default is `pool_size`.
        padding: "valid" for none, or "same" for an output of `ceil(size / stride)`.

    Shapes:
        (rows, height, width, channels) -> (rows, new height, new width, channels)

    Example:
        >>> ad.MaxPooling2D()(ad.Input((28, 28, 8))).shape[1:]
        (14, 14, 8)
    """

    _op, _rank = "max_pool", 2


@layer_class
class AveragePooling2D(_Pooling):
    """Takes each channel's mean in each window of an image. Padding is not counted in the mean.

    Args:
        pool_size: The window's size, as one number or (height, width).
        strides: The distance between windows, in the same form. The default is `pool_size`.
        padding: "valid" for none, or "same" for an output of `ceil(size / stride)`.

    Shapes:
        (rows, height, width, channels) -> (rows, new height, new width, channels)

    Example:
        >>> ad.AveragePooling2D(3, strides=2, padding="same")(ad.Input((28, 28, 8))).shape[1:]
        (14, 14, 8)
    """

    _op, _rank = "average_pool", 2


@layer_class
class MaxPooling3D(_Pooling):
    """Takes each channel's maximum in each window of a volume. The first maximum gets the gradient.

    Args:
        pool_size: The window's size, as one number or (depth, height, width).
        strides: The distance between windows, in the same form. The default is `pool_size`.
        padding: "valid" for none, or "same" for an output of `ceil(size / stride)`.

    Shapes:
        (rows, depth, height, width, channels) -> (rows, new depth, new height, new width, channels)

    Example:
        >>> ad.MaxPooling3D()(ad.Input((32, 32, 32, 8))).shape[1:]
        (16, 16, 16, 8)
    """

    _op, _rank = "max_pool", 3


@layer_class
class AveragePooling3D(_Pooling):
    """Takes each channel's mean in each window of a volume. Padding is not counted in the mean.

    Args:
        pool_size: The window's size, as one number or (depth, height, width).
        strides: The distance between windows, in the same form. The default is `pool_size`.
        padding: "valid" for none, or "same" for an output of `ceil(size / stride)`.

    Shapes:
        (rows, depth, height, width, channels) -> (rows, new depth, new height, new width, channels)

    Example:
        >>> ad.AveragePooling3D((1, 2, 2))(ad.Input((10, 32, 32, 8))).shape[1:]
        (10, 16, 16, 8)
    """

    _op, _rank = "average_pool", 3


@layer_class
class MaxPooling1D(_Pooling):
    """Takes each feature's maximum in each window of time, leaving out masked steps.

    Args:
        pool_size: The number of steps in a window.
        strides: The distance between windows. The default is `pool_size`.
        padding: "valid" for none, or "same" for `ceil(time / strides)` steps. A masked input needs "valid".

    Shapes:
        (rows, time, features) -> (rows, new time, features)

    Example:
        >>> ad.MaxPooling1D(4)(ad.Input((100, 8))).shape[1:]
        (25, 8)
    """

    _op, _rank = "max_pool", 1
    _applies_mask = True


@layer_class
class AveragePooling1D(_Pooling):
    """Takes each feature's mean in each window of time, leaving out padding and masked steps.

    Args:
        pool_size: The number of steps in a window.
        strides: The distance between windows. The default is `pool_size`.
        padding: "valid" for none, or "same" for `ceil(time / strides)` steps. A masked input needs "valid".

    Shapes:
        (rows, time, features) -> (rows, new time, features)

    Example:
        >>> ad.AveragePooling1D(4)(ad.Input((100, 8))).shape[1:]
        (25, 8)
    """

    _op, _rank = "average_pool", 1
    _applies_mask = True


@layer_class
class _GlobalPooling(Layer):
    """The argument and the body that all global pools share."""

    _is_mean: ClassVar[bool]
    _rank: ClassVar[int]

    keepdims: bool = field(default=False, kw_only=True)

    def build(self, x: Value, scope: Scope) -> Value:
        check_rank(x, self._rank)
        if scope.mask is None or self._rank > 1:
            reduction = ops.mean if self._is_mean else ops.max
            return reduction(x, range(1, 1 + self._rank), self.keepdims)
        is_real = scope.mask[:, :, None]
        scope.mask = None
        steps = ops.sum(is_real, 1, self.keepdims)
        if self._is_mean:
            return ops.sum(ops.where(is_real, x, 0), 1, self.keepdims) / ops.maximum(steps, 1)
        return ops.where(steps > 0, ops.max(ops.where(is_real, x, -math.inf), 1, self.keepdims), 0)


@layer_class
class GlobalAveragePooling1D(_GlobalPooling):
    """Takes each feature's mean over the real steps of a sequence, or 0 if it has none.

    Args:
        keepdims: Whether to keep the time axis, with length 1.

    Shapes:
        (rows, time, features) -> (rows, features)

    Example:
        >>> model = ad.Sequential([ad.Input((3, 1)), ad.Masking(), ad.GlobalAveragePooling1D()])
        >>> model.predict([[[2], [4], [0]]]).tolist()
        [[3.0]]
    """

    _is_mean, _rank = True, 1
    _applies_mask = True


@layer_class
class GlobalSumPooling1D(Layer):
    """Adds up each feature over the real steps of a sequence, as deep sets do. Keras has no such layer.

    Args:
        keepdims: Whether to keep the time axis, with length 1.

    Shapes:
        (rows, time, features) -> (rows, features)

    Example:
        >>> model = ad.Sequential([ad.Input((3, 1)), ad.Masking(-1), ad.GlobalSumPooling1D()])
        >>> model.predict([[[2], [4], [-1]]]).tolist()
        [[6.0]]
    """

    keepdims: bool = field(default=False, kw_only=True)

    def build(self, x: Value, scope: Scope) -> Value:
        check_rank(x, 1)
        return ops.sum(x, 1, self.keepdims)


@layer_class
class GlobalMaxPooling1D(_GlobalPooling):
    """Takes each feature's maximum over the real steps of a sequence, or 0 if it has none.

    Steps that share the maximum share its gradient.

    Args:
        keepdims: Whether to keep the time axis, with length 1.

    Shapes:
        (rows, time, features) -> (rows, features)

    Example:
        >>> ad.GlobalMaxPooling1D()(ad.Input((None, 8))).shape[1:]
        (8,)
    """

    _is_mean, _rank = False, 1
    _applies_mask = True


@layer_class
class GlobalAveragePooling2D(_GlobalPooling):
    """Takes each channel's mean over a whole image.

    Args:
        keepdims: Whether to keep the height and the width, with length 1.

    Shapes:
        (rows, height, width, channels) -> (rows, channels)

    Example:
        >>> ad.GlobalAveragePooling2D()(ad.Input((7, 7, 64))).shape[1:]
        (64,)
    """

    _is_mean, _rank = True, 2


@layer_class
class GlobalMaxPooling2D(_GlobalPooling):
    """Takes each channel's maximum over a whole image. Pixels that share the maximum share its gradient.

    Args:
        keepdims: Whether to keep the height and the width, with length 1.

    Shapes:
        (rows, height, width, channels) -> (rows, channels)

    Example:
        >>> ad.GlobalMaxPooling2D(keepdims=True)(ad.Input((7, 7, 64))).shape[1:]
        (1, 1, 64)
    """

    _is_mean, _rank = False, 2


@layer_class
class GlobalAveragePooling3D(_GlobalPooling):
    """Takes each channel's mean over a whole volume.

    Args:
        keepdims: Whether to keep the depth, the height and the width, with length 1.

    Shapes:
        (rows, depth, height, width, channels) -> (rows, channels)

    Example:
        >>> ad.GlobalAveragePooling3D()(ad.Input((4, 4, 4, 64))).shape[1:]
        (64,)
    """

    _is_mean, _rank = True, 3


@layer_class
class GlobalMaxPooling3D(_GlobalPooling):
    """Takes each channel's maximum over a whole volume. Voxels that share the maximum share its gradient.

    Args:
        keepdims: Whether to keep the depth, the height and the width, with length 1.

    Shapes:
        (rows, depth, height, width, channels) -> (rows, channels)

    Example:
        >>> ad.GlobalMaxPooling3D()(ad.Input((4, 4, 4, 64))).shape[1:]
        (64,)
    """

    _is_mean, _rank = False, 3
