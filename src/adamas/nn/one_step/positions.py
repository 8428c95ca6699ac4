"""Reading a value that varies along time, such as a table of positions or a mask, as one step sees it.

Two ops exist only while a step is built. For a sequence `x`, `position` counts the steps before each one, and
`cached` has those earlier steps of `x` along a new axis 2, which is as long as the cache.
"""

import math
from collections.abc import Mapping
from enum import Enum, auto

from adamas.errors import AdamasError
from adamas.graph import primitives, views
from adamas.graph.value import ELEMENTWISE, ROWS, UNKNOWN, Shape, Value, as_float, cast, matmul

_ALONG_AN_AXIS = frozenset({"slice", "pad", "concatenate"})


class Steps(Enum):
    """Which entries of a time axis are read."""

    PRESENT = auto()
    CACHED = auto()


Roles = Mapping[int, Steps]


class NotStepwiseError(AdamasError):
    """A value at one time cannot be computed without the others."""


def position(x: Value) -> Value:
    return Value("position", (x,), x.shape[:2], "float32")


def cached(x: Value, capacity: int) -> Value:
    return cast(Value("cached", (as_float(x),), (*x.shape[:2], capacity, *x.shape[2:]), "float32"), x.dtype)


class TimeReader:
    """Evaluates values at the present step, or at the cached ones."""

    def __init__(self, capacity: int) -> None:
        self.capacity = capacity
        self.limit = math.inf
        """The length of the shortest table that has been read by position."""

    def at(self, value: Value, roles: Roles, now: Value) -> Value:
        """Return `value` with the shape of the positions `now`, followed by its own axes but the rows.

        Each axis in `roles` is a time axis, and gets a length of 1 or of the cache.
        """
        roles = {axis: role for axis, role in roles.items() if value.shape[axis] != 1}
        if any(size is UNKNOWN and axis not in roles for axis, size in enumerate(value.shape)):
            raise NotStepwiseError
        sizes = [self._size(roles[axis]) if axis in roles else n for axis, n in enumerate(value.shape)]
        own = tuple(sizes[value.has_rows :])
        if not roles:
            return primitives.reshape(value, (ROWS if value.has_rows else 1, 1, *own))
        if value.has_rows and roles.keys() == {1} and value.op != "reshape":
            is_cached = roles[1] is Steps.CACHED
            return (
                cached(value, self.capacity) if is_cached else primitives.reshape(value, (*now.shape, *own))
            )
        if not value.has_rows and UNKNOWN not in value.shape:
            return self._looked_up(value, roles, now)
        return self._computed(value, roles, now, (*now.shape, *own))

    def _size(self, role: Steps) -> int:
        return self.capacity if role is Steps.CACHED else 1

    def _indices(self, role: Steps, now: Value) -> Value:
        present = cast(now, "int32")[..., None]
        if role is Steps.PRESENT:
            return present
        return present - present + primitives.positions(self.capacity)

    def _looked_up(self, table: Value, roles: Roles, now: Value) -> Value:
        """Read a table of a fixed shape, through one index for all of its time axes."""
        first, *others = axes = sorted(roles)
        rest = [axis for axis in range(table.ndim) if axis not in roles]
        self.limit = min(self.limit, *(table.shape[axis] for axis in axes))
        indices = self._indices(roles[first], now)
        for axis in others:  # Attention's masks have a second one.
            indices = indices[..., None] * table.shape[axis] + self._indices(roles[axis], now)[:, :, None]
        shape = math.prod(table.shape[axis] for axis in axes), *(table.shape[axis] for axis in rest)
        entries = views.take(primitives.reshape(views.transpose(table, axes + rest), shape), indices, 0)
        return views.transpose(
            entries, [0, 1, *(2 + (axes + rest).index(axis) for axis in range(table.ndim))]
        )

    def _computed(self, value: Value, roles: Roles, now: Value, shape: Shape) -> Value:
        """Apply an op that does not mix steps to its operands at those steps."""
        x, axis, shift = value.inputs[0], value.attrs.get("axis"), 2 - value.has_rows

        def broadcast(source: Value) -> Value:
            offset = value.ndim - source.ndim
            y = self.at(source, {a - offset: role for a, role in roles.items() if a >= offset}, now)
            return primitives.reshape(y, (*y.shape[:2], *((1,) * len(shape) + y.shape[2:])[2 - len(shape) :]))

        match value.op:
            case op if op in ELEMENTWISE:
                return Value(op, map(broadcast, value.inputs), shape, value.dtype, **value.attrs)
            case "broadcast" | "broadcast_to":
                return primitives.broadcast(broadcast(x), shape)
            case "positions_along":
                return self._indices(roles[0], now)
            case "crop_to" if axis in roles:
                return self.at(x, roles, now)
            case "transpose":
                order = value.attrs["axes"]
                y = self.at(x, {order[a]: role for a, role in roles.items()}, now)
                return views.transpose(y, [0, 1, *(a + shift for a in order[value.has_rows :])])
            case "reshape" | "reshape_to":
                before = {_axis_before_reshape(x.shape, value.shape, a): role for a, role in roles.items()}
                if None not in before:
                    y = self.at(x, {a: role for a, role in before.items() if a is not None}, now)
                    return primitives.reshape(y, shape)
            case op if op in _ALONG_AN_AXIS and axis is not None and axis not in roles:
                operands = [self.at(source, roles, now) for source in value.inputs]
                return Value(op, operands, shape, value.dtype, **{**value.attrs, "axis": axis + shift})
            case "matmul" if value.ndim - 1 not in roles and UNKNOWN not in value.inputs[1].shape:
                return matmul(self.at(x, roles, now), value.inputs[1])
            case "take" if axis == 0 and UNKNOWN not in x.shape and max(roles) < value.inputs[1].ndim:
                return views.take(x, self.at(value.inputs[1], roles, now), 0)
        raise NotStepwiseError


def _axis_before_reshape(before: Shape, after: Shape, axis: int) -> int | None:
    """Return the axis that a reshape has moved here whole, if there is one."""
    around = views.extent(after[:axis]), views.extent(after[axis + 1 :])
    sides = ((views.extent(before[:a]), views.extent(before[a + 1 :])) for a in range(len(before)))
    return next((a for a, pair in enumerate(sides) if pair == around), None)
