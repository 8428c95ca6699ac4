"""A tensor of the file is either known now, or flows from the inputs in whatever layout suits our kernels."""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

from adamas.devices.base import Array
from adamas.errors import AdamasError
from adamas.formats.onnx.reader.lengths import TIME, Length, fixed_part, product, quotient
from adamas.graph import primitives, views
from adamas.graph.value import ROWS, UNKNOWN, Value, as_float

Group = tuple[int, ...]


def mixing() -> AdamasError:
    return AdamasError(
        "it would mix the rows of a batch, or treat them differently. The inputs' first axis must be the "
        "batch."
    )


def axis_of(axis: Length, rank: int) -> int:
    if not -rank <= int(axis) < rank:
        raise AdamasError(f"a tensor of {rank} axes has no axis {axis}.")
    return int(axis) % rank


@dataclass(frozen=True, eq=False)
class Known:
    array: Array
    """Of objects, if it holds an open length."""
    name: str = ""
    is_learned: bool = False
    """Whether it comes from a float initializer."""

    @property
    def shape(self) -> tuple[Length, ...]:
        return tuple(self.array.shape)

    @property
    def kind(self) -> str:
        return "int64" if self.array.dtype == object else str(self.array.dtype)

    def reshaped(self, shape: Sequence[Length]) -> Known:
        return replace(self, array=self.array.reshape([int(n) for n in shape]))

    def transposed(self, order: Sequence[int]) -> Known:
        return replace(self, array=self.array.transpose(order))

    def sliced(self, axis: int, part: views.Part) -> Known:
        return replace(self, array=self.array[(*[slice(None)] * axis, slice(*part))], name="")


@dataclass(frozen=True, eq=False)
class Flow:
    """Transposing or reshaping it changes only `groups`. Elements move when an op needs them elsewhere."""

    value: Value
    groups: tuple[Group, ...]
    """For each of the file's axes, those of `value` that make it up, slowest first. Others have length 1."""
    batch: Length
    """The file's count of rows. If that is 1, no group has them: the file is run for each row alone."""
    kind: str = "float32"
    """The file's type. `value` is float32 whatever that is."""

    def extent(self, place: int) -> Length:
        length = self.value.shape[place]
        return self.batch if place == 0 else TIME if length is UNKNOWN else length

    @property
    def shape(self) -> tuple[Length, ...]:
        return tuple(product(map(self.extent, group)) for group in self.groups)

    @property
    def rows_axis(self) -> int | None:
        return next((axis for axis, group in enumerate(self.groups) if 0 in group), None)

    @property
    def order(self) -> list[int]:
        """The file's axes, as they lie in memory."""
        places = [0]
        for group in self.groups:
            places.append(max(group, default=places[-1]))
        return sorted(range(len(self.groups)), key=places[1:].__getitem__)

    def holding(self, value: Value, kind: str | None = None) -> Flow:
        return replace(self, value=as_float(value), kind=kind or self.kind)

    def transposed(self, order: Sequence[int]) -> Flow:
        return replace(self, groups=tuple(self.groups[axis] for axis in order))

    def arranged(self, order: Sequence[int], needed: Collection[int] = ()) -> Flow:
        """With one axis in memory for each of the file's, in this order. One of length 1 may have none,
        unless it is `needed`, and what was merged with the rows stays beside them."""
        places, shape, groups = [0], [ROWS], list(self.groups)
        for axis in order:
            group, parts = self.groups[axis], []
            if 0 in group:
                ends = group[: group.index(0)], (0,), group[group.index(0) + 1 :]
                parts = [part for part in ends if product(map(self.extent, part)) != 1]
            elif group or axis in needed:
                parts = [group]
            groups[axis] = ()
            for part in parts:
                groups[axis] += (0 if part == (0,) else len(shape),)
                if part != (0,):
                    length = product(map(self.extent, part))
                    shape.append(UNKNOWN if length == TIME else int(length))
                    places += part
        places += [place for place in range(len(self.value.shape)) if place not in places]
        value = primitives.reshape(views.transpose(self.value, places), tuple(shape))
        return replace(self, value=value, groups=tuple(groups))

    def along(self, axes: Sequence[int], *, last: bool = False) -> tuple[Flow, list[int]]:
        """Ready for an op along these axes, and their places in memory, which may have to be the `last`."""
        if self.rows_axis in axes:
            raise mixing()
        order = [*(axis for axis in self.order if axis not in axes), *axes] if last else self.order
        x = self.arranged(order, axes)
        return x, [x.groups[axis][0] for axis in axes]

    def rows_first(self, order: Sequence[int]) -> Value:
        """The file's axes in this order, of which the first must be the batch and no more."""
        if self.rows_axis not in (order[0], None):
            raise mixing()
        if self.shape[order[0]] != self.batch:
            raise AdamasError(
                f"its batch axis has length {self.shape[order[0]]}, not the inputs' {self.batch}."
            )
        groups = tuple(() if a == order[0] and self.batch == 1 else g for a, g in enumerate(self.groups))
        return replace(self, groups=groups).arranged(order, order[1:]).value

    def from_rows_first(self, value: Value, order: Sequence[int]) -> Flow:
        """The inverse of `rows_first`."""
        places = map(list(order).index, range(len(order)))
        groups = tuple((place,) if place or self.batch != 1 else () for place in places)
        return Flow(value, groups, self.batch, self.kind)

    def sliced(self, axis: int, part: views.Part) -> Flow:
        x, (place,) = self.along([axis])
        return x.holding(views.sliced(x.value, place, part))

    def reshaped(self, shape: Sequence[Length]) -> Flow:
        if product(shape) != product(self.shape):
            raise AdamasError(f"it cannot reshape {self.shape} to {tuple(shape)}.")
        if found := self._regrouped(shape):
            return found
        # The lengths do not divide one another, so the elements must lie in the file's order first.
        runs: list[Group] = [()]
        for place in (place for group in self.groups for place in group):
            if place == 0 or self.extent(place) == TIME:
                runs += [(place,), ()]
            else:
                runs[-1] += (place,)
        if found := replace(self, groups=tuple(runs)).arranged(range(len(runs)))._regrouped(shape):
            return found
        raise mixing()

    def _regrouped(self, shape: Sequence[Length]) -> Flow | None:
        """By splitting axes in memory, if that is enough."""
        left = [(p, self.extent(p)) for group in self.groups for p in group if self.extent(p) != 1]
        pieces: list[list[Length]] = [[] for _ in self.value.shape]
        groups: list[list[tuple[int, int]]] = []
        for needed in shape:
            groups.append([])
            while needed != 1:
                place, length = left.pop(0)
                if (rest := quotient(needed, length)) is None:
                    piece = fixed_part(needed)
                    if place == 0 or needed != piece or length == TIME or int(length) % piece:
                        return None
                    left.insert(0, (place, int(length) // piece))
                    length, rest = piece, 1
                groups[-1].append((place, len(pieces[place])))
                pieces[place].append(length)
                needed = rest
        split = [
            [int(n) for n in own] if len(own) > 1 else [self.value.shape[p]] for p, own in enumerate(pieces)
        ]
        starts = [sum(map(len, split[:place])) for place in range(len(split))]
        value = primitives.reshape(self.value, tuple(length for own in split for length in own))
        return replace(self, value=value, groups=tuple(tuple(starts[p] + n for p, n in g) for g in groups))


Tensor = Known | Flow


def with_rank(x: Tensor, rank: int) -> Tensor:
    ones = rank - len(x.shape)
    return (
        replace(x, groups=((),) * ones + x.groups)
        if isinstance(x, Flow)
        else x.reshaped((1,) * ones + x.shape)
    )


def unsqueezed(x: Tensor, axes: Collection[int]) -> Tensor:
    """`axes` count in the result."""
    rank = len(x.shape) + len(axes)
    if isinstance(x, Known):
        lengths = iter(x.shape)
        return x.reshaped([1 if axis in axes else next(lengths) for axis in range(rank)])
    groups = iter(x.groups)
    return replace(x, groups=tuple(() if axis in axes else next(groups) for axis in range(rank)))


def squeezed(x: Tensor, axes: Collection[int]) -> Tensor:
    if isinstance(x, Flow) and x.rows_axis in axes:
        raise mixing()
    if any(x.shape[axis] != 1 for axis in axes):
        raise AdamasError(f"it cannot squeeze the axes {sorted(axes)} of {x.shape}.")
    if isinstance(x, Known):
        return x.reshaped([n for axis, n in enumerate(x.shape) if axis not in axes])
    return x.transposed([axis for axis in range(len(x.shape)) if axis not in axes])


def known(x: Tensor | None, what: str) -> Known:
    if not isinstance(x, Known):
        raise AdamasError(f"its {what} must be constant, and not follow from the inputs.")
    return x


def flowing(x: Tensor) -> Flow:
    if not isinstance(x, Flow):
        raise AdamasError("its first input is constant, while a later one follows from the inputs.")
    return x


def lengths_of(x: Tensor | Sequence[int], what: str) -> list[Length]:
    """An input, or the attribute that older opsets had in its place."""
    if isinstance(x, Sequence):
        return list(x)
    array = known(x, what).array
    if math.prod(array.shape) > 1 << 16 or array.dtype.kind not in "iuO":
        raise AdamasError(f"its {what} must be a short list of whole numbers.")
    return list(array.ravel().tolist())


def integers(x: Tensor | Sequence[int], what: str) -> list[int]:
    return [int(length) for length in lengths_of(x, what)]


def axes_of(x: Tensor | Sequence[int], rank: int) -> list[int]:
    axes = [axis_of(axis, rank) for axis in lengths_of(x, "axes")]
    if len(set(axes)) < len(axes):
        raise AdamasError(f"it names an axis twice, in {axes[:20]}.")
    return axes
