"""Layers that move or repeat the elements of each row, and have no weights."""

from __future__ import annotations

from collections.abc import Sequence

from adamas.arguments import are_whole_numbers, whole_number
from adamas.errors import AdamasError
from adamas.graph import ops, primitives
from adamas.graph.value import MAX_SIZE, ROWS, UNKNOWN, Value, as_float, parameter
from adamas.nn import masks
from adamas.nn.layer import Layer, layer_class
from adamas.nn.scope import Scope


@layer_class
class Flatten(Layer):
    """Turns each row into one vector, with the last axis changing fastest. Masked steps become zeros.

    Shapes:
        (rows, a, b, ...) -> (rows, a * b * ...)

    Example:
        >>> ad.Flatten()(ad.Input((7, 7, 2))).shape[1:]
        (98,)
    """

    _keeps_types = True

    def build(self, x: Value, scope: Scope) -> Value:
        if scope._time_axes:
            return _reshape_steps(x, [-1], scope)
        masked = masks.resolve(x)
        zeroed = masked.filled(list(masked.masks)).value
        # The result is still a padded sequence if each step is one number, or if the length is unknown.
        is_sequence = x.size is UNKNOWN or any(x.shape[axis] == x.size for axis in masked.masks)
        x = masks.Masked(zeroed, masked.masks).node() if is_sequence else zeroed
        return ops.reshape(x, (-1, x.size))


@layer_class
class Reshape(Layer):
    """Gives each row another shape with the same number of elements.

    Args:
        target_shape: The new shape of one row. One length may be -1, which stands for what is left.

    Shapes:
        (rows, ...) -> (rows, *target_shape)

    Example:
        >>> ad.Reshape((7, -1, 2))(ad.Input((98,))).shape[1:]
        (7, 7, 2)
    """

    _keeps_types = True

    target_shape: Sequence[int]

    def _check_arguments(self) -> None:
        if not isinstance(self.target_shape, Sequence) or not are_whole_numbers(self.target_shape):
            raise AdamasError(
                f"target_shape must be whole numbers, such as (7, 7, 2), but is {self.target_shape!r}."
            )

    def build(self, x: Value, scope: Scope) -> Value:
        return _reshape_steps(x, self.target_shape, scope)


@layer_class
class Permute(Layer):
    """Reorders the axes of each row.

    Args:
        dims: The old axes in their new order, counted from 1, since the rows stay first.

    Example:
        >>> ad.Permute((2, 1))(ad.Input((10, 4))).shape[1:]
        (4, 10)
    """

    _keeps_types = True

    dims: Sequence[int]

    def _check_arguments(self) -> None:
        dims = self.dims if isinstance(self.dims, Sequence) and are_whole_numbers(self.dims) else [0]
        if sorted(dims) != list(range(1, len(dims) + 1)):
            raise AdamasError(
                f"dims must name each axis from 1 on once, as (2, 1) does, but is {self.dims!r}."
            )

    def build(self, x: Value, scope: Scope) -> Value:
        return ops.transpose(x, (*range(1 + scope._time_axes), *scope._axes(x, self.dims, "move")))


@layer_class
class RepeatVector(Layer):
    """Repeats each row's vector, to make a sequence.

    Args:
        n: The number of steps.

    Shapes:
        (rows, features) -> (rows, n, features)

    Example:
        >>> ad.Sequential([ad.Input((2,)), ad.RepeatVector(2)]).predict([[1, 2]]).tolist()
        [[[1.0, 2.0], [1.0, 2.0]]]
    """

    _keeps_types = True

    n: int

    def _check_arguments(self) -> None:
        if whole_number("n", self.n) > MAX_SIZE:
            raise AdamasError(f"n is {self.n:,}, which is past the limit of {MAX_SIZE:,}.")

    def build(self, x: Value, scope: Scope) -> Value:
        if x.ndim != 2:
            raise AdamasError("Each row must be a vector. Flatten it first.")
        steps = as_float(primitives.positions(self.n))[:, None]
        return ops.where(steps >= 0, x[:, None], 0)  # Unlike `broadcast_to`, this carries masks and lengths.


def _reshape_steps(x: Value, shape: Sequence[int], scope: Scope) -> Value:
    """Reshape each row, or under `TimeDistributed` each step."""
    leading = 1 + scope._time_axes
    if leading == 1:
        return ops.reshape(x, (-1, *shape))
    # A -1 is resolved on one step, since the time axis may have any length.
    step = ops.reshape(parameter("step", (ROWS, *x.shape[leading:])), (-1, *shape))
    return ops.reshape(x, (*x.shape[:leading], *step.shape[1:]))
