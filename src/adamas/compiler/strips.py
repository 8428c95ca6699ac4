"""Sharing a large dense layer among ranks by the lines of its matrix, instead of by the rows of the batch.

The layer's inputs and its outputs' gradients may be far smaller than the matrix's gradient. Then each rank
keeps a *strip* of the matrix, and takes all the batch's rows through it, forwards and back. No rank reads or
updates another's weights, and the matrix's gradient is never sent, nor even stored.

A `swap` op converts between a value that has this rank's rows and a matrix that has the whole batch's. The
first lies inside the second, so nothing is copied. If the swap has `lines`, a rank needs only its strip's
columns of that matrix, and a product's `strip` attribute says which those are. A swap that `returns` to the
rows and has no lines is a sum over the ranks.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace

from adamas.compiler.plan import Computation, Cuts, size_in_bytes
from adamas.graph.value import ROWS, Shape, Value, parameter
from adamas.graph.walk import rewrite, topological

BATCH_ROWS = parameter("batch_rows", (), "int64")
"""The rows of all ranks together in this step. The rest of a short batch is taken as zeros."""

_MIN_BYTES = 1 << 20
_MAX_BYTES = 1 << 30  # MPI's offsets are C ints.
_LINE_MULTIPLE = 16  # Strips start at multiples of this: a cache line of the inputs' columns.
_TRAFFIC_ALLOWANCE = 1.1  # Strips may send this many times the bytes, since each rank updates less.


@dataclass(frozen=True)
class Strip:
    """One rank's part of a dense layer, which an optimizer reads and writes as it does `Entries`."""

    inputs: Value
    upstream: Value
    rows: Cuts
    lines: Cuts
    rank: int

    @property
    def _own_lines(self) -> range:
        return range(*self.lines[self.rank : self.rank + 2])

    def read(self, matrix: Value) -> Value:
        """Return this rank's lines of `matrix`. `Computation.strips` says where they lie."""
        return parameter(matrix.attrs["name"], (len(self._own_lines), matrix.shape[1]))

    def written(self, matrix: Value, strip: Value) -> Value:
        return strip

    @property
    def totals(self) -> Value:
        """This rank's lines of the matrix's gradient."""
        operands = self._whole_batch(self.inputs, self.lines), self._whole_batch(self.upstream, ())
        return Value(
            "outer_sum",
            operands,
            (len(self._own_lines), self.upstream.shape[-1]),
            "float32",
            strip=self._own_lines,
        )

    def product(self, whole: Value) -> Value:
        """Return what replaces a product with the whole matrix, or with its transpose."""
        (x, matrix), is_backward = whole.inputs, whole.attrs["transposed"]
        left = self._whole_batch(x, () if is_backward else self.lines)
        shape = left.shape[0], whole.shape[-1]
        part = Value(
            "matmul", (left, self.read(matrix)), shape, "float32", **whole.attrs, strip=self._own_lines
        )
        return self._swapped(part, whole.shape, self.lines if is_backward else ())

    def _whole_batch(self, x: Value, lines: Cuts) -> Value:
        return self._swapped(x, (self.rows[-1] * x.size // x.shape[-1], x.shape[-1]), lines)

    def _swapped(self, x: Value, shape: Shape, lines: Cuts) -> Value:
        attrs = {"rows": self.rows, "lines": lines, "width": shape[-1], "returns": shape[0] == ROWS}
        swap = Value("swap", (x, BATCH_ROWS), (), "float32", **attrs)
        return Value("result", (swap,), shape, "float32", array=0)


def strips_of(
    gradients: Mapping[Value, Value], others: Iterable[Value], rows: Cuts, rank: int
) -> dict[Value, Strip]:
    """Return a strip for each weight that gains by one. All ranks decide alike.

    `others` is everything else that the step computes, and `rows` is each rank's part of the batch.
    """
    order, count = topological([*gradients.values(), *others]), len(rows) - 1
    read_whole = {
        source
        for value in order
        for source in (value.inputs[:1] if value.op == "matmul" and value.has_rows else value.inputs)
    }
    strips = {}
    for weight, gradient in gradients.items():
        if weight not in read_whole and _is_worthwhile(gradient, rows[-1], count):
            length = gradient.shape[0]
            lines = (
                *(length // _LINE_MULTIPLE * number // count * _LINE_MULTIPLE for number in range(count)),
                length,
            )
            strips[weight] = Strip(gradient.inputs[0], gradient.inputs[1], rows, lines, rank)
    return strips


def _is_worthwhile(gradient: Value, batch: int, count: int) -> bool:
    if (
        gradient.op != "outer_sum"
        or not gradient.inputs[0].has_rows
        or gradient.shape[0] < count * _LINE_MULTIPLE
    ):
        return False
    inputs, upstream, matrix = map(size_in_bytes, (*gradient.inputs, gradient))
    # A sum goes round twice: the gradient's would, and that of the layer's outputs does.
    is_less = batch * (2 * inputs / count + 3 * upstream) <= _TRAFFIC_ALLOWANCE * 2 * matrix
    return is_less and matrix >= _MIN_BYTES and max(matrix, batch * inputs) <= _MAX_BYTES


def with_products(computation: Computation, strips: Mapping[Value, Strip]) -> Computation:
    """Return the computation with products that read only the strips of these weights."""

    def rule(value: Value) -> Value:
        return (
            strips[value.inputs[1]].product(value)
            if value.op == "matmul" and value.inputs[1] in strips
            else value
        )

    writes = rewrite(computation.writes.values(), rule) if strips else computation.writes.values()
    return replace(computation, writes=dict(zip(computation.writes, writes, strict=True)))


def over_ranks(local: Value) -> Value:
    """Return the sum over the ranks of what each has computed from its own strip."""
    return Value("sum_ranks", (local,), local.shape, local.dtype)
