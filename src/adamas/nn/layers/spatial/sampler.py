"""Reading each image of a batch at coordinates of its own, for the layers that move images at random."""

from collections.abc import Callable

from adamas.arguments import number, one_of
from adamas.graph import ops, primitives, views
from adamas.graph.open_lengths import positions_along, reshape_to
from adamas.graph.ops.rearranging import SOURCE_OF_PLACE
from adamas.graph.value import ROWS, UNKNOWN, Operand, Value, as_float, cast


def length_of(x: Value, axis: int) -> Operand:
    """Return the length of an axis as a number, or as a scalar of the graph if it is open."""
    return primitives.length(x, axis) if x.shape[axis] is UNKNOWN else x.shape[axis]


_PAD_MODES = {"reflect": "symmetric", "wrap": "wrap", "nearest": "edge", "constant": "edge"}
"""For each of Keras's fill modes, the mode of `ops.pad` that reads the same pixels."""


def _whole(length: Operand) -> Operand:
    return cast(length, "int32") if isinstance(length, Value) else length


def _for_axis(numbers: Value, axis: int) -> Value:
    """Reshape (rows, count) to broadcast against images, along their height or their width."""
    return numbers[:, :, None, None] if axis == 1 else numbers[:, None, :, None]


class Sampler:
    """Reads images between and beyond their pixels. The arguments are those of `RandomTranslation`."""

    def __init__(self, fill_mode: str, interpolation: str = "bilinear", fill_value: float = 0) -> None:
        self._pad_mode = one_of("fill_mode", fill_mode, _PAD_MODES)
        self._is_constant = fill_mode.lower() == "constant"
        self._is_bilinear = one_of("interpolation", interpolation, {"bilinear": True, "nearest": False})
        self._fill_value = number("fill_value", fill_value)

    def _sources(self, places: Value, length: Operand) -> Value:
        """Return the index within an axis that each of these whole places reads."""
        return SOURCE_OF_PLACE[self._pad_mode](cast(places, "int32"), _whole(length))

    def pixels(self, x: Value, axis: int, indices: Value) -> Value:
        """Return the lines of each image at its own whole `indices`, which have shape (rows, count)."""
        # `take` clamps by itself. The indices that it stores then serve `is_inside` too, which is faster.
        sources = indices if self._pad_mode == "edge" else self._sources(indices, length_of(x, axis))
        y = views.take(x, sources, axis)
        is_inside = (indices >= 0) & (indices < length_of(x, axis))
        return ops.where(_for_axis(is_inside, axis), y, self._fill_value) if self._is_constant else y

    def shifted(self, x: Value, axis: int, distance: Value) -> Value:
        """Shift each image along `axis` by its own `distance`, which has shape (rows, 1)."""
        if x.shape[axis] is UNKNOWN:
            return self.along(x, axis, as_float(positions_along(x, axis)) - distance)
        first = ops.floor(-distance if self._is_bilinear else 0.5 - distance)
        # Blending each pixel with its neighbour needs one pixel more, but no second lookup.
        y = self.pixels(x, axis, first + primitives.positions(x.shape[axis] + self._is_bilinear))
        if not self._is_bilinear:
            return y
        near, far = views.sliced(y, axis, (0, -1, 1)), views.sliced(y, axis, (1, None, 1))
        return near + (-distance - first)[:, :, None, None] * (far - near)

    def along(self, x: Value, axis: int, coordinates: Value) -> Value:
        """Return the lines of each image at its own `coordinates`, which have shape (rows, count)."""
        return self._blended(coordinates, lambda at: self.pixels(x, axis, at), lambda n: _for_axis(n, axis))

    def at_points(self, x: Value, rows: Value, columns: Value) -> Value:
        """Return each image at its own points, whose two coordinates have shape (rows, height, width)."""
        height, width = length_of(x, 1), length_of(x, 2)
        flat = primitives.reshape(x, (ROWS, x.shape[1] * x.shape[2], x.shape[3]))
        lengths: list[int | Value] = [ROWS, positions_along(x, 1), positions_along(x, 2), x.shape[3]]

        def pixel(row: Value, column: Value) -> Value:
            indices = self._sources(row, height) * _whole(width) + self._sources(column, width)
            y = reshape_to(views.take(flat, primitives.reshape(indices, flat.shape[:2]), 1), lengths)
            is_inside = (row >= 0) & (row < height) & (column >= 0) & (column < width)
            return ops.where(is_inside[..., None], y, self._fill_value) if self._is_constant else y

        def line(row: Value) -> Value:
            return self._blended(columns, lambda column: pixel(row, column), lambda n: n[..., None])

        return self._blended(rows, line, lambda n: n[..., None])

    def _blended(
        self, coordinates: Value, read: Callable[[Value], Value], shaped: Callable[[Value], Value]
    ) -> Value:
        """Interpolate what `read` gives at whole coordinates. `shaped` makes those broadcast against it."""
        if not self._is_bilinear:
            return read(ops.floor(coordinates + 0.5))
        first = ops.floor(coordinates)
        near, far = read(first), read(first + 1)
        return near + shaped(coordinates - first) * (far - near)
