"""The tensors of an ONNX graph during import: constants, and dynamic ones that depend on the inputs.

ONNX is channels-first and often time-major, while Adamas's kernels want the rows first and the channels last.
So a dynamic tensor is a graph value in whichever layout was cheapest, with a map from ONNX's axes to that
value's. Transposes and most reshapes change only the map. Here `axis` always counts ONNX's axes, and
`value_axis` those of the value, of which 0 is the rows. A tensor that follows only from the inputs' lengths,
as positions do, is the same for every row, and its value's axis 0 has length 1.
"""

from __future__ import annotations

import itertools
import math
from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

import numpy as np

from adamas.devices.base import Array
from adamas.errors import AdamasError
from adamas.formats.onnx.reader.element_types import as_type
from adamas.formats.onnx.reader.open_shapes import OpenShapes
from adamas.formats.onnx.reader.symbolic_lengths import Length, has_batch, is_open, product, quotient
from adamas.graph import views
from adamas.graph.value import Value

ValueAxes = tuple[int, ...]
"""The axes of a value that together make up one of ONNX's axes, with the slowest first."""


def mixes_rows_error() -> AdamasError:
    return AdamasError(
        "it would mix the rows of a batch, or treat them differently. The inputs' first axis must be the "
        "batch."
    )


class _Axes(ABC):
    """What constant and dynamic tensors share."""

    @property
    @abstractmethod
    def shape(self) -> tuple[Length, ...]: ...

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def axis(self, axis: Length, added: int = 0) -> int:
        """Return an axis as a number from 0, or raise. It may count `added` axes that are yet to come."""
        rank = self.ndim + added
        if not -rank <= int(axis) < rank:
            raise AdamasError(f"a tensor of {rank} axes has no axis {axis}.")
        return int(axis) % rank

    def axes(self, axes: Tensor | Sequence[int], added: int = 0) -> list[int]:
        numbers = [self.axis(axis, added) for axis in as_lengths(axes, "axes")]
        if len(set(numbers)) < len(numbers):
            raise AdamasError(f"it names an axis twice, in {numbers[:20]}.")
        return numbers

    def _axes_except(self, squeezed: Collection[int]) -> list[int]:
        if any(self.shape[axis] != 1 for axis in squeezed):
            raise AdamasError(f"it cannot squeeze the axes {sorted(squeezed)} of {self.shape}.")
        return [axis for axis in range(self.ndim) if axis not in squeezed]


@dataclass(frozen=True, eq=False)
class Constant(_Axes):
    """A tensor whose elements are known at import."""

    array: Array
    """The elements. Its dtype is `object` if any is a symbolic length."""
    name: str = ""
    is_learned: bool = False
    """Whether it comes from a float initializer, and so should be trained if it is used as a weight."""
    symbolic_dtype: str = "int64"
    """The element type in the file, if that of `array` is `object`."""

    @property
    def shape(self) -> tuple[Length, ...]:
        return tuple(self.array.shape)

    @property
    def dtype(self) -> str:
        return self.symbolic_dtype if self.is_symbolic else str(self.array.dtype)

    @property
    def is_symbolic(self) -> bool:
        return bool(self.array.dtype == object)

    def reshaped(self, shape: Sequence[Length]) -> Constant:
        return replace(self, array=self.array.reshape([int(n) for n in shape]))

    def transposed(self, order: Sequence[int]) -> Constant:
        return replace(self, array=self.array.transpose(order))

    def squeezed(self, axes: Collection[int]) -> Constant:
        return self.reshaped([self.shape[axis] for axis in self._axes_except(axes)])

    def unsqueezed(self, axes: Collection[int]) -> Constant:
        return replace(self, array=np.expand_dims(self.array, tuple(axes)))

    def sliced(self, axis: int, part: views.SliceBounds) -> Constant:
        return replace(self, array=self.array[(*[slice(None)] * axis, slice(*part))], name="")


@dataclass(frozen=True, eq=False)
class Dynamic(_Axes):
    """A tensor that is computed from the model's inputs."""

    value: Value
    axis_map: tuple[ValueAxes, ...]
    """The value's axes for each of ONNX's. An axis on either side that has no counterpart has length 1."""
    batch: Length
    """The file's batch size. If it is 1, no axis maps to the rows, and the graph runs for each row alone."""
    shapes: OpenShapes
    dtype: str = "float32"
    """The element type in the file. `element_types` says what that of `value` is."""

    def value_length(self, value_axis: int) -> Length:
        """Return the length of an axis of the value, in the file's terms."""
        if value_axis == 0 and self.value.has_rows:
            return self.batch
        return self.shapes.of(self.value)[value_axis]

    def _length(self, value_axes: ValueAxes) -> Length:
        return product(map(self.value_length, value_axes))

    @property
    def shape(self) -> tuple[Length, ...]:
        return tuple(map(self._length, self.axis_map))

    @property
    def rows_axis(self) -> int | None:
        """The axis that holds the batch, or None if there is none or the file's batch size is 1."""
        return next((axis for axis, value_axes in enumerate(self.axis_map) if 0 in value_axes), None)

    @property
    def memory_order(self) -> list[int]:
        """ONNX's axes in the value's order. One that the value lacks follows the axis before it."""
        positions = [0]
        for value_axes in self.axis_map:
            positions.append(max(value_axes, default=positions[-1]))
        return sorted(range(self.ndim), key=positions[1:].__getitem__)

    def with_value(self, value: Value, dtype: str | None = None) -> Dynamic:
        """Return a tensor with the same layout and another value."""
        return replace(self, value=as_type(value, dtype or self.dtype), dtype=dtype or self.dtype)

    def certainly_of_shape(self, shape: Sequence[Length]) -> Dynamic:
        """Return this tensor, after noting the lengths of open axes that an op is known to have kept."""
        row = list(self.shapes.of(self.value))
        for value_axes, length in zip(self.axis_map, shape, strict=True):
            if len(value_axes) == 1 and is_open(row[value_axes[0]]) and is_open(length):
                row[value_axes[0]] = length
        self.shapes.declared(self.value, row[1:])
        return self

    def with_rows(self) -> Dynamic:
        """Return the same tensor with a value that has rows, even if they are all the same."""
        row = self.shapes.of(self.value)[1:]
        return replace(self, value=self.shapes.broadcast_to(self.value, row, with_rows=True))

    def transposed(self, order: Sequence[int]) -> Dynamic:
        return replace(self, axis_map=tuple(self.axis_map[axis] for axis in order))

    def squeezed(self, axes: Collection[int]) -> Dynamic:
        if self.rows_axis in axes:
            raise mixes_rows_error()
        return self.transposed(self._axes_except(axes))

    def unsqueezed(self, axes: Collection[int]) -> Dynamic:
        """Insert axes of length 1, at these positions in the result."""
        old = iter(self.axis_map)
        rank = self.ndim + len(axes)
        return replace(self, axis_map=tuple(() if axis in axes else next(old) for axis in range(rank)))

    def rearranged(self, order: Sequence[int], needed: Collection[int] = ()) -> Dynamic:
        """Return the same tensor with a value that has one axis for each of ONNX's, in this order.

        An axis of length 1 gets none unless it has one already or is `needed`. The rows stay first and on
        their own, so an axis that merges them with others keeps several value axes.
        """
        permutation = [0]
        row: list[Length] = []
        axis_map = list(self.axis_map)
        for axis in order:
            value_axes = self.axis_map[axis]
            parts = []
            if 0 in value_axes:
                rows = value_axes.index(0)
                around_rows = value_axes[:rows], (0,), value_axes[rows + 1 :]
                parts = [part for part in around_rows if self._length(part) != 1]
            elif value_axes or axis in needed:
                parts = [value_axes]
            axis_map[axis] = ()
            for part in parts:
                if part == (0,):
                    axis_map[axis] += (0,)
                    continue
                row.append(self._length(part))
                axis_map[axis] += (len(row),)
                permutation += part
        permutation += [value_axis for value_axis in range(self.value.ndim) if value_axis not in permutation]
        value = self.shapes.reshaped(views.transpose(self.value, permutation), row)
        return replace(self, value=value, axis_map=tuple(axis_map))

    def for_op_along(self, axes: Sequence[int], *, last: bool = False) -> tuple[Dynamic, list[int]]:
        """Return the tensor with one value axis for each of `axes`, at the end if `last`, and those axes."""
        if self.rows_axis in axes:
            raise mixes_rows_error()
        order = self.memory_order
        if last:
            order = [*(axis for axis in order if axis not in axes), *axes]
        x = self.rearranged(order, axes)
        return x, [x.axis_map[axis][0] for axis in axes]

    def rows_first(self, order: Sequence[int]) -> Value:
        """Return a plain value with ONNX's axes in this order, of which the first must be just the batch."""
        first = order[0]
        if self.rows_axis not in (first, None):
            raise mixes_rows_error()
        if self.shape[first] != self.batch:
            raise AdamasError(f"its batch axis has length {self.shape[first]}, not the inputs' {self.batch}.")
        axis_map = list(self.axis_map)
        if self.batch == 1:
            axis_map[first] = ()
        return replace(self, axis_map=tuple(axis_map)).rearranged(order, order[1:]).with_rows().value

    def from_rows_first(self, value: Value, order: Sequence[int]) -> Dynamic:
        """Wrap a plain value whose axes are ONNX's in this order. This is the inverse of `rows_first`."""
        axis_map: list[ValueAxes] = [(order.index(axis),) for axis in range(len(order))]
        if self.batch == 1:
            axis_map[order[0]] = ()
        return replace(self, value=value, axis_map=tuple(axis_map))

    def sliced(self, axis: int, part: views.SliceBounds) -> Dynamic:
        x, (value_axis,) = self.for_op_along([axis])
        return x.with_value(views.sliced(x.value, value_axis, part))

    def reshaped(self, shape: Sequence[Length]) -> Dynamic:
        x = self if product(shape) == product(self.shape) else self._conformed(shape)
        if reshaped := x._reshaped_by_splitting(shape) or x._merged()._reshaped_by_splitting(shape):
            return reshaped
        raise mixes_rows_error()

    def _merged(self) -> Dynamic:
        """Return the elements in ONNX's order, with one axis for all before the rows and one for the rest."""
        value_axes = tuple(itertools.chain(*self.axis_map))
        rows = value_axes.index(0) if 0 in value_axes else 0
        runs = (value_axes[:rows], (0,), value_axes[rows + 1 :]) if 0 in value_axes else (value_axes,)
        return replace(self, axis_map=runs).rearranged(range(len(runs)))

    def _conformed(self, shape: Sequence[Length]) -> Dynamic:
        """Assume the one length that gives this tensor the size of `shape`. Real inputs are held to that."""
        size = product(shape)
        for x in (self, self._merged()) if is_open(size) or is_open(product(self.shape)) else ():
            row = [x.value_length(value_axis) for value_axis in range(1, x.value.ndim)]
            for place in reversed(range(len(row))):
                others = quotient(product(x.shape), row[place])
                needed = None if others is None else quotient(size, others)
                may_change = is_open(row[place]) or (x is not self and row[place] != 1)
                if may_change and needed is not None and not has_batch(needed):
                    row[place] = needed
                    return replace(x, value=self.shapes.reshaped(x.value, row))
        raise AdamasError(f"it cannot reshape {self.shape} to {tuple(shape)}.")

    def _reshaped_by_splitting(self, shape: Sequence[Length]) -> Dynamic | None:
        """Reshape by only splitting the value's axes into pieces, or return None if that is not enough."""
        unused = [
            (a, self.value_length(a)) for a in itertools.chain(*self.axis_map) if self.value_length(a) != 1
        ]
        pieces: list[list[Length]] = [[] for _ in self.value.shape]
        # For each new axis, its pieces, as a value axis and an index into that one's `pieces`.
        new_axes: list[list[tuple[int, int]]] = []
        for missing in shape:
            new_axes.append([])
            while missing != 1:
                value_axis, length = unused.pop(0)
                rest = quotient(missing, length)
                if rest is None:  # Only the slow part of this value axis belongs to the new axis.
                    if value_axis == 0 or (remainder := quotient(length, missing)) is None:
                        return None
                    unused.insert(0, (value_axis, remainder))
                    length, rest = missing, 1
                new_axes[-1].append((value_axis, len(pieces[value_axis])))
                pieces[value_axis].append(length)
                missing = rest
        row: list[Length] = []
        starts = [0]
        for lengths in pieces[1:]:
            starts.append(1 + len(row))
            row += lengths or [1]
        axis_map = tuple(tuple(starts[a] + index for a, index in new_axis) for new_axis in new_axes)
        return replace(self, value=self.shapes.reshaped(self.value, row), axis_map=axis_map)


Tensor = Constant | Dynamic


def require_constant(x: Tensor | None, what: str) -> Constant:
    if not isinstance(x, Constant):
        raise AdamasError(f"its {what} must be constant, and not follow from the inputs.")
    return x


def require_dynamic(x: Tensor) -> Dynamic:
    if not isinstance(x, Dynamic):
        raise AdamasError("its first input is constant, while a later one follows from the inputs.")
    return x


def as_lengths(x: Tensor | Sequence[int], what: str) -> list[Length]:
    """Return a list of lengths from a constant input, or from the attribute that older opsets had instead."""
    if isinstance(x, Sequence):
        return list(x)
    array = require_constant(x, what).array
    if math.prod(array.shape) > 1 << 16 or array.dtype.kind not in "iuO":
        raise AdamasError(f"its {what} must be a short list of whole numbers.")
    return list(array.ravel().tolist())


def as_integers(x: Tensor | Sequence[int], what: str) -> list[int]:
    return [int(length) for length in as_lengths(x, what)]
