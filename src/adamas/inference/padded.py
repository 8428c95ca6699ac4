"""Running sequences in buckets, so that a new length seldom needs a new program."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from adamas.devices.base import Array
from adamas.errors import AdamasError, renumbering_rows
from adamas.formats.buckets import Bucket, Gradients, bucket_for, padded_to, sequence_inputs
from adamas.formats.lengths import with_shapes
from adamas.graph import ops
from adamas.graph.value import UNKNOWN, Shape
from adamas.nn.network import Network
from adamas.training.inputs.indices import check_indices
from adamas.training.inputs.ragged import Group

Run = Callable[[Network, tuple[Array, ...]], list[Array]]
"""Computes the outputs of a network with fixed lengths, from inputs that have been checked."""


@dataclass(frozen=True)
class Padding:
    """How arrays or tensors, whose rows all have one length, go into a bucket and come out of it."""

    bucket: Bucket
    lengths: list[int]
    """The real length of each input that is a sequence."""
    output_lengths: list[dict[int, int]]
    """The real length of each output's open axes."""

    @staticmethod
    def of(network: Network, row_shapes: Sequence[Shape], gradients: Gradients = None) -> "Padding | None":
        """Return None if these shapes must be compiled as they are."""
        lengths = [row_shapes[number][0] for number in sequence_inputs(network)]
        bucket = bucket_for(network, max(lengths), gradients)
        if bucket and (output_lengths := bucket.output_lengths(lengths)):
            return Padding(bucket, lengths, output_lengths)
        return None

    def inputs(self, x: Sequence[Any]) -> list[Any]:
        """Return the inputs of the bucket's network."""
        padded = [self._padded(each) if n in self.bucket.inputs else each for n, each in enumerate(x)]
        return [*padded, np.full((len(x[0]), len(self.lengths)), self.lengths, np.float32)]

    def _padded(self, x: Any) -> Any:
        if isinstance(x, np.ndarray):
            return padded_to(x, self.bucket.size)
        return ops.pad(x, [(0, self.bucket.size - x.shape[1] if axis == 1 else 0) for axis in range(x.ndim)])

    def cropped(self, outputs: Sequence[Any]) -> list[Any]:
        """Return the outputs of the bucket's network without their padding."""
        pairs = zip(outputs, self.output_lengths, strict=True)
        real = (y[tuple(slice(lengths.get(axis)) for axis in range(y.ndim))] for y, lengths in pairs)
        return [np.ascontiguousarray(y) if isinstance(y, np.ndarray) else y for y in real]


def predict_groups(network: Network, groups: list[Group], run: Run) -> Iterator[tuple[Array, list[Array]]]:
    """Yield the numbers of each group's rows with their outputs, which have no padding."""
    by_bucket = defaultdict[Bucket, list[tuple[Array, list[Array], Padding]]](list)
    for rows, x in groups:
        row_shapes = tuple(array.shape[1:] for array in x)
        if padding := Padding.of(network, row_shapes):
            by_bucket[padding.bucket].append((rows, padding.inputs(x), padding))
        else:
            yield rows, _checked_run(with_shapes(network, row_shapes), rows, x, run)
    for bucket, parts in by_bucket.items():
        all_rows, all_inputs, _ = zip(*parts, strict=True)
        x = tuple(map(np.concatenate, zip(*all_inputs, strict=True)))
        outputs, start = _checked_run(bucket.network, np.concatenate(all_rows), x, run), 0
        for rows, _, padding in parts:
            yield rows, padding.cropped([y[start : start + len(rows)] for y in outputs])
            start += len(rows)


def _checked_run(network: Network, rows: Array, x: tuple[Array, ...], run: Run) -> list[Array]:
    with renumbering_rows(rows.__getitem__):
        check_indices(network, x)
    return run(network, x)


def refuse_out_for_lists(outputs: list[Any]) -> None:
    if any(type(output) is list for output in outputs):
        raise AdamasError("The outputs differ in length, so no array can hold them. Leave out `out`.")


def predict_ragged(network: Network, groups: list[Group], run: Run) -> list[Any]:
    """Return an array for each output with fixed lengths, and a list of the rows for each other one."""
    count = sum(len(rows) for rows, _ in groups)
    results: list[Any] = [
        [None] * count if UNKNOWN in value.shape else np.empty((count, *value.shape[1:]), value.dtype)
        for value in (port.value for port in network.outputs)
    ]
    for rows, outputs in predict_groups(network, groups, run):
        for result, y in zip(results, outputs, strict=True):
            for row, each in zip(rows.tolist(), y, strict=True):
                result[row] = each
    return results
