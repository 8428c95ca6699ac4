"""Layers that add a border of zeros to sequences, images or volumes, or that cut a border off."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, ClassVar

from adamas.arguments import are_whole_numbers
from adamas.errors import AdamasError
from adamas.graph import ops, views
from adamas.graph.value import UNKNOWN, Value
from adamas.nn.layer import Layer, layer_class
from adamas.nn.layers.spatial.windows import check_rank
from adamas.nn.scope import Scope

_FORMS = {
    1: "one number or (before, after)",
    2: "one number, (height, width) or ((top, bottom), (left, right))",
    3: "one number, one for each of three axes, or (before, after) for each",
}


def _widths(name: str, border: Any, rank: int) -> list[list[int]]:
    """Check a layer's `padding` or `cropping`, and return it as (before, after) for each axis."""

    def listed(value: Any, count: int) -> list[Any]:
        return list(value) if isinstance(value, Sequence) else [value] * count

    widths = [listed(ends, 2) for ends in ([border] if rank == 1 else listed(border, rank))]
    if len(widths) != rank or not all(len(w) == 2 and are_whole_numbers(w) and min(w) >= 0 for w in widths):
        raise AdamasError(
            f"{name} must be {_FORMS[rank]}, in whole numbers of at least 0, but is {border!r}."
        )
    return widths


@layer_class
class _ZeroPadding(Layer):
    """The body that the padding layers share."""

    _keeps_types = True

    _rank: ClassVar[int]

    padding: int | Sequence[int | Sequence[int]] = 1

    def _check_arguments(self) -> None:
        _widths("padding", self.padding, self._rank)

    def build(self, x: Value, scope: Scope) -> Value:
        check_rank(x, self._rank)
        return ops.pad(x, [(0, 0), *_widths("padding", self.padding, self._rank), (0, 0)])


@layer_class
class ZeroPadding1D(_ZeroPadding):
    """Adds steps of zeros before and after a sequence. They count as real steps, not as masked ones.

    Args:
        padding: The number of steps on each side, or (before, after).

    Shapes:
        (rows, time, features) -> (rows, before + time + after, features)

    Example:
        >>> ad.ZeroPadding1D((2, 0))(ad.Input((10, 3))).shape[1:]
        (12, 3)
    """

    _rank = 1


@layer_class
class ZeroPadding2D(_ZeroPadding):
    """Adds a border of zeros to an image.

    Args:
        padding: The number of pixels on every side, or (vertical, horizontal), or
            ((top, bottom), (left, right)).

    Shapes:
        (rows, height, width, channels) -> (rows, top + height + bottom, left + width + right, channels)

    Example:
        >>> ad.ZeroPadding2D((1, 2))(ad.Input((28, 28, 1))).shape[1:]
        (30, 32, 1)
    """

    _rank = 2

    padding: int | Sequence[int | Sequence[int]] = (1, 1)


@layer_class
class ZeroPadding3D(_ZeroPadding):
    """Adds a border of zeros to a volume.

    Args:
        padding: The number of voxels on every side, or one for each axis, or (before, after) for each.

    Shapes:
        (rows, depth, height, width, channels) -> the same, with each of the three lengths padded

    Example:
        >>> ad.ZeroPadding3D((0, 1, 2))(ad.Input((8, 8, 8, 1))).shape[1:]
        (8, 10, 12, 1)
    """

    _rank = 3


@layer_class
class _Cropping(Layer):
    """The body that the cropping layers share."""

    _keeps_types = True

    _rank: ClassVar[int]

    cropping: int | Sequence[int | Sequence[int]] = 1

    def _check_arguments(self) -> None:
        _widths("cropping", self.cropping, self._rank)

    def build(self, x: Value, scope: Scope) -> Value:
        check_rank(x, self._rank)
        for axis, (before, after) in enumerate(_widths("cropping", self.cropping, self._rank), 1):
            if x.shape[axis] is not UNKNOWN and before + after >= x.shape[axis]:
                raise AdamasError(f"Cropping {before} and {after} leaves nothing of axis {axis}. Crop less.")
            if before or after:
                x = views.sliced(x, axis, (before, -after or None, 1))
        return x


@layer_class
class Cropping1D(_Cropping):
    """Drops steps from the start and the end of a sequence. With a mask, it counts only the real steps.

    Args:
        cropping: The number of steps at each end, or (start, end).

    Shapes:
        (rows, time, features) -> (rows, time - start - end, features)

    Example:
        >>> ad.Cropping1D((2, 0))(ad.Input((10, 3))).shape[1:]
        (8, 3)
    """

    _rank = 1


@layer_class
class Cropping2D(_Cropping):
    """Cuts a border off an image.

    Args:
        cropping: The number of pixels on every side, or (vertical, horizontal), or
            ((top, bottom), (left, right)).

    Shapes:
        (rows, height, width, channels) -> (rows, height - top - bottom, width - left - right, channels)

    Example:
        >>> ad.Cropping2D((1, 2))(ad.Input((28, 28, 1))).shape[1:]
        (26, 24, 1)
    """

    _rank = 2

    cropping: int | Sequence[int | Sequence[int]] = 0


@layer_class
class Cropping3D(_Cropping):
    """Cuts a border off a volume.

    Args:
        cropping: The number of voxels on every side, or one for each axis, or (before, after) for each.

    Shapes:
        (rows, depth, height, width, channels) -> the same, with each of the three lengths cropped

    Example:
        >>> ad.Cropping3D()(ad.Input((8, 8, 8, 1))).shape[1:]
        (6, 6, 6, 1)
    """

    _rank = 3
