"""Sharing out a large matrix's update among ranks.

A dense layer's gradient is `inputs.T @ slopes`, and those two may be smaller than it is. Then the ranks
`swap` them instead of adding it up. Each computes a *strip* of the gradient's lines, over all the batch's
rows, and updates that strip in the same kernel. So no rank repeats another's work, and the gradient never
reaches memory. The new weights are gathered while the next step begins. The moments need not be.

A swap's two results are its operands for all of the batch's rows, but of the inputs it fills in only the
strip's columns. This rank's own rows are computed where they lie in those, so they are never copied.
"""

from dataclasses import dataclass

from adamas.compiler.plan import Cuts, size_in_bytes
from adamas.graph.value import Value, parameter

BATCH_ROWS = parameter("batch_rows", (), "int64")
"""Those of all ranks, in this step."""

_LEAST_BYTES = 1 << 20
_MOST_BYTES = 1 << 30  # MPI's offsets are C ints.
_LINES = 16  # So that every strip starts on a cache line.
_MORE_BYTES = 1.25  # What the shorter update pays for.


@dataclass(frozen=True)
class Strip:
    swap: Value
    lines: Cuts
    rank: int

    @staticmethod
    def of(gradient: Value, rows: Cuts, rank: int) -> "Strip | None":
        """None where a sum is better. All ranks decide alike."""
        if gradient.op != "outer_sum" or not gradient.inputs[0].has_rows:
            return None
        (inputs, slopes), length, count = gradient.inputs, gradient.shape[0], len(rows) - 1
        swapped = rows[-1] * (inputs.size / count + slopes.size)
        # A sum sends the matrix twice, and gathering the weights sends it once.
        is_cheaper = swapped <= _MORE_BYTES * gradient.size
        most = max(size_in_bytes(gradient), rows[-1] * size_in_bytes(inputs))
        fits = size_in_bytes(gradient) >= _LEAST_BYTES and most <= _MOST_BYTES and length >= count * _LINES
        if not (is_cheaper and fits):
            return None
        lines = (*(length // _LINES * each // count * _LINES for each in range(count)), length)
        positions = inputs.size // length
        swap = Value(
            "swap",
            (inputs, slopes, BATCH_ROWS),
            (),
            "float32",
            rows=rows,
            positions=positions,
            lines=lines,
        )
        return Strip(swap, lines, rank)

    @property
    def _length(self) -> int:
        return self.lines[self.rank + 1] - self.lines[self.rank]

    def read(self, matrix: Value) -> Value:
        shape = self._length, matrix.shape[1]
        return Value("parameter", (), shape, matrix.dtype, **matrix.attrs, strips=self.lines)

    def written(self, matrix: Value, strip: Value) -> Value:
        """`Computation.strips` says where it goes."""
        return strip

    @property
    def totals(self) -> Value:
        """Its part of the gradient. The rows that a short batch lacks are zeros."""
        depth = self.swap.attrs["rows"][-1] * self.swap.attrs["positions"]
        inputs, slopes = (
            Value("result", (self.swap,), (depth, own.shape[-1]), "float32", array=place)
            for place, own in enumerate(self.swap.inputs[:2])
        )
        shape = self._length, slopes.shape[1]
        return Value("outer_sum", (inputs, slopes), shape, "float32", first_line=self.lines[self.rank])


def over_ranks(own: Value) -> Value:
    """The sum of what each rank has computed from its own strip."""
    return Value("sum_ranks", (own,), own.shape, own.dtype)
