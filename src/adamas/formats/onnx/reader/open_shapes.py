"""Telling the open lengths of the graph's values apart.

A value's shape says only that a length is `UNKNOWN`. Where an op plainly keeps a length, it is followed from
the op's input. Any other is a new length, measured on the value itself. So two lengths that compare equal
always are, and those that a graph only assumes to be equal are checked when it is rebuilt for real inputs.
"""

from collections.abc import Sequence

from adamas.formats.onnx.reader.symbolic_lengths import (
    Length,
    SymbolicLength,
    as_scalar,
    computed,
    is_open,
    product,
    quotient,
)
from adamas.graph import open_lengths, primitives
from adamas.graph.value import ELEMENTWISE, ROWS, UNKNOWN, Value
from adamas.graph.walk import topological

_KEEPING_AXES = {"batch_norm", "cumsum", "dropout", "matmul", "max", "softmax", "sum", "attention"}
"""The ops whose open axes are those of their first input."""
_CHANGING_ONE_AXIS = {"concatenate", "pad", "slice"}


class OpenShapes:
    """The shapes of one graph's values, with a symbolic length for each `UNKNOWN`."""

    def __init__(self) -> None:
        self._shapes: dict[Value, tuple[Length, ...]] = {}
        self._broadcasts: dict[frozenset[Length], Length] = {}
        """The length that results when these are broadcast together."""
        self._broadcast_from: dict[Length, frozenset[Length]] = {}

    def of(self, value: Value) -> tuple[Length, ...]:
        """Return the shape of a value. Its rows, if it has any, are still `ROWS`."""

        def is_known(node: Value) -> bool:
            return UNKNOWN not in node.shape or node in self._shapes

        for node in [] if is_known(value) else topological([value], stop=is_known):
            if not is_known(node):
                self._shapes[node] = tuple(
                    self._inferred(node, axis) if n is UNKNOWN else n for axis, n in enumerate(node.shape)
                )
        return self._shapes.get(value, value.shape)

    def _inferred(self, value: Value, axis: int) -> Length:
        measured = computed(primitives.length(value, axis))
        sources = [self.of(source) for source in value.inputs]
        if value.op in ELEMENTWISE:
            lengths = {shape[axis - value.ndim] for shape in sources if len(shape) >= value.ndim - axis}
            return self._broadcast(lengths - {1}, measured)
        if value.op in _KEEPING_AXES or (value.op in _CHANGING_ONE_AXIS and value.attrs["axis"] != axis):
            is_kept = len(sources[0]) == value.ndim and (value.op != "matmul" or axis < value.ndim - 1)
            return sources[0][axis] if is_kept and is_open(sources[0][axis]) else measured
        match value.op:
            case "transpose":
                return sources[0][value.attrs["axes"][axis]]  # type: ignore[no-any-return]
            case "embedding" if axis < len(sources[1]):
                return sources[1][axis]
            case "reshape" if value.shape.count(UNKNOWN) > 1:  # Several open lengths keep their order.
                return list(filter(is_open, sources[0]))[value.shape[:axis].count(UNKNOWN)]
            case "reshape":
                rest = quotient(product(sources[0]), product(n for n in value.shape if n is not UNKNOWN))
                return measured if rest is None else rest
        return measured

    def _broadcast(self, lengths: set[Length], measured: Length) -> Length:
        """Return the length to which these are broadcast. If that is new, it is `measured`."""
        if len(lengths) == 1:
            return next(iter(lengths))
        sources = frozenset().union(*(self._broadcast_from.get(n, {n}) for n in lengths))
        if sources not in self._broadcasts:
            self._broadcasts[sources], self._broadcast_from[measured] = measured, sources
        return self._broadcasts[sources]

    def declared(self, value: Value, row: Sequence[Length]) -> Value:
        """Return `value`, after noting that its axes from the second on certainly have these lengths."""
        if UNKNOWN in value.shape:
            self._shapes[value] = (value.shape[0], *row)
        return value

    def positions(self, count: Length) -> Value:
        """Return the int32 numbers below `count`. `open_lengths` takes such a vector for its length."""
        if not isinstance(count, SymbolicLength):
            return primitives.positions(count)
        if count.terms and count == computed(count.terms[0]) and count.terms[0].op == "length":
            ruler = open_lengths.positions_along(count.terms[0].inputs[0], count.terms[0].attrs["axis"])
        else:
            ruler = open_lengths.positions_up_to(as_scalar(count))
        self._shapes.setdefault(ruler, (count,))
        return ruler

    def _with_rulers(self, row: Sequence[Length]) -> list[open_lengths.Length]:
        return [self.positions(n) if isinstance(n, SymbolicLength) else n for n in row]

    def reshaped(self, value: Value, row: Sequence[Length]) -> Value:
        """Reshape all but the first axis. If the sizes may differ, they are compared once they are known."""
        old = self.of(value)[1:]
        before, after = list(filter(is_open, old)), list(filter(is_open, row))
        if product(old) == product(row) and (len(after) <= 1 or before == after):
            shape = value.shape[0], *(UNKNOWN if is_open(n) else int(n) for n in row)
            return self.declared(primitives.reshape(value, shape), row)
        return self.declared(open_lengths.reshape_to(value, [value.shape[0], *self._with_rulers(row)]), row)

    def broadcast_to(self, value: Value, row: Sequence[Length], with_rows: bool = False) -> Value:
        """Repeat a value to give its later axes these lengths, and to give it rows if it is `with_rows`."""
        first = ROWS if with_rows else value.shape[0]
        if self.of(value) == (first, *row):
            return value
        return self.declared(open_lengths.broadcast_to(value, [first, *self._with_rulers(row)]), row)
