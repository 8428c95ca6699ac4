"""Sharing a large dense layer out among ranks by its matrix's lines, and not by the batch's rows.

Its inputs and slopes may be far smaller than its gradient. Then each rank keeps a *strip* of the matrix, and
takes all of the batch's rows through that, forwards and back. So no rank reads or updates another's weights,
and the gradient is never sent, nor even stored.

A `swap` goes between a value with this rank's rows and a matrix with the whole batch's, in which the first
lies, so that nothing is copied. If it has `lines`, a rank has only its strip's columns of that matrix, and
the products' `strip` says which those are. One that `returns` to the rows and has no lines is a sum.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace

from adamas.compiler.plan import Computation, Cuts, size_in_bytes
from adamas.graph.value import ROWS, Shape, Value, parameter
from adamas.graph.walk import rewrite, topological

BATCH_ROWS = parameter("batch_rows", (), "int64")
"""Those of all ranks, in this step. The rest of a short batch are taken as zeros."""

_LEAST_BYTES = 1 << 20
_MOST_BYTES = 1 << 30  # MPI's offsets are C ints.
_LINES = 16  # Strips start at multiples of this: a cache line of the inputs' columns.
_MORE_BYTES = 1.1  # Strips may send this many times the bytes, since each rank updates less.


@dataclass(frozen=True)
class Strip:
    """One rank's part of a layer. An update reads and writes it as it does a table's `Entries`."""

    inputs: Value
    slopes: Value
    rows: Cuts
    lines: Cuts
    rank: int

    @property
    def _own(self) -> range:
        return range(*self.lines[self.rank : self.rank + 2])

    def read(self, matrix: Value) -> Value:
        """`Computation.strips` says where it lies."""
        return parameter(matrix.attrs["name"], (len(self._own), matrix.shape[1]))

    def written(self, matrix: Value, strip: Value) -> Value:
        return strip

    @property
    def totals(self) -> Value:
        """Its part of the gradient."""
        operands = self._of_all(self.inputs, self.lines), self._of_all(self.slopes, ())
        return Value(
            "outer_sum", operands, (len(self._own), self.slopes.shape[-1]), "float32", strip=self._own
        )

    def product(self, whole: Value) -> Value:
        """What stands for a product with the whole matrix, or with its transpose."""
        (x, matrix), is_back = whole.inputs, whole.attrs["transposed"]
        left = self._of_all(x, () if is_back else self.lines)
        shape = left.shape[0], whole.shape[-1]
        part = Value("matmul", (left, self.read(matrix)), shape, "float32", **whole.attrs, strip=self._own)
        return self._swapped(part, whole.shape, self.lines if is_back else ())

    def _of_all(self, x: Value, lines: Cuts) -> Value:
        return self._swapped(x, (self.rows[-1] * x.size // x.shape[-1], x.shape[-1]), lines)

    def _swapped(self, x: Value, shape: Shape, lines: Cuts) -> Value:
        attrs = {"rows": self.rows, "lines": lines, "width": shape[-1], "returns": shape[0] == ROWS}
        swap = Value("swap", (x, BATCH_ROWS), (), "float32", **attrs)
        return Value("result", (swap,), shape, "float32", array=0)


def strips_of(
    gradients: Mapping[Value, Value], others: Iterable[Value], rows: Cuts, rank: int
) -> dict[Value, Strip]:
    """For the weights that gain by it. `others` is all else that a step computes. Ranks decide alike."""
    order, count = topological([*gradients.values(), *others]), len(rows) - 1
    read_whole = {
        source
        for value in order
        for source in (value.inputs[:1] if value.op == "matmul" and value.has_rows else value.inputs)
    }
    found = {}
    for weight, gradient in gradients.items():
        if weight not in read_whole and _pays(gradient, rows[-1], count):
            length = gradient.shape[0]
            lines = (*(length // _LINES * each // count * _LINES for each in range(count)), length)
            found[weight] = Strip(gradient.inputs[0], gradient.inputs[1], rows, lines, rank)
    return found


def _pays(gradient: Value, batch: int, count: int) -> bool:
    if gradient.op != "outer_sum" or not gradient.inputs[0].has_rows or gradient.shape[0] < count * _LINES:
        return False
    inputs, slopes, matrix = map(size_in_bytes, (*gradient.inputs, gradient))
    # A sum goes round twice: the gradient's would, and that of the layer's outputs does.
    is_less = batch * (2 * inputs / count + 3 * slopes) <= _MORE_BYTES * 2 * matrix
    return is_less and matrix >= _LEAST_BYTES and max(matrix, batch * inputs) <= _MOST_BYTES


def with_products(computation: Computation, strips: Mapping[Value, Strip]) -> Computation:
    """The same, but reading only the strips of these weights."""

    def rule(value: Value) -> Value:
        return (
            strips[value.inputs[1]].product(value)
            if value.op == "matmul" and value.inputs[1] in strips
            else value
        )

    writes = rewrite(computation.writes.values(), rule) if strips else computation.writes.values()
    return replace(computation, writes=dict(zip(computation.writes, writes, strict=True)))


def over_ranks(own: Value) -> Value:
    """The sum of what each rank has computed from its own strip."""
    return Value("sum_ranks", (own,), own.shape, own.dtype)
